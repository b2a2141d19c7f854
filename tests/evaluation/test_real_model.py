"""SmolVLM-256M itself, in this process and behind `transformers serve`."""

import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image, ImageDraw

from mapreason import InputError, evaluation
from mapreason.evaluation import weights_folder

pytestmark = pytest.mark.model


def smol(**settings):
    return evaluation.TransformersModel(**{"image_size": 128, **settings})


@pytest.fixture(scope="module", autouse=True)
def loaded_once():
    """Loading is most of what these tests cost, so the back end keeps what it has loaded without an adapter."""
    from mapreason.evaluation.backends import local

    load, prepare = cache(local.load_network), cache(local.load_processor)

    def network(*settings):
        return load.__wrapped__(*settings) if settings[-1] else load(*settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "load_network", network)
        patch.setattr(local, "load_processor", prepare)
        # With torch loaded, each full collection takes about a second.
        patch.setattr(local, "gc", SimpleNamespace(collect=lambda: None))
        yield


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Questions that only the image can answer, of unequal length so that a batch needs padding."""
    folder = tmp_path_factory.mktemp("colours")
    rows = []
    for colour, preamble in [("red", ""), ("blue", "Look closely at this picture and take your time over it. ")]:
        image = Image.new("RGB", (256, 256), "white")
        ImageDraw.Draw(image).ellipse((30, 30, 226, 226), colour)
        image.save(folder / f"{colour}.jpg")
        rows.append(
            {"id": colour, "prompt": f"{preamble}What color is the circle?", "images": [folder / f"{colour}.jpg"]}
        )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def choices(colours):
    return colours.assign(options=[[" red", " blue"]] * 2, answer_prefix="The circle is")


def chance_of_red(replies):
    return [each[" red"] for each in replies.option_probabilities]


def test_a_space_that_ends_the_prefix_belongs_to_the_option(choices, tmp_path):
    spaced = choices.assign(options=[["red", "blue"]] * 2, answer_prefix="The circle is ")
    first, second = (evaluation.evaluate(smol(scoring="letters"), each, tmp_path) for each in (choices, spaced))
    assert [each["red"] for each in second.option_probabilities] == pytest.approx(chance_of_red(first), abs=1e-4)


def test_it_reads_each_image_of_a_batch(colours, tmp_path):
    replies = evaluation.evaluate(smol(max_tokens=24), colours, tmp_path)
    assert [reply.id in reply.raw.lower() for reply in replies.itertuples()] == [True, True]
    assert set(replies.status) == {"complete"}


def test_it_sees_the_images_of_earlier_turns(colours, tmp_path):
    shown = [
        [evaluation.Turn("user", "Look.", images), evaluation.Turn("assistant", "OK.")] for images in colours.images
    ]
    asked = colours.assign(history=shown, images=[[]] * 2, options=[[" red", " blue"]] * 2, answer_prefix="It is")
    assert list(evaluation.evaluate(smol(scoring="letters"), asked, tmp_path).raw) == [" red", " blue"]


def test_a_reply_cut_at_the_limit_is_truncated(colours, tmp_path):
    replies = evaluation.evaluate(smol(max_tokens=1), colours[:1], tmp_path)
    assert (replies.status[0], replies.output_tokens[0]) == ("truncated", 1)


def test_option_scores_follow_the_image_and_not_the_batch(choices, tmp_path):
    together = evaluation.evaluate(smol(scoring="letters"), choices, tmp_path / "together")
    alone = evaluation.evaluate(smol(scoring="letters", batch_size=1), choices, tmp_path / "alone")
    assert list(together.raw) == [" red", " blue"]
    assert chance_of_red(together) == pytest.approx(chance_of_red(alone), abs=1e-3)


def test_an_adapter_changes_the_scores_and_new_weights_are_new_work(choices, tmp_path):
    import peft
    import torch

    base = evaluation.evaluate(smol(scoring="letters"), choices[:1], tmp_path)
    config = peft.LoraConfig(r=2, target_modules=r".*text_model.*\.v_proj", init_lora_weights=False)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(smol().load_network(), config)
    seen = chance_of_red(base)
    for _ in range(2):
        with torch.no_grad():
            for weights in (each for each in adapted.parameters() if each.requires_grad):
                weights.mul_(0.7)
        adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
        replies = evaluation.evaluate(smol(scoring="letters", adapter=tmp_path / "adapter"), choices[:1], tmp_path)
        assert not replies.reused[0]
        seen += chance_of_red(replies)
    adapted.unload()
    assert len(set(seen)) == 3


def test_it_still_sees_in_four_bits(colours, tmp_path):
    assert "Linear4bit" in {type(layer).__name__ for layer in smol(load_in_4bit=True).load_network().modules()}
    assert "red" in evaluation.evaluate(smol(load_in_4bit=True, max_tokens=8), colours[:1], tmp_path).raw[0].lower()


def test_an_image_size_that_the_model_cannot_take_is_refused(colours, tmp_path):
    with pytest.raises(InputError, match="multiple of 64"):
        evaluation.evaluate(smol(image_size=100), colours, tmp_path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    smol().load_processor().save_pretrained(folder)
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (folder / name).symlink_to(weights_folder(smol().model) / name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32"]) as server:
        try:
            for _ in range(3000):
                assert server.poll() is None, "transformers serve ended"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield {"model": str(folder), "base_url": f"http://127.0.0.1:{port}/v1", "concurrency": 1, "temperature": 0}
        finally:
            server.kill()


def test_the_client_works_with_a_real_server(served, colours, tmp_path):
    replies = evaluation.evaluate(evaluation.OpenAIModel(**served, max_tokens=24), colours, tmp_path)
    assert [reply.id in reply.raw.lower() for reply in replies.itertuples()] == [True, True]
    assert (replies.input_tokens > replies.output_tokens).all()
    assert (
        evaluation.evaluate(evaluation.OpenAIModel(**served, max_tokens=1), colours[:1], tmp_path).status[0]
        == "truncated"
    )
    with pytest.raises(InputError, match="HTTP 400"):
        evaluation.evaluate(evaluation.OpenAIModel(**served | {"model": "another"}), colours, tmp_path)
