"""SFT and GRPO, run for real on a tiny Qwen3-VL with two images in every request."""

import gc
import itertools
import json
import runpy
import shutil
import socket
import subprocess
import sys
import time

import dill
import pandas as pd
import psutil
import pytest
import stored_run
from full_disk import files_limited_to
from PIL import Image
from tiny_model import build_tiny_qwen, colour_task, exact

from mapreason import InputError, Task, evaluation, m2sv, params, training
from mapreason._io.files import lock_folder
from mapreason.training import job as _job
from mapreason.training import machine, runs, worker

pytestmark = pytest.mark.model

SFT = training.Sft(learning_rate=3e-3, max_steps=24, batch_size=8, check_every=6)
RL = training.Rl(learning_rate=2e-3, max_steps=20, batch_size=32, generations=8, max_tokens=3, temperature=1, top_p=1)


def changed(settings, **changes):
    return type(settings)(**settings.model_dump() | changes)


@pytest.fixture(scope="module", autouse=True)
def without_overheads():
    """For so small a model, a second thread and collecting the libraries' million objects cost more than the sums."""
    import torch

    import mapreason.training.trainers  # noqa: F401

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    gc.unfreeze()
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("training") / "Études [1] *"


@pytest.fixture(scope="module")
def base(home):
    folder = build_tiny_qwen(home / "tiny")
    return evaluation.TransformersModel(model=str(folder), device="cpu", max_tokens=3, batch_size=16)


@pytest.fixture(scope="module")
def task(home):
    shades = {"train": range(0, 64, 4), "validation": [1, 31], "test": range(2, 64, 8)}
    return {split: colour_task(home / "images", each) for split, each in shades.items()}


@pytest.fixture(scope="module")
def here(home):
    """Calls `sft` or `grpo` with the worker in this process, which spares most tests ten seconds of imports."""

    def call(method, *arguments, folder=home / "runs"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "_follow", lambda job: worker.main(job.folder))
            patch.setattr(worker, "_end_with_the_parent", lambda: None)
            patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
            return method(*arguments, folder)

    return call


@pytest.fixture(scope="module")
def taught(here, base, task):
    return here(training.sft, base, task["train"], task["validation"], SFT)


@pytest.fixture(scope="module")
def guesser(here, base, task):
    """A model that has learned the form of an answer from both letters for every image, and so not the task."""
    both = pd.concat([task["train"].assign(completion=letter) for letter in "AB"])
    return here(training.sft, base, both, both.iloc[:0], SFT).checkpoints[SFT.max_steps]


@pytest.fixture(scope="module")
def accuracy(home, task):
    def measure(model, requests=task["test"]):
        replies = evaluation.evaluate(model, requests, home / "predictions")
        return (replies.raw.to_numpy() == requests.answer.to_numpy()).mean()

    return measure


@pytest.fixture
def trainer_for(base, task, tmp_path, monkeypatch):
    from mapreason.training.trainers import build_trainer

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)

    def build(settings, rows, reward=None, start=base):
        return build_trainer(_job.Job(start, settings, rows.to_dict("records"), [], reward, 0, tmp_path, False, 0))

    return build


def blinded(requests):
    return requests.assign(images=[[grey, grey] for grey, _ in requests.images])


def weights(model):
    from safetensors.numpy import load_file

    return load_file(model.adapter / "adapter_model.safetensors")


def test_sft_learns_a_task_that_needs_the_image(base, taught, task, accuracy):
    model = taught.checkpoints[taught.best_step]
    assert accuracy(base) == 0 and accuracy(model, blinded(task["test"])) <= 0.5
    assert accuracy(model) == 1
    assert all("language_model" in name for name in weights(model))
    rates = taught.history.learning_rate.dropna()
    assert rates.iloc[0] == 0 and rates.max() == SFT.learning_rate and rates.iloc[-1] < SFT.learning_rate / 50


