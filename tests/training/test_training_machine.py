"""Refusing a machine or a batch before any weights are fetched, and the paper's profile."""

import os
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import save_file

from mapreason import InputError, evaluation, training
from mapreason._pipeline.plan import make_plan
from mapreason.runner import check_inputs
from mapreason.training import machine as launching

LARGE = evaluation.TransformersModel(model="nobody/Model-8B-Instruct")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 24 GiB, no downloaded models, and GPUs of the given sizes in MiB."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=24 * 2**30))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def with_gpus(*sizes):
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{size}'\n" for size in sizes))
        (tmp_path / "nvidia-smi").chmod(0o755)

    return with_gpus


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpus", "model", "settings", "problem"),
    [
        ([], {}, {}, "has 24 GiB in all"),
        ([], {"load_in_4bit": True}, {}, ""),
        ([], {"device": "cuda"}, {}, "no NVIDIA GPU"),
        ([12288], {}, {}, "A GPU here has 12 GiB"),
        ([12288], {"load_in_4bit": True}, {}, ""),
        ([49152], {}, {}, ""),
        ([49152], {}, {"method": "full"}, "A GPU here has 48 GiB"),
        ([49152], {}, {"processes": 2}, "this machine has 1"),
        (["[N/A]"], {}, {}, ""),
    ],
)
def test_a_machine_is_refused_only_if_it_plainly_cannot_hold_the_run(machine, gpus, model, settings, problem):
    machine(*gpus)
    found = training.needs(LARGE.model_copy(update=model), training.Sft(**settings)).problem
    assert problem in found and bool(found) == bool(problem)


def test_only_visible_gpus_count_and_a_lone_process_sees_one(machine, monkeypatch):
    machine(8192, 81920, 81920)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    assert not training.needs(LARGE, training.Sft(processes=2)).problem
    job = SimpleNamespace(on_gpu=True, settings=training.Sft(), start=LARGE, folder="sft")
    assert launching._environment(job)["CUDA_VISIBLE_DEVICES"] == "2"


def test_weights_at_hand_are_counted_whatever_their_name_says(machine, tmp_path):
    machine()
    (folder := tmp_path / "Model-70B").mkdir()
    for shard in "ab":
        save_file({shard: np.zeros((30, 5), np.float16)}, folder / f"{shard}.safetensors")
    assert training.needs(evaluation.TransformersModel(model=str(folder)), training.Sft()).parameters == 300


def test_training_refuses_before_it_downloads(machine, tmp_path):
    machine()
    rows = pd.DataFrame({"id": ["1"], "prompt": "?", "images": [[]], "completion": "A"})
    with pytest.raises(InputError, match=r"8\.0 billion parameters in 1 process needs at least 29\.8 GiB of main"):
        training.sft(LARGE, rows, rows.iloc[:0], training.Sft(), tmp_path)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Launches a shell script in place of the trainer."""

    def launch(script):
        monkeypatch.setattr(launching, "_command", lambda job: ["sh", "-c", script])
        launching.launch(SimpleNamespace(folder=tmp_path, on_gpu=False, reward=None))

    return launch


def test_ctrl_c_ends_the_trainer_too(launch, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        launch(f"echo $$; until [ -s '{tmp_path}/train.log' ]; do sleep 0.02; done; kill -INT $PPID; exec sleep 99")
    with suppress(psutil.NoSuchProcess):
        psutil.Process(int((tmp_path / "train.log").read_text())).wait(20)
    assert [path.name for path in tmp_path.iterdir()] == ["train.log"]


def test_a_trainer_that_dies_gives_the_likeliest_cause(launch, monkeypatch):
    with pytest.raises(RuntimeError, match="status -9, perhaps out of memory"):
        launch("kill -9 $$")
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(RuntimeError, match=r"the disk is full.*unexpected pos\nRun again"):
        launch("echo 'RuntimeError: unexpected pos'")


def test_batches_that_do_not_divide_are_refused():
    with pytest.raises(ValueError, match=r"64 replies .* generations \(6\) must divide"):
        training.Rl(generation_batch_size=64, generations=6)
    with pytest.raises(ValueError, match=r"nodes \(48\) must divide"):
        training.Rl(generation_batch_size=64, batch_size=16, processes=3)


def test_the_paper_profile_has_the_published_settings_and_needs_two_gpus(machine, tmp_path):
    plan = make_plan("paper", only="06,07", out=str(tmp_path))
    sft, rl = plan.run.sft, plan.run.rl
    assert (sft.learning_rate, sft.warmup, sft.batch_size, sft.epochs) == (2e-4, 0.03, 4, 4)
    assert (rl.learning_rate, rl.generation_batch_size, rl.batch_size, rl.accumulation) == (2e-5, 64, 16, 16)
    for gpus, problem in [((), "no NVIDIA GPU"), ((143771,), "a GPU of its own")]:
        machine(*gpus)
        with pytest.raises(InputError, match=problem):
            check_inputs(plan)
    machine(143771, 143771)
    check_inputs(plan)
