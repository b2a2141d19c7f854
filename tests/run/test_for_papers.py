"""`compare`, `methods`, and LaTeX that a real TeX compiles."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pandas as pd
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reported_run import LOOKER, TALKER, scored, talk

from mapreason import evaluation, m2sv, params, plots
from mapreason._io import latex
from mapreason._io.files import atomic_write
from mapreason._io.journal import NOT_DOWNLOADED, with_lost_rows
from mapreason._io.tables import read_leaderboard, write_csv
from mapreason._pipeline import methods
from mapreason._pipeline.results import SavedRun
from mapreason.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*(the model is down|failed or):UserWarning")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("first"))


@pytest.fixture
def said(first, capsys, monkeypatch):
    def command(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    monkeypatch.chdir(first[0].out)
    return command


@pytest.mark.slow
def test_compare_pairs_the_same_items_and_says_why_it_leaves_the_others(first, said, tmp_path):
    run, items, scores = scored(tmp_path / "second", answers="ABCA", solvers=False)
    newcomer = m2sv.evaluate(evaluation.PythonModel(function=lambda request: "C", name="Newcomer"), items, run.data)
    m2sv.save_scores(m2sv.combine([scores, newcomer]), run.data, "zero_shot")
    text = said("compare", "mine", tmp_path / "second", "--save", tmp_path / "tests.csv")
    assert "4 items are the same, of 12 in A and 12 in B.\n8 share an id but have another question or answer" in text
    tests = pd.read_csv(tmp_path / "tests.csv").set_index(["run_a", "run_b"])
    assert {("Always A", "Always A"), (TALKER, TALKER), (TALKER, "Newcomer")} <= set(tests.index)
    assert ("Always A", "Newcomer") not in tests.index
    # Of items 0 to 3, the talker fails on 2, and is right on 0 and 3.
    row = tests.loc[TALKER, "Newcomer"]
    assert (row.n, row.accuracy_a, row.accuracy_b, row.lead) == pytest.approx((3, 2 / 3, 0, 2 / 3))
    assert row.unknown == 1 and pd.isna(row.p) and "no interval" in text

    for path in items["image_sv"]:
        Image.new("RGB", (8, 8)).save(path)
    text = said("compare", "mine", run.data, "--runs", TALKER, "Newcomer")
    assert "4 ask the same of other images, and are left out" in text and "Not paired" in text and "A - B" not in text
    assert "+66.7%" in said("compare", "mine", run.data, "--runs", TALKER, "Newcomer", "--any-images")


@pytest.mark.slow
def test_compare_and_methods_refuse_what_they_cannot_find(said, tmp_path, repository):
    assert "did you mean 'mine'" in said("compare", "mine", "mien", status=2)
    assert "holds no results" in said("methods", tmp_path, status=2)
    assert "holds no results" in said("methods", "quickstart", status=2)
    assert "has no run 'x'; there are: Always A" in said("compare", "mine", "mine", "--runs", "x", "x", status=2)
    stored = shutil.copytree(repository / "tests/stored/mapqa-run-1", tmp_path / "maps")  # Opening it converts it.
    assert "share no items" in said("compare", "mine", stored, status=2)


@pytest.mark.slow
def test_methods_tell_what_made_these_scores_and_not_a_later_run_of_the_same_name(first, said, repository, tmp_path):
    run, items, _ = first
    m2sv.evaluate(evaluation.PythonModel(function=talk, name=TALKER, version="later"), items[:5], run.data)
    text = said("methods", "mine")
    assert (
        f"{LOOKER} (n = 3) is looker at 127.0.0.1, served as looker-2026-05-01, asked on {datetime.now(UTC):%Y}" in text
    )
    for words in ("2 samples an item; solver zoom", "temperature 0.7", "n = 11; 1 failed or undecided"):
        assert words in text
    assert "score 12 items of mine test" in text and "33.3%" in text and "later" not in text and "STALE" not in text
    assert set(re.findall(r"\[@(\w+)\]", text)) == set(re.findall(r"(?m)^@\w+\{(\w+),", text)) > {"shin2026m2sv"}
    stored = shutil.copytree(repository / "tests/stored/mapqa-run-1", tmp_path / "first release")
    assert "Replies were judged by judge, asked on a date that was not recorded." in said("methods", stored)


def test_methods_name_every_setting_that_is_not_the_default(tmp_path):
    student = {"model": "/srv/ann/weights", "image_size": 64}
    given = {"rendering": {"cues": {"parked_cars": 0.5, "shadows": True}}, "rl": {"beta": 0.5}}
    given |= {"analysis": {"expert": "Ann Lee", "min_bin": 3}, "release": "https://ann:secret@example.org/a?key=1"}
    keys = params.Run(**given).model_dump(mode="json", exclude={"out"}) | {"student": student}
    atomic_write(tmp_path / "records/04_zero_shot_eval.json", json.dumps({"keys": keys}))
    (told,) = methods._settings(SavedRun(tmp_path, "m2sv", []))
    assert told.partition(": ")[2].rstrip(".").split("; ") == [
        "analysis.min_bin 3",
        "release example.org",
        "rendering.cues.parked_cars 0.5",
        "rendering.cues.shadows on",
        "rl on",
        "rl.beta 0.5",
        "student on",
        "student.image_size 64",
        "student.model weights",
    ]


@pytest.mark.slow
def test_a_real_tex_compiles_tables_the_leaderboard_and_the_methods(first, said, tmp_path):
    if not (shutil.which("pdflatex") and subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).stdout):
        pytest.skip("no `pdflatex` with booktabs on PATH")
    names = ["[a] 50% & #1_x", r"\input{x} $^~ <b>|", "* Töölö ≥ 通 \x00\n\nnext", "'--' \"q\"", "long " * 200]
    table = pd.DataFrame({"run_name": names, "p %": [-0.25, 1e-9, None, float("inf"), 0.5], "n": range(5)})
    figures = plots.Figures(tmp_path, "04")
    figures.table(table, "awkward")
    figures.table(table[:0], "empty")
    figures.table(table.pivot_table(index="n", columns="run_name", values=["p %"]).iloc[:, :2], "levels")
    figures.table(pd.DataFrame({"n": range(2000)}), "tall")
    figures.leaderboard(evaluation.leaderboard(first[2]))
    said("methods", "mine")
    shutil.copytree(first[0].data / "methods", tmp_path, dirs_exist_ok=True)
    wide = evaluation.leaderboard(first[2]).assign(prompt="short_prompt f9cc", scoring="specialist", most_common=0.4)
    wide["run"] = "Qwen3-VL-235B-A22B-Thinking, tuned on the drawings of 2026, with zoom " + wide["run"].str[:2]
    plots.Figures(tmp_path / "wide", "04").leaderboard(wide)
    inputs = "\n\n".join(rf"\input{{{path.name}}}" for path in sorted(tmp_path.glob("*.tex")))
    inputs += r"\sbox0{\input{wide/leaderboard}\unskip}\ifdim\wd0>\linewidth\errmessage{\the\wd0 wide}\fi"
    ending = r"\bibliographystyle{plain}\bibliography{methods}\end{document}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}{ending}"
    )
    for command in (["pdflatex", "-halt-on-error", "-interaction=nonstopmode"], ["bibtex"]):
        done = subprocess.run([*command, "paper"], cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0 and "didn't find" not in done.stdout, done.stdout[-1500:]
    words = "".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(tmp_path / "paper.pdf"))
    for expected in ("[a] 50% & #1", "input{x}", "[U+901A]", "0.250", "mine test (photographs)", "33.3%", "served as"):
        assert expected in words
    assert r"\toprule" in (tmp_path / "04_tall.tex").read_text()


def test_a_table_says_once_what_its_rows_share_and_the_leaderboard_names_failures(first, tmp_path):
    table = pd.DataFrame({"panel": ["P\nQ", "P\nQ", "R"], "image_size": "64 px", "run": list("abc"), "p_holm": 1})
    figures = plots.Figures(tmp_path, "04")
    figures.table(table, "short")
    rows = re.sub(r"\\multicolumn\{2\}\{l\}|\\textit|[{}]| \\\\", "", (tmp_path / "04_short.tex").read_text()).split(
        "\n"
    )
    assert rows[2:-2] == [
        "run & p holm",
        r"\midrule",
        "P. Q",
        "a & 1",
        "b & 1",
        "R",
        "c & 1",
        r"\bottomrule",
        "image size: 64 px",
    ]
    figures.table(table.assign(interval=["clustered", "too few", "clustered"]), "marked")
    assert re.search(r"(?s)b & 1 & \(b\).*c & 1 & \(a\).*\(b\) too few", (tmp_path / "04_marked.tex").read_text())
    figures.leaderboard(evaluation.leaderboard(first[2]))
    assert "incomplete: 1 failed or not sent" in (tmp_path / "leaderboard.tex").read_text()


@given(st.text('\\{}%$&#^_~\n[*-"<`|a é通≥\0'))
def test_escaped_text_holds_no_command_group_or_comment_of_its_own(text):
    ours = r"\\anyscript\{[^\x00-\x7f]\}\{[0-9A-F]+\}|\\[&%$#_{}]|\\text[a-z]+\{\"?\}|\$(-|\\[a-z]+)\$|\{[\[*]?\}"
    assert not set(re.sub(ours, "", latex.escape(text))) & set("\\{}%$&#^_~\n")


def test_rows_that_only_a_failed_download_lacks_stay_on_the_leaderboard_marked(tmp_path):
    last = pd.DataFrame({"dataset": "d", "run": ["=mine", "007"], "accuracy": [0.3, 0.6]})
    write_csv(last, path := tmp_path / "leaderboard.csv")
    assert len(with_lost_rows(last[:1], path, ["1 request failed"])) == 1
    for _ in range(2):
        write_csv(with_lost_rows(last[:1], path, [f"3 {NOT_DOWNLOADED}"]), path)
    kept = read_leaderboard(path)
    assert list(kept.run) == list(last.run) and [note.count("STALE") for note in kept.note] == [0, 1]