def test_grpo_learns_a_task_that_needs_the_image(here, guesser, task, accuracy):
    before = {name: array.tobytes() for name, array in weights(guesser).items()}
    trained = here(training.grpo, guesser, task["train"], exact, changed(RL, max_steps=48))
    history, model = trained.history, trained.checkpoints[48]
    assert history.reward.head(3).mean() < 0.65 and history.reward.tail(3).mean() > 0.85
    assert accuracy(model) == 1 and accuracy(model, blinded(task["test"])) <= 0.5
    # The reference is the SFT model, and not the base model, from which it is far already.
    assert history.kl.iloc[0] < 1e-6 and history.kl.iloc[-1] > 0.01
    assert {name: array.tobytes() for name, array in weights(guesser).items()} == before


def test_training_sees_what_evaluation_sees_and_the_loss_only_the_completion(trainer_for, base, task, tmp_path):

    Image.radial_gradient("L").save(tmp_path / "large.png")
    rows = task["train"].iloc[:1].assign(images=[[tmp_path / "large.png", task["train"].images[0][1]]])
    rows, start = rows.assign(completion="x" * 1200, system="Be brief."), base.model_copy(update={"image_size": 64})
    trainer = trainer_for(SFT, rows, start=start)
    batch = trainer.data_collator([trainer.train_dataset[0]])
    asked = start.open()._encode([_job.request(rows.iloc[0])], with_prefix=False)
    labels = batch["labels"][0]
    assert "Be brief." in trainer.processing_class.decode(batch["input_ids"][0])
    assert batch["input_ids"][0][labels == -100][:-1].tolist() == asked["input_ids"][0].tolist()
    assert batch["pixel_values"].equal(asked["pixel_values"])
    assert trainer.processing_class.decode(labels[labels != -100]) == "x" * 1200 + "<|im_end|>"


def test_each_grpo_reply_keeps_its_own_two_images_in_order(trainer_for, task):
    from mapreason.evaluation import load_images

    rows = task["train"].iloc[[0, -1]].assign(system=["Be brief.", ""])
    trainer = trainer_for(changed(RL, batch_size=4, generations=2, max_steps=1), rows, lambda reply, row: len(reply))
    encode = trainer.processing_class.image_processor
    pixels = [encode(load_images(_job.request(row), None))["pixel_values"] for _, row in rows.iterrows()]
    scored = trainer._generate_and_score_completions([trainer.train_dataset[row] for row in (0, 0, 1, 1)])
    assert [each.tolist() for each in scored["pixel_values"].chunk(4)] == [pixels[row].tolist() for row in (0, 0, 1, 1)]
    prompts = trainer.processing_class.batch_decode(scored["prompt_ids"])
    assert ["Be brief." in prompt for prompt in prompts] == [True, True, False, False]
    assert abs(trainer.train().training_loss) < 100


def test_a_reply_that_is_cut_off_earns_nothing(here, guesser, task):
    def always(reply, row):
        return 1

    rewards = [
        here(training.grpo, guesser, task["train"], always, changed(RL, max_steps=1, max_tokens=n)).history.reward[0]
        for n in (1, 3)
    ]
    assert rewards[0] < 0.1 and rewards[1] > 0.8


def test_an_example_too_long_is_refused_by_name_before_any_weights_load(here, base, task, tmp_path):
    Image.new("RGB", (512, 512)).save(tmp_path / "large.png")  # 256 tokens
    large = task["train"].iloc[:1].assign(id="the-large-one", images=[[tmp_path / "large.png"] * 2])
    hollow = shutil.copytree(base.model, tmp_path / "hollow")
    (hollow / "config.json").write_text(json.dumps({"model_type": "qwen3_vl", "text_config": {"hidden_size": 0}}))
    start, rows = base.model_copy(update={"model": str(hollow)}), pd.concat([task["train"], large])
    with pytest.raises(InputError, match=r"example the-large-one needs 54\d tokens.* max_length is 300; 1 in all"):
        here(training.sft, start, rows, rows.iloc[:0], changed(SFT, max_length=300))


