"""The `gpu` profile on a CPU, with the ladder's top rung as its lesson: a tiny random model, and two steps a stage."""

import hashlib
import json
import re

import nbformat
import pandas as pd
import pytest
from fake_servers import serving
from made_up_release import make_hub_copy, make_release
from tiny_model import build_tiny_qwen

from mapreason import m2sv, runner
from mapreason.cli import main

NOTEBOOKS = ["01", "02", "05", "06", "07", "15"]
VARIANTS = ["Base", "SFT", "SFT+RL"]
ASKED, COMMIT = 6, "c" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub whose every model is the tiny one, for this process and for those that it starts."""
    files = {path.name: path.read_bytes() for path in build_tiny_qwen(tmp_path / "tiny").iterdir()}
    blobs = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}

    def respond(request):
        path = request.path.partition("?")[0]
        name = path.rpartition("/")[2]
        if "/resolve/" in path:
            return 200, files[name], {"X-Repo-Commit": COMMIT, "ETag": f'"{blobs[name]}"'}
        if "/tree/" in path:
            return [{"type": "file", "path": name, "size": len(x), "oid": blobs[name]} for name, x in files.items()]
        return {"id": "Qwen/tiny", "sha": COMMIT, "siblings": [{"rfilename": x, "blobId": blobs[x]} for x in files]}

    with serving(respond) as server:
        shared = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1}
        shared["HF_HUB_DISABLE_TELEMETRY"] = 1
        for name, value in (shared | {"HF_ENDPOINT": server.url, "OMP_NUM_THREADS": 1}).items():
            monkeypatch.setenv(name, str(value))
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (shared | {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server


@pytest.mark.slow
@pytest.mark.model
def test_the_gpu_profile_ends_with_paired_scores_on_drawings_and_photographs(hub, tmp_path, capsys):
    release = tmp_path / "release"
    theirs = make_hub_copy(tmp_path / "theirs", make_release(release))
    smaller = {
        **{"extracts": ["data/test.osm.pbf"], "sampling.max_per_place": 24, "lessons.copies": 1},
        **{"rendering.size": 96, "rendering.workers": 1, "student.image_size": 64, "student.limit": ASKED},
        **{"student.device": "cpu", "student.parameters_b": 0.001, "hub.dataset": str(theirs)},
        **{"traces.avoid": str(release), "lessons.photographs": str(release), "rl.generations": 2},
        **{"lessons.sft": ["task"], "lessons.rl": ["task"], "lessons.test_items": ASKED, "notebooks": NOTEBOOKS},
        "skills": {"rungs": ["count", "task"], "items": ASKED, "variants": True},
    }
    for stage in ("sft", "rl"):
        short = {"max_steps": 2, "check_every": 1, "validation_limit": 4, "batch_size": 2, "learning_rate": 0.003}
        smaller |= {f"{stage}.{key}": value for key, value in (short | {"warmup": 0}).items()}
    changes = [f"{key}={json.dumps(value)}" for key, value in smaller.items()]
    runner.run("gpu", changes=changes, out=str(tmp_path))
    data = tmp_path / "data/gpu"

    def table(name):
        return pd.read_csv(tmp_path / f"figures/gpu/{name}.csv")

    assert any(request.path.endswith("model.safetensors") for request in hub.seen)
    test = m2sv.built_items(data, seed=0)
    assert not set(pd.read_parquet(data / "traces.parquet").cluster) & set(test.cluster)
    losses = table("06_curves").set_index("step").eval_loss
    assert losses[2] < losses[0]
    assert list(table("07_curves").step) == [1, 2] and list(table("07_validation").step) == [0, 1, 2]
    variants = m2sv.read_variants(data)
    assert list(variants) == VARIANTS and len({model.adapter for model in variants.values()}) == 3
    assert len(list(data.glob("training/merged-*/config.json"))) == 1

    runs = [f"Qwen3-VL-4B ({name})" for name in VARIANTS]
    first, second = (table(f"{number}_gains").set_index("images").loc["own"] for number in ("06", "07"))
    ladder = table("skills").set_index(["rung", "run"])
    assert first.after == second.before and set(ladder.n["count"][runs]) == {ASKED}
    assert list(ladder.accuracy["task"][runs]) == pytest.approx([first.before, first.after, second.after])
    assert list(ladder.no_image) == pytest.approx(list(ladder.chance))

    correct = m2sv.read_scores(data).pivot(index="id", columns="run", values="correct")[runs].astype(float)
    assert set(correct.index) == set(test.id[:ASKED])
    accuracy = dict(zip(VARIANTS, correct.mean(), strict=True))
    assert table("07_table2").set_index("training").accuracy.to_dict() == pytest.approx(accuracy, abs=1e-4)
    assert list(table("06_before_and_after").training) == VARIANTS[:2]

    board, both = table("leaderboard").set_index(["source", "run"]), table("07_photographs")
    assert len(board) == len(both) == 6 and set(board.n) == {ASKED} and not board.errors.any()
    for source, name in {"rendered": "07_paired_tests", "photographs": "07_photographs_paired_tests"}.items():
        accuracy = both[both.source == source].set_index("training").accuracy
        assert list(board.accuracy[source][runs]) == pytest.approx(list(accuracy[VARIANTS]), abs=1e-4)
        pairs = table(name).set_index(["first", "second"])
        assert list(pairs.index) == [("SFT", "Base"), ("SFT+RL", "Base"), ("SFT+RL", "SFT")]
        assert list(pairs.lead) == pytest.approx([accuracy[a] - accuracy[b] for a, b in pairs.index], abs=1e-4)

    for path in data.glob("notebooks/*.ipynb"):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert cells[-1].execution_count, f"{path.name} ended early"
        assert not [each for cell in cells for each in cell.outputs if each.get("name") == "stderr"], path.name
    capsys.readouterr()
    assert main(["status", "gpu", "--out", str(tmp_path)]) == 0
    assert re.findall(r"(?m)^(\d\d)_\w+ +current", capsys.readouterr().out) == NOTEBOOKS
