"""Notebook 03's rules for who joins the leaderboard and the group's average, on answers from the study page."""

from itertools import dropwhile, takewhile
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from m2sv_items import make_items
from study_support import Visitor

from mapreason import m2sv, notebook, params, plots, stats, study

pytestmark = pytest.mark.slow


@pytest.fixture
def analyse(tmp_path, repository, monkeypatch):
    """Serves six items whose answer is A, takes each person's letters, and runs the notebook up to the times."""

    def run(letters, expert="Expert"):
        items, said, served = make_items(tmp_path, "A" * 8), [], study.Study(items=6, practice=0, port=0)
        monkeypatch.setattr(m2sv, "built_items", lambda *_: items)
        form = study.form_for(m2sv.ArrowTask(items), served, tmp_path)
        with study.serve(form, tmp_path / "annotations.sqlite", served) as page:
            for name, given in letters.items():
                visitor = Visitor(page.url, name)
                for letter in given:
                    assert visitor.answer(visitor.deal(), letter).status == 200
        usual = params.Run(analysis={"expert": expert})
        run = SimpleNamespace(data=tmp_path, cache=tmp_path, release=None, builds_benchmark=True, seed=0)
        run.study, run.analysis = usual.study, usual.analysis  # The notebook is not told the study's length.
        names = {"run": run, "m2sv": m2sv, "plots": plots, "stats": stats, "pd": pd, "count": notebook.count}
        names |= {"study_page": study, "open_page": False}
        names |= {"min_bin": 99, "say": said.append, "figures": plots.Figures(tmp_path, "03")}
        cells = nbformat.read(repository / "notebooks/03_annotation_timing.ipynb", 4).cells
        code = dropwhile(lambda text: "sittings" not in text, (c.source for c in cells if c.cell_type == "code"))
        for source in takewhile(lambda text: "timed" not in text, code):
            exec(source, names)
        return list(names["finished"].run.unique()), "\n".join(said)

    return run


def test_the_most_answers_so_far_are_not_all_of_them(analyse):
    finished, said = analyse({"Ann": "AAAAA", "Bo": "AA"})
    assert finished == [] and "Volunteer P1 (1 of 6 to go), Volunteer P2 (4 of 6 to go)" in said
    assert "averaging" not in said


def test_with_no_expert_someone_at_chance_is_named_and_left_out_of_the_average(analyse):
    finished, said = analyse({"Ann": "AAAAAA", "Bo": "AAAAAB", "Cy": "ABCABC", "Di": "AAA"})
    assert finished == ["Volunteer P1", "Volunteer P2", "Volunteer P3"]
    assert "left out of the group: Volunteer P3." in said
    assert "Engaged and finished: 2 participants, averaging 91.7% with an SD of 8.3%" in said
    assert "All who finished: 3 participants, averaging 72.2%" in said


def test_with_an_expert_it_is_agreement_with_them_that_counts(analyse):
    _, said = analyse({"Ann": "BBBBBB", "Bo": "BBBBBB", "Cy": "AAAAAA"}, expert="Ann")
    assert "left out of the group: Volunteer P3." in said and "finished: 1 participant, averaging 0.0%" in said