def test_unfit_examples_and_settings_are_refused(here, base, task):
    train, none = task["train"], task["train"].iloc[:0]
    cases = {
        "A-0 has no completion": (train.assign(completion=None), none, SFT),
        "A-0 is in both": (train, train.iloc[:1], SFT),
        "no examples": (none, none, SFT),
        r"A-0 holds <\|image_pad\|>": (train.assign(completion="A <|image_pad|>"), none, SFT),
        "has no qkv, only down_proj": (train, none, changed(SFT, lora={"targets": ["qkv"]})),
    }
    for message, arguments in cases.items():
        with pytest.raises(InputError, match=message):
            here(training.sft, base, *arguments)
    with pytest.raises(InputError, match="4 prompts at once, but has only 3"):
        here(training.grpo, base, train.iloc[:3], exact, RL)


def test_it_stops_early_and_keeps_the_best_checkpoint(here, guesser, task):
    contrary = task["validation"].assign(completion="C")
    trained = here(training.sft, guesser, task["train"], contrary, changed(SFT, check_every=2, patience=2))
    losses = trained.history.set_index("step").eval_loss.dropna().drop(0)
    assert trained.best_step == losses.idxmin() == trained.steps - 4 and trained.steps < trained.planned_steps


def test_four_bit_weights_go_through_both_stages(here, base, task, monkeypatch):
    # Whatever this CPU is, claim one on which bitsandbytes would repack the weights.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    quantised = base.model_copy(update={"load_in_4bit": True})
    tuned = here(training.sft, quantised, task["train"], task["validation"], changed(SFT, max_steps=10))
    losses = tuned.history.eval_loss.dropna()
    assert losses.iloc[-1] < losses.iloc[0] / 3
    start = tuned.checkpoints[10]
    rewarded = here(training.grpo, start, task["train"], exact, changed(RL, max_steps=1, warmup=0))
    assert rewarded.checkpoints[1].load_in_4bit and rewarded.checksums != tuned.checksums


def test_full_tuning_gives_a_whole_model_on_which_grpo_makes_an_adapter(here, base, task, accuracy):
    from safetensors.numpy import load_file

    tuned = here(training.sft, base, task["train"], task["validation"], changed(SFT, method="full"))
    model = tuned.checkpoints[tuned.best_step]
    assert model.adapter is None and accuracy(model) == 1
    before, after = (load_file(f"{each.model}/model.safetensors") for each in (base, model))
    assert {"visual" in name for name in before if (before[name] == after[name]).all()} == {True}
    rewarded = here(training.grpo, model, task["train"], exact, changed(RL, max_steps=1)).checkpoints[1]
    assert rewarded.model == model.model and rewarded.adapter and accuracy(rewarded) == 1


def test_the_connector_alone_can_be_taught_in_the_order_of_a_schedule(here, guesser, task, accuracy, tmp_path):
    start = guesser.model_copy(update={"model": str(training.merge(guesser, tmp_path)), "adapter": None})
    rows = task["train"].assign(difficulty=lambda table: table.index / len(table))
    settings = changed(SFT, lora={"targets": [], "connector": True}, balance=True, curriculum="rung", keep_all=True)
    trained = here(training.sft, start, rows, task["validation"], changed(settings, learning_rate=0.02))
    assert list(trained.checkpoints) == [6, 12, 18, 24] and all("merger" in x for x in weights(trained.checkpoints[24]))
    assert any("deepstack_merger_list" in name for name in weights(trained.checkpoints[24]))
    assert accuracy(trained.checkpoints[24]) == 1


def test_both_trainers_meet_the_examples_as_scheduled(trainer_for, task):
    from mapreason.training.job import schedule

    rows, shared = task["train"], {"balance": True, "max_steps": 3, "batch_size": 4}
    rows = rows.assign(completion=rows.id)
    sft, rl = trainer_for(changed(SFT, **shared), rows), changed(RL, **shared, generations=2)
    labels = [each[each != -100] for batch in sft.get_train_dataloader() for each in batch["labels"]]
    planned = rows.id[schedule(rows.to_dict("records"), changed(SFT, **shared), 0)]
    assert sft.processing_class.batch_decode(labels, skip_special_tokens=True) == list(planned)
    drawn = [each["row"] for batch in trainer_for(rl, rows, exact).get_train_dataloader() for each in batch]
    assert drawn[::2] == drawn[1::2] == schedule(rows.to_dict("records"), rl, 0)


