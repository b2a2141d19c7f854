"""The plan of a training run, the batch that fits, the examples and reward of any task, and trained models' names."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import stored_run
from fake_servers import serving
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mapreason import InputError, Task, evaluation, m2sv, params, runner, tasks, training
from mapreason.training import job, machine, planning, runs

TEXT = {"vocab_size": 151936, "hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
TEXT |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
QWEN3_VL_4B = {"text_config": TEXT, "vision_config": {"depth": 24, "hidden_size": 1024}, "tie_word_embeddings": True}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub that has the config of any model called 4B, and an empty cache."""
    with serving(lambda request: QWEN3_VL_4B if "4B" in request.path else (404, {})) as server:
        settings = {"HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}"}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False, "ENDPOINT": server.url}
        for name, value in (
            settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
        ).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server


def test_the_gpu_profile_is_planned_with_no_weights_and_fits_24_gb(hub, tmp_path):
    plan = runner.dry_run("gpu", changes=["extracts=[data/test.osm.pbf]"], out=str(tmp_path))
    assert "500 steps of 16 examples" in plan and "300 steps of 32 replies, 9,600 rollouts" in plan
    memory = [float(line.split()[3]) for line in plan.splitlines() if "GPU memory" in line]
    assert len(memory) == 2 and all(2 * 4.3 < each < 24 for each in memory)
    assert [request.path.rpartition("/")[2] for request in hub.seen if "/resolve/" in request.path] == ["config.json"]
    assert "could not be fetched" not in plan and not any(tmp_path.iterdir())


def test_a_shape_comes_from_the_config_or_else_from_a_stated_size(hub):
    shape = training.Shape.of(evaluation.TransformersModel(model="some/Model-4B", parameters_b=99))
    assert shape.parameters == pytest.approx(4.44e9, rel=0.03) and shape.tokens(0, 2, 448) - shape.tokens(0) == 392
    assert shape.adapter_parameters(training.Sft()) == 33_030_144
    stated = training.Shape.of(evaluation.TransformersModel(model="some/other", parameters_b=2))
    assert stated.parameters == 2e9 and "could not be fetched" in stated.note
    with pytest.raises(InputError, match=r"student\.parameters_b"):
        training.Shape.of(evaluation.TransformersModel(model="some/other"))


@given(st.integers(1, 24), st.integers(1, 6), st.integers(1, 3), st.integers(2, 8), st.sampled_from([None, 1, 3]))
def test_every_smaller_batch_is_valid_and_keeps_the_examples_in_a_step(size, passes, processes, group, rounds):
    shared = {"batch_size": size, "accumulation": passes * group, "processes": processes}
    drawn = rounds and rounds * size * processes * group
    for settings in (training.Sft(**shared), training.Rl(**shared, generations=group, generation_batch_size=drawn)):
        smaller = [type(settings)(**each.model_dump()) for each in training.smaller_batches(settings)]
        assert {each.per_step for each in smaller} == {settings.per_step} and smaller[-1].batch_size == 1


def test_if_no_batch_fits_the_refusal_says_what_to_lower():
    def attempt(settings):
        raise job.OutOfMemoryError

    with pytest.raises(InputError, match=r"even in a batch of one.*image_size.*rl\.max_tokens"):
        planning.fit_batch(training.Rl(), attempt)


@pytest.mark.parametrize(
    ("gib", "share", "problem"), [(48, 0.3, "above 0.36"), (48, 0.4, ""), (80, 0.3, ""), (24, 0.5, "Both do not fit")]
)
def test_vllm_must_have_room_for_its_copy_of_the_weights(monkeypatch, gib, share, problem):
    monkeypatch.setattr(machine, "gpu_memory", lambda: [gib])
    model = evaluation.TransformersModel(model="nobody/Model-8B")
    found = training.needs(model, training.Rl(vllm={"gpu_share": share})).problem
    assert problem in found and bool(found) == bool(problem)


def questions(folder, answers=("12", "30")):
    """Twenty items to train on and four to test, each with an image of its own."""
    rows = []
    for number in range(24):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"{number}.png")
        row = {"question": f"How far is {number}?", "images": [folder / f"{number}.png"]}
        rows.append(row | {"answer": answers[number % 2], "split": "train" if number < 20 else "test"})
    return pd.DataFrame(rows)


