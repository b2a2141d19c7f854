"""The `released` profile on the authors' real files, against values that were computed without this code."""

import pandas as pd
import pytest

from mapreason import m2sv, read_predictions, runner, stats

GEMINI, TRAINED_ON, QWEN = "Gemini-3-Pro", "Gemini-2.5-Pro (train)", "Qwen3-VL-235B-A22B-Thinking"


@pytest.fixture(scope="module")
def out(outside_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("released")
    runner.run("released", changes=[f"release={outside_data / 'm2sv-release'}"], out=str(out))
    return out


@pytest.fixture(scope="module")
def table(out):
    def table(name, run=None):
        rows = pd.read_csv(out / "figures/released" / f"{name}.csv")
        return rows[rows.run == run] if run else rows

    return table


@pytest.fixture(scope="module")
def traces(out):
    return m2sv.read_scores(out / "data/released").query("run == @TRAINED_ON")


def counts(rows):
    return [(round(row.accuracy * row.n), row.n) for row in rows.itertuples()]


def test_gemini_as_recorded_and_parsed_again(table, outside_data):
    assert counts(table("leaderboard", TRAINED_ON)) == [(474, 1000)]
    assert table("leaderboard", TRAINED_ON).chance.item() == pytest.approx(0.31672, abs=5e-6)
    assert table("04_parsed_again", TRAINED_ON)[["parsed_again", "changed"]].to_numpy().tolist() == [[475, 3]]
    release = outside_data / "m2sv-release"
    assert (
        read_predictions(release / "sft/gemini-2-5-pro.json", release / "blueprints/train-1k.jsonl").correct.sum()
        == 474
    )


def test_gain_by_options(table):
    rows = table("09_figure2_gain_by_options", TRAINED_ON)
    assert counts(rows) == [(27, 34), (343, 701), (102, 261)]
    assert list(rows.gain) == pytest.approx([0.588, 0.234, 0.188], abs=5e-4)


def test_tied_symmetries_stay_in_one_bin(table):
    sizes = list(table("09_figure3_accuracy_by_symmetry", TRAINED_ON).n)
    assert (sizes[0], 484 in sizes, sum(sizes)) == (216, True, 997)


def test_standard_error_with_and_without_cities(traces):
    intervals = [stats.accuracy(traces.correct, clusters, "wald") for clusters in (None, traces.place)]
    assert [100 * (high - value) / 1.96 for value, _, high in intervals] == pytest.approx([1.58, 1.99], abs=0.005)


def test_mean_trace_length(table):
    rows = table("09_trace_length_by_outcome", TRAINED_ON)
    assert (rows.length * rows.n).sum() / 1000 == pytest.approx(497.8, abs=0.05)


def test_the_expert(table):
    row = table("04_table1_beside_published").set_index("model").loc["Human baseline"]
    assert (row.our_n, row.our_accuracy, round(row.our_half_width, 3), row.remark) == (200, 0.95, 0.03, "agrees")
    assert table("03_response_times", "Expert")["median"].item() == pytest.approx(26.45, abs=0.006)
    assert list(table("03_tertiles").n) == [68, 65, 67]
    assert list(table("03_tertiles").slowest[:2]) == [22.33, 34.76]


@pytest.mark.parametrize(("run", "right"), [("Expert", [65, 63, 62]), (GEMINI, [55, 47, 29]), (QWEN, [36, 23, 27])])
def test_accuracy_by_tertile(table, run, right):
    assert counts(table("09_figure5_accuracy_by_tertile", run)) == list(zip(right, [68, 65, 67], strict=True))


def test_gemini_against_qwen(table):
    pair = table("04_paired_tests").set_index(["first", "second"]).loc[(GEMINI, QWEN)]
    assert (pair.only_first, pair.only_second, pair.p) == (70, 25, pytest.approx(4.27e-6, rel=2e-3))


def test_participants(table):
    assert [counts(table("03_accuracy_by_person", f"Participant {label}")) for label in ("A3", "A6", "A2")] == [
        [(165, 200)],
        [(148, 200)],
        [(167, 200)],
    ]
    assert len(table("09_figure5_accuracy_by_tertile", "3 participants")) == 3


def test_a_substitute_is_never_passed_off_as_the_papers_number(table):
    beside = table("04_table1_beside_published").set_index("model")
    assert beside.our_n["Gemini-2.5-Pro"] == 0
    assert beside.remark[GEMINI].startswith("not comparable")
    assert "A substitute" in table("04_table1_accuracy", TRAINED_ON).panel.item()