def test_a_prompt_whose_replies_tie_is_left_out_of_the_loss(trainer_for, guesser, task):
    turns = iter(range(100))

    def reward(reply, row):
        return next(turns) if row["id"] == "A-0" else 1

    def masks(drop_ties):
        settings = changed(RL, batch_size=8, generations=4, drop_ties=drop_ties)
        trainer = trainer_for(settings, task["train"], reward, guesser)
        batch = trainer._generate_and_score_completions([trainer.train_dataset[row] for row in [0] * 4 + [1] * 4])
        assert batch["num_items_in_batch"] == batch["completion_mask"].sum()
        return batch["completion_mask"].any(dim=1).tolist()

    assert masks(False) == [True] * 8 and masks(True) == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("reward", "max_tokens", "cause"),
    [(lambda reply, row: 0, 3, "Every reply earned 0. Try the reward"), (exact, 1, "cut off at 1 tokens")],
)
def test_a_reward_that_never_varies_is_reported_with_its_cause(here, guesser, task, capsys, reward, max_tokens, cause):
    settings = changed(RL, max_steps=2, batch_size=16, generations=2, max_tokens=max_tokens, temperature=0.1)
    here(training.grpo, guesser, task["train"], reward, changed(settings, drop_ties=True))
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith(_job.WARNING_MARK)]
    assert "by step 2, no prompt's replies have differed in reward" in warning and cause in warning


def test_a_loss_that_is_no_number_stops_the_run_with_its_likely_cause(here, base, task):
    with pytest.raises(InputError, match=r"stopped at step [23]: its \w+ is (nan|inf).* learning_rate \(1e\+30\)"):
        here(training.sft, base, task["train"], task["train"].iloc[:0], changed(SFT, learning_rate=1e30, warmup=0))


def test_bfloat16_and_checkpointing_go_through_both_stages(here, base, task, trainer_for):
    half, settings = base.model_copy(update={"dtype": "bfloat16"}), changed(SFT, activation_checkpointing=True)
    trainer = trainer_for(settings, task["train"], start=half)
    assert trainer.args.bf16 and trainer.args.activation_checkpointing
    tuned = here(training.sft, half, task["train"], task["validation"], changed(settings, max_steps=10))
    losses = tuned.history.eval_loss.dropna()
    assert losses.iloc[-1] < losses.iloc[0] / 3
    settings = changed(RL, max_steps=1, warmup=0, activation_checkpointing=True)
    assert here(training.grpo, tuned.checkpoints[10], task["train"], exact, settings).checksums != tuned.checksums


def test_tensorboard_gets_every_step_if_asked_and_the_time_left_is_told(here, base, task, taught, capsys, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = changed(SFT, max_steps=6, report_to="tensorboard")
    trained = here(training.sft, base, task["train"], task["train"].iloc[:0], settings, folder=tmp_path)
    (events,) = trained.folder.rglob("events.out.tfevents.*")
    losses = [event.value for event in EventAccumulator(str(events)).Reload().Scalars("train/loss")]
    assert losses == pytest.approx(list(trained.history.loss), abs=1e-3) and not any(taught.folder.rglob("events.*"))
    assert "of training left: 2 steps at" in capsys.readouterr().out


@pytest.mark.parametrize(("vllm", "mode"), [(True, "colocate"), ("http://127.0.0.1:8000/", "server")])
def test_trl_takes_our_settings_for_vllm(vllm, mode, tmp_path):
    import trl

    from mapreason.training.trainers import vllm_arguments

    for settings in (training.Rl(vllm=vllm), training.Rl(vllm=vllm, repetition_penalty=1.05)):
        sampling = {"top_p": settings.top_p, "repetition_penalty": settings.repetition_penalty}
        config = trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, **sampling, **vllm_arguments(settings))
        assert config.use_vllm and config.vllm_mode == mode
        assert config.vllm_server_base_url == ("http://127.0.0.1:8000" if mode == "server" else None)


def test_a_missing_tracker_or_vllm_is_refused_with_what_to_install(here, base, task, monkeypatch):
    monkeypatch.setattr("mapreason.training.settings.find_spec", lambda name: None)
    for settings, advice in (({"report_to": "wandb"}, "pip install wandb"), ({"vllm": True}, "second environment")):
        with pytest.raises(InputError, match=advice):
            here(training.grpo, base, task["train"], exact, changed(RL, max_steps=7, **settings))


