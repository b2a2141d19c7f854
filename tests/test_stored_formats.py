"""Files as released versions wrote them. They must go on opening, so add to these and never rewrite them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import stored_run
from fake_servers import failure, serving

import mapreason
from mapreason import InputError, evaluation, m2sv
from mapreason._pipeline.plan import make_plan
from mapreason.params import read_profile

STORED = Path(__file__).parent / "stored"


@pytest.fixture(autouse=True)
def nothing_is_paid_for_or_trained(monkeypatch):
    def refuse(*_):
        pytest.fail("stored work was done again")

    monkeypatch.setattr("mapreason.training.runs.launch", refuse)
    monkeypatch.setattr("mapreason.evaluation.loop.dispatch", refuse)
    with serving(lambda request: failure(401, "asked again")) as server, stored_run.through(server):
        yield
    assert not server.seen


@pytest.fixture
def run(tmp_path):
    return stored_run.unpack(STORED / "run-1", tmp_path / "Études [1] *?" / "run-1")


def files(folder):
    """Scores are saved anew on each run, and name the version of the library that did so."""
    found = [path for path in folder.rglob("[!.]*") if path.is_file() and ".budgets" not in path.parts]
    return {path.relative_to(folder): path.suffix == ".parquet" or path.read_bytes() for path in found}


def holds(found, stored):
    """Whether all that is `stored` is `found`, which may have further keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("opened", stored_run.FORMATS, ids=lambda each: each.__name__)
def test_each_format_of_the_first_release_opens_whole_and_is_reused(run, opened):
    before, stored = (
        files(run),
        json.loads((run / "found.json").read_text().replace("Volunteer Made up", "Volunteer P1"))[opened.__name__],
    )
    if opened is stored_run.probes:  # The vote is in no file: notebook 11 works it out from the others.
        stored = [row for row in stored if row["probe"] != "vote"]
    found = json.loads(json.dumps(opened(run)))
    assert holds(found, stored), found
    after = files(run)
    assert {path.name for path in after.keys() ^ before.keys()} <= {"checksums.json", "drawing.json"}
    assert after.keys() >= before.keys()
    assert [path for path in before if before[path] != after[path] and path.name != "README.md"] == []


def test_a_blueprint_and_the_variants_are_written_again_byte_for_byte(run):
    """Scores, traces and variants hold only while the blueprint's bytes do."""
    before = files(run)
    m2sv.write_blueprint(m2sv.read_blueprint(run / "blueprint.jsonl"), run / "blueprint.jsonl")
    m2sv.set_variant(run, "Base", stored_run.student(run))
    assert files(run) == before


def test_the_size_of_tiles_is_no_part_of_a_stored_fingerprint(run):
    tiling, items = {"tile_size": 512, "max_images": 3}, stored_run.items(run)
    for model in [*stored_run.profile(run).models, *m2sv.read_variants(run).values()]:
        assert m2sv.evaluate(model.model_copy(update=tiling), items, run).reused.all()


@pytest.mark.parametrize("path", sorted(STORED.glob("profiles-*/*.yml")), ids=lambda path: path.stem)
def test_a_released_profile_still_loads_and_runs_only_its_own_benchmark(path, tmp_path):
    plan = make_plan(str(path), out=str(tmp_path))
    assert [model.backend for model in plan.run.models] == [each["backend"] for each in read_profile(path)["models"]]
    assert plan.steps and {notebook.name >= "20" for notebook in plan.steps} == {path.stem.startswith("mapqa")}


DAMAGED = {
    "scores/zero_shot.parquet": stored_run.scores,
    "traces.parquet": stored_run.traces,
    "variants.json": m2sv.read_variants,
    "training/sft-*/result.json": stored_run.training_runs,
}


@pytest.mark.parametrize("pattern", DAMAGED)
def test_a_damaged_file_is_named_with_its_remedy(run, pattern):
    (path,) = run.glob(pattern)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[: len(whole) // 2],
        b"[]",
        b'{"format_version": 1}',
        whole[:4] + b"\0" * 90 + whole[94:],
    ):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=rf"{path.name} is damaged; \w+"):
            DAMAGED[pattern](run)


@pytest.mark.parametrize("pattern", DAMAGED)
def test_a_later_format_is_refused(run, pattern):
    (path,) = run.glob(pattern)
    if path.suffix == ".json":
        path.write_text('{"format_version": 2}')
    else:
        table = pd.DataFrame({"new": [1]})
        table.attrs["format_version"] = 2
        table.to_parquet(path)
    with pytest.raises(InputError, match="newer mapreason"):
        DAMAGED[pattern](run)


def test_a_finished_training_run_that_has_lost_its_result_keeps_its_adapter(run):
    next(run.glob("training/sft-*/result.json")).unlink()
    with pytest.raises(InputError, match=r"was finished, but its result\.json is gone"):
        stored_run.tuned(run)
    assert any(run.glob("training/sft-*/checkpoint-1/adapter_model.safetensors"))


def test_nothing_made_for_an_earlier_blueprint_is_used(run):
    m2sv.write_blueprint(m2sv.read_blueprint(run / "blueprint.jsonl")[::-1], run / "blueprint.jsonl")
    assert (stored_run.scores(run), m2sv.read_variants(run), m2sv.Matcher.latest(run)) == ([], {}, None)
    assert m2sv.training_items(run, 0)[0].empty
    with pytest.raises(InputError, match="earlier blueprint"):
        stored_run.items(run)


def test_an_empty_split_is_refused_with_the_key_to_change(run):
    with pytest.raises(InputError, match=r"no validation items; raise sampling\.validation_share"):
        m2sv.built_items(run, 0, "validation")


def test_a_version_1_log_is_read_and_its_paid_replies_are_still_reused(tmp_path):
    stored = shutil.copytree(STORED / "predictions-1", tmp_path / "stored")
    (run,) = (path for path in stored.iterdir() if path.is_dir())
    rows = mapreason.read_predictions(run)
    assert list(rows.status) == ["complete", "truncated"]
    assert list(rows.pred.fillna("")) == ["B", ""]

    model = evaluation.OpenAIModel(model="stand-in", base_url="http://127.0.0.1:9/v1", max_tokens=50, attempts=1)
    asked = {"prompt": "Which?", "images": [[stored / "image.png"]] * 2, "options": [["A", "B"]] * 2}
    replies = evaluation.evaluate(model, pd.DataFrame({"id": ["1", "2"], **asked, "answer_prefix": "So:"}), stored)
    assert list(replies.reused) == [True, True]
    assert list(replies.raw) == list(rows.raw)
