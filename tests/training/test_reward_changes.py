"""Which training run a reward or a system prompt leads to. Nothing is trained."""

import importlib
import json
import os
import subprocess
import sys
import warnings

import pytest
import stored_run

from mapreason import InputError, m2sv, training
from mapreason._io.code_hash import CodeHash
from mapreason._io.files import fingerprint
from mapreason.training import job as _job
from mapreason.training import runs

FILES = {
    "my_rewards.py": """
import dataclasses, enum, functools, logging, re, threading
from pathlib import Path
from random import choice

import numpy as np
import pandas as pd

import my_rules
from mapreason import m2sv

BONUS = 0.11
WORDS = {"left", "right", "north", "park"}
PATTERN = re.compile("box+").search
WEIGHTS = np.append(np.zeros(5000), [0.12] + [0] * 5000)
TABLE = pd.DataFrame({"id": ["a"], "worth": [0.13]})
OTHER = (threading.Lock(), logging.getLogger("mine"), Path("log.txt"), choice)
UNREAD = "spare"

class Mood(enum.Enum):
    STRICT = 0.14

@dataclasses.dataclass
class Scale:
    factor: float

    @property
    def doubled(self):
        return self.factor * 0.15

    def __call__(self, value):
        return value * self.doubled

@functools.lru_cache
def helper(depth):
    return helper(depth - 1) if depth else 0.16  # a remark

def make(scale):
    def reward(reply, row, floor=0.17, *, extra=0):
        from my_late import LATE
        hits = sum(BONUS for word in WORDS if word in reply) + bool(PATTERN(reply)) + len(OTHER) + Mood.STRICT.value
        return scale(hits + helper(2) + WEIGHTS.sum() + TABLE.worth.sum() + my_rules.length(reply) + LATE) + floor + (
            m2sv.reward(reply, row) + extra
        )
    return reward

reward = functools.partial(make(Scale(0.18)), extra=0.19)
""",
    "my_rules.py": "LIMIT = 0.21\n\ndef length(reply):\n    return min(len(reply), LIMIT) * 0.22\n\nUNUSED = 'idle'\n",
    "my_late.py": "LATE = 0.23\n",
}


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes the user's files with one edit, and imports the reward afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)

    def write(old="", new="", files=FILES):
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace(old, new))
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("my_rewards").reward

    yield write
    forget()


@pytest.mark.slow
def test_every_value_that_a_reward_reads_counts_and_no_other(written):
    def digest(reward):
        return runs._reward_digest(reward, {"options": "AB", "answer": "A", "images": []})

    first = digest(written())
    for old in [*(f"0.{n}" for n in (*range(11, 20), 21, 22, 23)), "park", "box+"]:
        assert digest(written(old, old + "1")) != first, old
    for old in ("spare", "a remark"):
        assert digest(written(old, old + "1")) == first, old


@pytest.mark.slow
def test_an_unchanged_reward_has_the_same_digest_after_use_and_in_a_new_process(written, tmp_path):
    reward = written()
    assert reward("left", {"options": "AB", "answer": "A"}) > 0
    script = "import my_rewards, mapreason._io.code_hash as r; print(r.CodeHash(my_rewards.reward).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], env=environment, text=True)
    assert printed.strip() == CodeHash(reward).digest


def test_a_reward_in_a_notebook_follows_its_cells():
    cells = {"__name__": "__main__"}
    exec("BONUS = 1\nhelper = lambda: BONUS\ndef reward(reply, row): return helper()", cells)
    digests = [CodeHash(cells["reward"]).digest]
    for cell in ("BONUS = 2", "helper = lambda: -BONUS", "helper = lambda: BONUS; BONUS = 1; other = 5"):
        exec(cell, cells)
        digests.append(CodeHash(cells["reward"]).digest)
    assert len(set(digests)) == 3 and digests[0] == digests[3]