def test_a_task_gives_its_examples_and_its_reward(tmp_path):
    items = questions(tmp_path).assign(completion=["Two blocks. Final answer: 12", *[None] * 23])
    task = Task("far", items, tolerance=0.1, unit="m", system="Be brief.")
    train, validation = training.splits(task)
    assert (len(train), len(validation)) == (18, 2)
    first, second = training.examples(task, task.train_items[:2], evaluation.Model(), tmp_path).to_dict("records")
    assert (first["completion"], second["completion"]) == ("Two blocks. Final answer: 12", "Final answer: 30")
    assert second["prompt"].startswith("How far is 1?") and second["system"] == "Be brief."
    replies = [second["completion"], "Final answer: 32 m", "Final answer: 34", "Who knows", ""]
    assert [task.reward()(reply, second) for reply in replies] == [1, 1, 0, 0, 0]


def test_what_cannot_be_taught_is_refused_and_a_test_image_is_never_trained_on(tmp_path):
    items = questions(tmp_path)
    with pytest.raises(InputError, match="none of its items has `train`"):
        training.splits(Task("far", items.drop(columns="split")))
    with pytest.raises(InputError, match="`judge` cannot reward"):
        Task("far", items, judge=lambda request: "yes").reward()
    leaky = Task("far", items.assign(images=[*items.images[:20], *items.images[:4]]))
    with pytest.warns(UserWarning, match="training items are left out"):
        train, _ = training.splits(leaky)
    assert not set(train.cluster) & set(leaky.items.cluster)


OWN_TASK = """
import pandas as pd, mapreason
SLACK = 1
def score(item, answer):
    return abs(float(answer) - item["answer"]) <= SLACK
def task(folder):
    return mapreason.Task("far", pd.read_pickle(folder / "items.pickle"), score=score)
"""


def test_a_reward_from_a_users_file_reaches_another_process_and_counts_by_its_code_alone(tmp_path):
    questions(tmp_path, (12, 30)).to_pickle(tmp_path / "items.pickle")

    def loaded(code=OWN_TASK, **entry):
        (tmp_path / "mine.py").write_text(code)
        task = tasks.load(tasks.Entry(**{"name": "far"} | entry, function=f"{tmp_path}/mine.py:task"), tmp_path)
        examples = training.examples(task, task.train_items, evaluation.Model(), tmp_path)
        return task.reward(), runs._rows(examples, [], list(examples))[0]

    (tmp_path / "job").write_bytes(machine._pickled(loaded()))
    script = "import dill; reward, row = dill.load(open('job', 'rb')); print(reward('13', row), reward('14', row))"
    told = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert told.stdout.split() == ["1.0", "0.0"], told.stderr
    first, renamed = runs._reward_digest(*loaded()), runs._reward_digest(*loaded(name="other", limit=2))
    assert first == renamed != runs._reward_digest(*loaded(OWN_TASK.replace("= 1", "= 22")))


def test_a_trained_model_is_named_by_its_profile_and_asked_as_its_student_is(repository, tmp_path):
    folder = stored_run.unpack(repository / "tests/stored/run-1", tmp_path / "data/theirs")
    variants = m2sv.read_variants(folder)
    entries = [{"backend": "transformers", "trained": f"theirs:{stage}"} for stage in ("base", "sft", "rl")]
    run = params.load("mine", out=tmp_path, models=entries)
    assert [model.identity() for model in run.models] == [model.identity() for model in variants.values()]
    assert run.models[2].describe()["run"] == "theirs:rl"
    spelt_out = json.loads(run.model_dump_json())["models"]
    assert params.load("mine", out=tmp_path, models=spelt_out).models == run.models
    assert params.load("mine", out=tmp_path, models=[entries[1] | {"image_size": 96}]).models[0].image_size == 96


def test_a_model_that_is_not_trained_yet_can_be_planned_but_not_asked(tmp_path):
    changes = ["models=[{backend: transformers, trained: 'gpu:rl', limit: 5}]", "extracts=[data/test.osm.pbf]"]
    assert "gpu:rl" in runner.dry_run("quickstart", "04", changes, str(tmp_path))
    with pytest.raises(InputError, match="'gpu:rl' is not at hand; train it first, with: mapreason run gpu"):
        runner.run("quickstart", "04", changes, str(tmp_path))
    with pytest.raises(InputError, match="only a profile's `models`"):
        evaluation.TransformersModel(trained="gpu:rl").check()
