"""The profile that `make` runs: what it leaves out, and the commands that have been shown with it."""

import re
import shlex

import pytest

from mapreason import InputError, params
from mapreason._pipeline.plan import make_plan

TRAINING = {"05", "06", "07", "12", "15"}
# From the README and manual of 0.1.0, as --only and --set. Those for `mine` start from quickstart's settings.
SHOWN = [
    ("01,02,04", "profile=mine extracts=data/Helsinki.osm.pbf sampling.total=100"),
    ("04,09", "'models.4={backend: openai, model: MODEL, limit: 24}'"),
    ("", "'models.4={backend: python, function: \"my_model.py:answer\", solver: vote}'"),
    ("", "models.2.limit=100 'models.4={backend: random, seed: 1, name: Again}'"),
    ("01,02,08,14", ""),
    ("14", "'locate={widths_m: [250, 1000], cameras: 20}'"),
    ("11", "'probes.models=SmolVLM-256M letters'"),
    ("15", "'skills={items: 48, models: SmolVLM-256M letters}'"),
    (
        "01,02,05,06,07",
        "profile=traces 'lessons={}' 'sft={max_steps: 500}' 'rl={max_steps: 50, max_tokens: 96}' "
        "student.scoring=generate student.max_tokens=96 student.image_size=512",
    ),
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_model.py").write_text("def answer(request):\n    return 'A'\n")


def numbers(*changes, only=None):
    return {path.name[:2] for path in make_plan("quickstart", only, changes).steps}


@pytest.mark.parametrize(("only", "changes"), SHOWN)
def test_the_commands_that_were_shown_are_still_accepted(only, changes):
    plan = make_plan("quickstart", only, shlex.split(changes))
    assert {path.name[:2] for path in plan.steps} == (set(re.findall(r"\d+", only)) or numbers())
    assert plan.run.models[2].name == "SmolVLM-256M letters" and plan.run.student and plan.run.rl
    assert len(plan.run.models) == (5 if "models.4" in changes else 4)


def test_training_waits_until_it_is_asked_for_and_is_then_kept_current(tmp_path):
    assert {"01", "02", "04", "08", "30"} <= numbers() and not TRAINING & numbers()
    assert numbers("on_request=[]") == numbers() | TRAINING
    assert numbers("notebooks=[5, 6]") == {"05", "06", "30"}
    for left_behind in ("records/05_reasoning_traces.json", "notebooks/06_sft.html"):
        (path := tmp_path / "data/quickstart" / left_behind).parent.mkdir(parents=True)
        path.write_text("{}")
    assert TRAINING & numbers() == {"05", "06"}
    with pytest.raises(InputError, match="there is no notebook 77"):
        numbers("on_request=77")


def test_a_model_that_quickstart_has_yet_to_train_names_the_command_that_does():
    (model,) = params.load("other", models=[{"backend": "transformers", "trained": "quickstart:sft"}]).models
    with pytest.raises(InputError, match=r"mapreason run quickstart --only 01,02,05,06,07$"):
        model.check()


def test_every_model_answers_every_item():
    """A `limit` would leave too few in the subset without shortcuts, which is under half of the test split."""
    run = make_plan("quickstart").run
    assert not any(model.limit for model in [*run.models, *run.tasks[0].models, run.student])