def test_a_module_edited_since_its_import_is_refused(written, tmp_path):
    reward = written()
    (tmp_path / "my_rules.py").write_text(FILES["my_rules.py"].replace("0.22", "5"))
    with pytest.raises(InputError, match=r"my_rules\.py has changed.*reload"):
        runs._module_values(reward)


class LaunchedError(Exception):
    pass


@pytest.fixture
def run(repository, tmp_path, monkeypatch):
    def launch(job):
        raise LaunchedError(job)

    monkeypatch.setattr(runs, "launch", launch)
    return stored_run.unpack(repository / "tests/stored/run-1", tmp_path / "run-1")


def outcome(run, reward, **columns):
    """The run that is reused, or else the job that would start."""
    tuned, rows = stored_run.tuned(run)
    try:
        settings = stored_run.profile(run).rl
        return training.grpo(tuned.checkpoints[1], rows.assign(**columns), reward, settings, run / "training")
    except LaunchedError as launched:
        return launched.args[0]


def stored_for(run, reward, examples=None):
    """Rename the stored GRPO run to what the first release called it, had it been given `reward` and `examples`."""
    (folder,) = run.glob("training/rl-*")
    manifest = json.loads((folder / _job.MANIFEST).read_text())
    identity = {key: manifest[key] for key in ("start", "examples", "seed", "reward")}
    identity["settings"] = stored_run.profile(run).rl.identity()
    assert folder.name == f"rl-{fingerprint(identity)[:12]}"
    identity |= {"reward": runs._source(reward), "examples": examples or identity["examples"]}
    return folder.rename(folder.with_name(f"rl-{fingerprint(identity)[:12]}"))


def test_the_built_in_rewards_runs_outlive_a_better_parser(run, monkeypatch):
    monkeypatch.setattr("mapreason.m2sv.tasks.arrows.parse_answer", lambda reply, n: "A")
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert outcome(run, m2sv.reward).reused


def test_a_stored_run_with_a_custom_reward_is_reused_with_a_warning_until_an_edit(run, written):
    files = {"my_rewards.py": "BONUS = 1\n\ndef reward(reply, row):\n    return BONUS\n"}
    reward = written(files=files)
    folder = stored_for(run, reward)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"{folder.name} is reused, but"):
            assert outcome(run, reward).folder == folder
    sys.modules["my_rewards"].BONUS = 2
    job = outcome(run, reward)
    assert job.folder != folder and job.module_values == {("my_rewards", "BONUS"): 2}
    assert (folder / _job.RESULT).exists()


def test_a_file_that_a_reward_opens_counts_but_not_its_own_log(run, tmp_path):
    def reward(reply, row):
        with (tmp_path / "log").open("a") as log:
            log.write("called")
        return float((tmp_path / "bonus").read_text())

    folders = []
    for bonus in "1121":
        (tmp_path / "bonus").write_text(bonus)
        folders.append(outcome(run, reward).folder)
    assert folders[0] == folders[1] == folders[3] != folders[2]


def test_a_stored_run_that_never_saw_its_system_prompt_is_not_reused(run):
    job = outcome(run, m2sv.reward, system="Be brief.")
    assert {_job.request(row).system for row in job.train} == {"Be brief."}
    job.folder.rename(run / "aside")
    old = stored_for(run, m2sv.reward, [runs._examples_digest(rows) for rows in (job.train, [])])
    assert outcome(run, m2sv.reward, system="Be brief.").folder != old


def test_sft_and_its_validation_get_the_system_prompt_and_an_empty_one_changes_nothing(run):
    examples, _ = m2sv.training_items(run, seed=0)
    rows = m2sv.Prompt().requests(examples).assign(completion="A").iloc[:2]

    def job(rows):
        with pytest.raises(LaunchedError) as launched:
            training.sft(stored_run.student(run), rows[:1], rows[1:], training.Sft(), run / "training")
        return launched.value.args[0]

    told = job(rows.assign(system=["One", "Two"]))
    assert [_job.request(row).system for row in (*told.train, *told.validation)] == ["One", "Two"]
    assert told.folder != job(rows).folder == job(rows.assign(system=[None, ""])).folder