def test_the_merged_model_answers_like_the_adapted_one(taught, base, accuracy, tmp_path):
    merged = training.merge(taught.checkpoints[taught.best_step], tmp_path)
    assert not (merged / "adapter_config.json").exists()
    assert accuracy(base.model_copy(update={"model": str(merged)})) == 1


def test_only_what_shapes_the_weights_starts_a_new_run(here, base, task, tmp_path):
    rows, short = colour_task(tmp_path / "images", [0]), changed(SFT, max_steps=1)

    def train(start=base, examples=rows, settings=short):
        return here(training.sft, start, examples, rows.iloc[:0], settings, folder=tmp_path)

    first = train()
    assert train(base.model_copy(update={"max_tokens": 9}), settings=changed(short, max_length=999)).reused
    others = [train(settings=changed(short, learning_rate=1e-4)), train(examples=rows.assign(prompt="Well?"))]
    Image.new("RGB", (32, 32), "green").save(rows.images[0][1])
    assert len({each.folder for each in (first, *others, train())}) == 4
    assert (first.checkpoints[1].adapter / "adapter_model.safetensors").exists()


def test_a_run_that_is_taken_is_refused_and_one_finished_meanwhile_is_reused(here, base, task, taught, monkeypatch):
    arguments, result = (training.sft, base, task["train"], task["validation"], SFT), taught.folder / _job.RESULT
    aside = result.rename(result.with_name("aside"))
    with lock_folder(taught.folder), pytest.raises(InputError, match="another process"):
        here(*arguments)
    monkeypatch.setattr(runs, "lock_folder", lambda folder: aside.rename(result) and lock_folder(folder))
    assert here(*arguments).reused


def test_damaged_images_weights_and_adapters_are_refused_by_name(here, base, task, taught, accuracy, tmp_path):
    rows = colour_task(tmp_path, [0])
    rows.images[1][1].write_bytes(rows.images[1][1].read_bytes()[:-30])
    with pytest.raises(InputError, match=r"B-0\.png: not a readable image"):
        here(training.sft, base, rows, rows.iloc[:0], SFT)
    for key, whole in {"model": base.model, "adapter": taught.checkpoints[24].adapter}.items():
        (cut,) = shutil.copytree(whole, tmp_path / f"cut-{key}").glob("*.safetensors")
        cut.write_bytes(cut.read_bytes()[:-100])
        with pytest.raises(InputError, match=f"cut-{key} cannot be loaded"):
            accuracy(changed(base, **{key: str(cut.parent)}))
    with pytest.raises(InputError, match="is no adapter"):
        accuracy(changed(base, adapter=tmp_path))


def test_a_checkpoint_that_did_not_fit_on_the_disk_is_made_again(here, base, task, tmp_path):
    arguments = (training.sft, base, task["train"], task["train"].iloc[:0], changed(SFT, max_steps=2, check_every=1))
    # The adapter fits, and the optimiser's state, which is twice its size, does not.
    with files_limited_to(200_000), pytest.raises(RuntimeError, match="inline_container"):
        here(*arguments, folder=tmp_path)
    assert any(tmp_path.glob("*/checkpoint-1/optimizer.pt"))
    resumed = here(*arguments, folder=tmp_path)
    assert (resumed.resumed_from, resumed.steps) == (0, 2)


def test_an_interrupted_model_drops_its_batch_at_once(base, task):

    backend = base.open()
    backend.interrupt()
    with pytest.raises(InterruptedError):
        backend.answer([_job.request(task["test"].iloc[0])])


def test_the_first_releases_adapter_and_matcher_still_load_and_answer(repository, tmp_path):
    run = stored_run.unpack(repository / "tests/stored/run-1", tmp_path / "run-1")
    for model in (m2sv.read_variants(run)["SFT+RL"], m2sv.Matcher.latest(run)):
        stored, again = (m2sv.evaluate(model, stored_run.items(run), folder) for folder in (run, tmp_path))
        assert stored.reused.all() and not again.reused.any() and list(again.raw) == list(stored.raw)


