import os
from itertools import pairwise

import matplotlib.pyplot as plt
import pandas as pd
import pypdfium2
import pytest
from matplotlib import font_manager

from mapreason import plots, stats
from mapreason._io.display import read_about, title_and_number

TABLE = pd.DataFrame(
    {"run": [r"$\nosuchcommand$", "=b"], "accuracy": [0.3, 0.6], "low": [0.25, 0.5], "high": [0.4, 0.7]}
)


def draw(folder):
    figures = plots.Figures(folder, "07")
    figure, axes = plt.subplots()
    plots.bars(axes, TABLE, "run", "accuracy", dict(zip(TABLE.run, plots.PALETTE, strict=False)))
    axes.set_xscale("log")
    figures.save(figure, "example", TABLE, "rendered")
    return axes


@pytest.mark.slow
def test_an_unchanged_figure_has_the_same_bytes_and_earlier_files_stay(tmp_path):
    (tmp_path / "07_outdated.png").touch()
    written = []
    for _ in range(2):
        axes = draw(tmp_path)
        written.append({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert written[0] == written[1]
    assert sorted(written[0]) == [
        *(f"07_example.{end}" for end in ["csv", "pdf", "png", "tex", "txt"]),
        "07_outdated.png",
    ]

    # Dollar signs stay text, and a log axis shows plain numbers.
    assert [label.get_text() for label in axes.get_yticklabels()] == list(TABLE.run)
    numbers = [float(text) for label in axes.get_xticklabels(which="both") if (text := label.get_text())]
    assert pytest.approx(0.5) in numbers


def test_a_model_keeps_its_colour_across_its_runs_and_when_others_are_added():
    runs = [
        ("Random", "Random", "baseline"),
        ("a, letters", "a", "letters"),
        ("b", "b", "generate"),
        ("a", "a", "generate"),
    ]
    scores = pd.DataFrame(runs, columns=["run", "model", "scoring"])
    colours = plots.colours(scores)
    assert colours["a"] == colours["a, letters"]
    assert len({colours["a"], colours["b"], colours["Random"]}) == 3
    assert plots.colours(scores[:3]).items() <= colours.items()


def test_an_unchanged_leaderboard_is_still_marked_as_saved(tmp_path):
    figures = plots.Figures(tmp_path, "04")
    figures.leaderboard(TABLE)
    os.utime(tmp_path / "leaderboard.csv", (0, 0))
    figures.leaderboard(TABLE)
    assert (tmp_path / "leaderboard.csv").stat().st_mtime > 0


def test_standing_names_each_data_set_that_has_one():
    scores = pd.DataFrame(
        {"dataset": ["a", "a", "built", "b"], "provenance": ["Their own", "Their own", "", "A substitute"]}
    )
    assert plots.provenance_caption(scores) == "a. Their own. b. A substitute."
    assert plots.provenance_caption(scores[2:3]) == plots.provenance_caption(scores[:0]) == ""


@pytest.mark.parametrize(("ranked", "upwards"), [(True, list(TABLE.run)), (False, list(TABLE.run[::-1]))])
def test_accuracies_are_ranked_or_in_the_table_s_order(ranked, upwards):
    figure = plots.accuracies(TABLE.assign(panel="", chance=0.3), "run", dict.fromkeys(TABLE.run, "black"), ranked)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == upwards
    plt.close(figure)


@pytest.mark.parametrize("draws", [plots.bars, plots.dots])
def test_a_run_with_too_few_clusters_is_a_dot_with_no_bar_and_the_caption_says_why(draws, tmp_path):
    scores = pd.DataFrame({"run": ["few"] * 6 + ["many"] * 6, "cluster": list("aaabbbabcdef"), "correct": True})
    table = stats.accuracy_table(scores.assign(chance=0.3), ["run"])
    figure, axes = plt.subplots()
    draws(axes, table, "run", "accuracy", dict.fromkeys(table.run, "black"))
    assert [len(each.lines[2][0].get_segments()[0]) for each in axes.containers] == [0, 2]
    plots.Figures(tmp_path, "00").save(figure, "few", table, "rendered")
    assert "In 1 of 2 rows there are fewer than five clusters" in (tmp_path / "00_few.txt").read_text()


@pytest.mark.parametrize(
    "draws",
    [
        lambda table: plots.accuracies(table, "run", {}),
        lambda table: plots.binned(table, "accuracy", {}, "Bin", "Accuracy"),
        lambda table: plots.rows(table, "panel")[0],
        lambda table: plots.panels(table, "panel")[0],
    ],
)
def test_with_nothing_to_draw_a_figure_becomes_one_line_and_any_numbers_are_still_saved(tmp_path, capsys, draws):
    figures, empty = plots.Figures(tmp_path, "07"), TABLE.assign(panel="")[:0]
    figures.save(draws(empty), "small_bins", TABLE, empty.run, otherwise="No bin is large enough.")
    figures.save(draws(empty), "no_bins", empty, empty.run)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["07_small_bins.csv", "07_small_bins.tex"]
    said = capsys.readouterr().out
    assert "No bin is large enough." in said and "too little to draw" in said


def test_an_empty_table_is_saved_unless_there_is_something_to_say_instead(tmp_path, capsys):
    figures = plots.Figures(tmp_path, "07")
    figures.table(TABLE[:0], "empty")
    figures.table(TABLE[:0], "explained", otherwise="Nobody has answered.")
    figures.table(TABLE, "full", otherwise="Not said.")
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["07_empty.csv", "07_full.csv"]
    said = capsys.readouterr().out
    assert "Nobody has answered." in said and "Not said." not in said


def test_only_a_table_with_rows_is_shown(capsys):
    plots.show(TABLE[:0])
    assert capsys.readouterr().out == ""
    plots.show(TABLE)
    assert "=b" in capsys.readouterr().out


def test_an_interval_that_misses_its_value_only_by_rounding_is_drawn():
    figure, axes = plt.subplots()
    plots.dots(axes, TABLE.assign(low=TABLE.accuracy + 1e-13), "run", "accuracy", dict.fromkeys(TABLE.run, "black"))
    assert len(axes.containers) == 2
    plt.close(figure)


def saved_dots(folder, names):
    figures, table = plots.Figures(folder, "09"), TABLE.assign(run=names, panel="All", bin="K = 3", n=9, chance=0.3)
    figure = plots.binned(table, "accuracy", dict(zip(names, plots.PALETTE, strict=False)), "Arrows", "Accuracy")
    figures.save(figure, "figure2_gain", table, "photographs", "Bars are intervals.")
    return pypdfium2.PdfDocument(folder / "09_figure2_gain.pdf")[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph")
def test_a_pdf_fits_a_column_has_its_fonts_and_every_name_and_leaves_its_caption_to_a_text_file(tmp_path):
    has_chinese = any("wqy-microhei" in path for path in font_manager.findSystemFonts())
    names = ["_base Модель", "通义千问" if has_chinese else "Ωμέγα"]
    page = saved_dots(tmp_path, names)
    words, pdf = page.get_textpage().get_text_range(), (tmp_path / "09_figure2_gain.pdf").read_bytes()
    assert all(name in words for name in names) and "Measured" not in words
    assert page.get_width() == 3.25 * 72 and b"/FontFile2" in pdf and b"/Type3" not in pdf
    caption = "Accuracy against arrows. Measured on photographs. Bars are intervals.\n"
    assert (tmp_path / "09_figure2_gain.txt").read_text() == caption
    about = read_about(tmp_path / "09_figure2_gain.png")
    assert (about.paper, about.shows) == ("Figure 2", "chart") and names[0] in about.alt


def test_long_names_that_begin_alike_are_shown_whole_and_leave_room_for_the_title():
    names = [f"Qwen3-VL-235B-A22B-Thinking, tuned on the drawings of 2026, with seed {seed}" for seed in range(5)]
    title = "quickstart test (no shortcuts), the same 1,000 items. A substitute: the authors' training items"
    table = pd.DataFrame({"run": names, "accuracy": 0.5, "low": 0.4, "high": 0.6, "chance": 0.3, "panel": title})
    figure = plots.accuracies(table, "run", dict.fromkeys(names, "black"))
    figure.set_layout_engine("constrained")
    figure.canvas.draw()
    labels = figure.axes[0].get_yticklabels()
    assert {label.get_text().replace("\n", " ") for label in labels} == set(names)
    boxes = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))
    ink = figure.get_tightbbox()
    assert ink.x0 >= 0 and ink.x1 <= figure.get_figwidth()
    plt.close(figure)


def test_a_legend_keeps_a_name_that_starts_with_an_underscore():
    figure, axes = plt.subplots()
    axes.plot([0, 1], label="_a")
    axes.plot([1, 0])
    plots.legend(axes)
    assert [each.get_text() for each in axes.get_legend().texts] == ["_a"]
    plt.close(figure)


def test_a_users_source_is_said_in_their_words_and_none_is_assumed(tmp_path):
    plots.Figures(tmp_path, "30").save(plt.figure(), "signs", TABLE, ["", "my dashcam"])
    assert (tmp_path / "30_signs.txt").read_text() == "Signs. Source: my dashcam.\n"


def test_a_name_tells_its_title_and_number_in_the_paper():
    assert title_and_number("tables3_4_as_published") == ("Tables 3 and 4 as published", "Tables 3 and 4")
    assert title_and_number("table1_accuracy") == ("Accuracy", "Table 1")
    assert title_and_number("figured_out") == ("Figured out", "")
