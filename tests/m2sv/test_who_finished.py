"""Notebook 03's rule for who joins the leaderboard, on answers given through the study page."""

from types import SimpleNamespace

import nbformat
import pytest
from m2sv_items import make_items
from study_support import Visitor

from mapreason import m2sv, notebook, params, plots, study


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answered", "finished"), [({"Ann": 3, "Bo": 2}, []), ({"Ann": 4, "Bo": 3}, ["Volunteer Ann"])]
)
def test_only_someone_who_answered_all_their_items_has_finished(answered, finished, tmp_path, repository, monkeypatch):
    run = SimpleNamespace(
        data=tmp_path, cache=tmp_path, release=None, builds_benchmark=True, seed=0, analysis=params.Run().analysis
    )
    run.study = study.Study(items=4, practice=0, port=0)
    items, said = make_items(tmp_path, "ABABAB"), []
    monkeypatch.setattr(m2sv, "built_items", lambda *_: items)
    with study.serve(m2sv.study_task(items, run.study), run.data / "annotations.sqlite", run.study) as page:
        for name, number in answered.items():
            visitor = Visitor(page.url, name)
            for _ in range(number):
                assert visitor.answer(visitor.deal(), "A").status == 200
    names = {"run": run, "m2sv": m2sv, "plots": plots, "open_page": False, "count": notebook.count, "say": said.append}
    for cell in nbformat.read(repository / "notebooks/03_annotation_timing.ipynb", 4).cells:
        if "to_answer" in cell.source:
            exec(cell.source, names)
    assert list(names["finished"].run.unique()) == finished
    assert f"Volunteer Bo ({4 - answered['Bo']} of 4 to go)" in said[-1]
