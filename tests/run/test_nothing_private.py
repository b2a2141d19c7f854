"""A report and its figures name no person and no path of the machine that made them."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from study_support import Visitor, make_task, overview, saved, start

from mapreason import m2sv, params, runner, study
from mapreason._pipeline import pages
from mapreason.cli import main

ANN, ZOE = "Annika Lindqvist", "Zoë O'Callaghan"
MODEL = """from pathlib import Path

def answer(request):
    if sum(map(ord, request.id)) % 3 == 0:
        Path("lost-weights.txt").resolve().read_text()
    return f"I read {Path.home() / 'notes' / 'hints.txt'}. Final answer: A"
"""


def test_pseudonyms_stay_as_people_join_and_the_researcher_has_the_key(tmp_path):
    with start(make_task(tmp_path), tmp_path) as server:
        first, second = Visitor(server.url, ZOE), Visitor(server.url, ANN)
        second.finish()
        assert set(study.read_answers(tmp_path / "study.sqlite").person) == {"P2"}
        first.finish()
        Visitor(server.url, "Aaron").finish()
        key = {ZOE: "P1", ANN: "P2", "Aaron": "P3"}
        assert {each["person"]: each["pseudonym"] for each in overview(server)["people"]} == key
    assert dict(pd.read_csv(tmp_path / "study.csv")[["person", "pseudonym"]].to_numpy()) == key
    assert set(saved(tmp_path).person) == set(key)


@pytest.mark.parametrize(
    "text",
    [
        'analysis = {"expert": "Zo\\xeb O\'Callaghan"}',
        "--set 'analysis.expert=Zoë O'\"'\"'Callaghan' seed=1",
        "&quot;expert&quot;:&quot;Zoë O&#x27;Callaghan&quot;",
        "--set 'study={contact: ann@example.org}'",
    ],
)
def test_a_name_in_the_settings_is_withheld_however_it_is_quoted(text, tmp_path):
    run = params.Run(out=tmp_path, analysis={"expert": ZOE}, study={"contact": "ann@example.org"})
    shown = pages.without_names(text, run)
    assert "withheld" in shown and "Callaghan" not in shown and "ann@" not in shown


@pytest.mark.slow
def test_no_file_of_a_report_or_its_figures_holds_a_name_or_a_path(tmp_path, monkeypatch):
    (project := tmp_path / "a project").mkdir()
    monkeypatch.chdir(project)
    (project / "mine.py").write_text(MODEL)
    settings = {
        "notebooks": [1, 2, 3, 4],
        "out": "../results",
        "extracts": ["data/test.osm.pbf"],
        "sampling": {
            "max_per_place": 24,
            "min_building_share": 0,
            "train_share": 0,
            "validation_share": 0,
            "test_share": 1,
        },
        "rendering": {"size": 64, "workers": 1},
        "models": [{"backend": "python", "function": "mine.py:answer"}],
        "study": {"items": 6, "practice": 0, "port": 0, "contact": ANN},
        "analysis": {"expert": ZOE, "min_bin": 2},
    }
    (project / "mine.yml").write_text(yaml.safe_dump(settings))
    assert main(["run", "mine.yml", "--only", "01,02"]) == 0
    data, served = tmp_path / "results/data/mine", study.Study(**settings["study"])
    form = study.form_for(m2sv.ArrowTask(m2sv.built_items(data, 0)), served, data)
    with study.serve(form, data / "annotations.sqlite", served) as page:
        for name in (ANN, ZOE):
            Visitor(page.url, name).finish()
    runner.run("mine.yml")
    assert main(["methods", "mine.yml"]) == 0

    folders = (data / "notebooks", data / "methods", tmp_path / "results/figures")
    files = {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}
    private = ("Annika", "Lindqvist", "Callaghan", tmp_path.name, "a project", f"{Path.home()}/", sys.prefix)
    assert [(path.name, word) for path, content in files.items() for word in private if word.encode() in content] == []
    everything = b"".join(files.values())
    for shown in ("Volunteer P1", "Volunteer P2", "1 volunteer", "lost-weights.txt", "hints.txt"):
        assert shown.encode() in everything