def test_any_task_is_taught_by_its_own_replies_and_scoring(here, base, task, tmp_path):
    items = pd.concat(rows.assign(split=split) for split, rows in task.items())
    items = items[["id", "images", "answer", "split", "completion"]].assign(question="Which?")
    colours = Task("colours", items.assign(options=[["A", "B"]] * len(items)), prompt="{question}")
    colours.model_settings = {"max_tokens": 3}
    tuned = here(training.teach, base, colours, SFT, folder=tmp_path)
    start = tuned.checkpoints[tuned.best_step]
    assert evaluation.evaluate_task(start, colours, tmp_path).correct.all()
    rewarded = here(training.teach, start, colours, changed(RL, max_steps=1, temperature=0.3), folder=tmp_path)
    assert rewarded.history.reward[0] > 0.8


@pytest.mark.parametrize("stage", ["sft", "rl"])
def test_a_trial_finds_the_batch_that_fits_the_longest_example(here, base, task, tmp_path, monkeypatch, capsys, stage):
    import torch
    import transformers

    forward, seen = transformers.Qwen3VLModel.forward, []

    def small_memory(self, *given, **named):
        if torch.is_grad_enabled():
            seen.append(named["input_ids"].shape)
            if seen[-1].numel() > 400:
                raise torch.OutOfMemoryError
        return forward(self, *given, **named)

    monkeypatch.setattr(transformers.Qwen3VLModel, "forward", small_memory)
    rows = task["train"].assign(prompt=["x" * 150, *["Which?"] * 31])
    if stage == "sft":
        method, settings, arguments = training.sft, changed(SFT, max_steps=2), (base, rows, rows[:0])
    else:
        settings = changed(RL, max_steps=2, batch_size=8, generations=2)
        method, arguments = training.grpo, (base, rows, exact)
    trained = here(method, *arguments, changed(settings, trial=True), folder=tmp_path)
    assert [shape[0] for shape in seen[:3]] == [8, 4, 2] and trained.batch_size == 2
    assert sum(shape[0] for shape in seen[4:]) == 2 * settings.per_step
    assert "A batch of 2 fits, with an accumulation of 4" in capsys.readouterr().err
    assert here(method, *arguments, settings, folder=tmp_path).reused


def test_max_hours_ends_at_a_checkpoint_from_which_more_hours_go_on(here, base, task, taught, tmp_path, monkeypatch):
    from mapreason.training import trainers

    steps, step_end = itertools.count(1), trainers.Watch.on_step_end

    def an_hour_a_step(*given, **named):
        now = 3600 * next(steps)
        monkeypatch.setattr(trainers, "monotonic", lambda: now)
        step_end(*given, **named)

    monkeypatch.setattr(trainers, "monotonic", lambda: 0)
    monkeypatch.setattr(trainers.Watch, "on_step_end", an_hour_a_step)

    def train(hours):
        settings = changed(SFT, max_hours=hours)
        return here(training.sft, base, task["train"], task["validation"], settings, folder=tmp_path)

    short = train(2.5)
    assert (short.steps, short.best_step, short.ended_by_hours) == (3, 3, 2.5) and train(2.5).reused
    longer = train(5)
    assert (longer.resumed_from, longer.steps) == (3, 5)
    whole = train(None)
    assert (whole.steps, whole.ended_by_hours, whole.folder.name) == (24, None, taught.folder.name)
    assert list(whole.history.learning_rate.dropna()) == list(taught.history.learning_rate.dropna())


def test_the_gpu_check_goes_through_on_a_cpu_and_fails_without_a_gpu(repository, tmp_path, monkeypatch, capsys):
    script, follow = runpy.run_path(str(repository / "tools/check_gpu.py")), machine._follow

    def here_unless_it_is_to_be_killed(job):
        monkeypatch.setattr(machine, "_follow", lambda job: worker.main(job.folder))
        return follow(job)

    monkeypatch.setattr(machine, "_follow", here_unless_it_is_to_be_killed)
    monkeypatch.setattr(worker, "_end_with_the_parent", lambda: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    run = params.load("gpu", student=None, sft=None, rl=None)
    run = run.model_copy(update={"student": changed(run.student, image_size=32)})
    shape = script["QWEN3_VL_4B"]
    text = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    text |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "out_hidden_size": 64}
    shape["text_config"] |= text
    shape["vision_config"] |= vision | {"deepstack_visual_indexes": [0]}
    script["check"](run, tmp_path, shape, "cpu")
    printed = capsys.readouterr().out
    assert all(f"\n{name} " in printed for name in ("SFT, killed and resumed", "GRPO", "SFT, 4-bit", "generation"))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="no NVIDIA GPU"):
        script["main"]()


def in_another_python(path, *arguments):
    """The command that makes one call of `training.sft`, and then prints whether it was reused and torch imported."""
    path.write_bytes(dill.dumps(arguments))
    call = f"training.sft(*dill.loads(open({str(path)!r}, 'rb').read()))"
    script = f"import sys, dill; from mapreason import training; print({call}.reused, 'torch' in sys.modules)"
    return [sys.executable, "-c", script]


def test_a_killed_run_resumes_to_the_same_weights_and_is_then_reused_without_torch(here, base, task, taught, tmp_path):
    command = in_another_python(tmp_path / "call", base, task["train"], task["validation"], SFT, tmp_path)
    folder = tmp_path / taught.folder.name
    with subprocess.Popen(command) as notebook:
        while not (folder / "checkpoint-12").exists():
            assert notebook.poll() is None
            time.sleep(0.005)
        workers = psutil.Process(notebook.pid).children()
        notebook.kill()
    deadline = time.monotonic() + 30
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert workers and not (folder / _job.RESULT).exists()
    (folder / "checkpoint-18").mkdir(exist_ok=True)
    (folder / "checkpoint-18" / "trainer_state.json").write_text('{"torn')

    resumed = here(training.sft, base, task["train"], task["validation"], SFT, folder=tmp_path)
    assert resumed.resumed_from in (6, 12) and list(resumed.history.step) == list(range(25))
    for name, array in weights(taught.checkpoints[24]).items():
        assert weights(resumed.checkpoints[24])[name] == pytest.approx(array, abs=1e-4)
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == ["True", "False"]


def test_an_interrupted_grpo_run_resumes_with_the_same_reference(here, guesser, task, tmp_path, monkeypatch):
    from mapreason.training.trainers import Watch

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    arguments = (guesser, task["train"], exact, changed(RL, max_steps=4, check_every=2, warmup=0))
    whole = here(training.grpo, *arguments)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Watch, "on_save", interrupt)
        here(training.grpo, *arguments, folder=tmp_path)
    resumed = here(training.grpo, *arguments, folder=tmp_path)
    assert resumed.resumed_from == 2 and list(resumed.checkpoints) == [2, 4]
    assert list(resumed.history.kl) == pytest.approx(list(whole.history.kl), abs=1e-4)


def test_sft_on_two_processes_ends_with_equal_weights(base, task, tmp_path):
    settings = changed(SFT, processes=2, batch_size=4, max_steps=4)
    trained = training.sft(base, task["train"], task["validation"], settings, tmp_path)
    assert len(trained.checksums) == 2 and len(set(trained.checksums)) == 1
    assert trained.history.epoch.max() == 1  # 2 processes × 4 examples × 4 steps
    assert trained.history.eval_loss.iloc[-1] < trained.history.eval_loss.iloc[0]


def test_grpo_on_two_nodes_ends_with_equal_weights(guesser, task, tmp_path, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MASTER_PORT", str(free.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")
    twice = ["sh", "-c", 'exec 3<&0; "$@" <&3 & "$@"; wait', "srun"]
    settings = changed(RL, nodes=2, launcher=twice, batch_size=4, generations=4, generation_batch_size=16)
    settings = changed(settings, accumulation=4, max_steps=2, warmup=0)

    def reward(reply, row):
        return float(reply == row["answer"])

    trained = training.grpo(guesser, task["train"], reward, settings, tmp_path)
    assert len(trained.checksums) == 2 and len(set(trained.checksums)) == 1
    assert trained.history.kl.iloc[-1] > 0
