"""Where errors land, and what a run favours."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from statsmodels.discrete.conditional_models import ConditionalLogit

from mapreason import m2sv
from mapreason.m2sv.failures import compass_point


def answers(*rows):
    """Scores from (azimuths, answer, pred), lettered in order as the authors do."""
    table = pd.DataFrame(rows, columns=["azimuths", "answer", "pred"])
    table = table.assign(id=table.index.astype(str), labels=[list("ABCDEFG"[: len(x)]) for x in table["azimuths"]])
    return table.assign(cluster=table["id"], dataset="made up", source="rendered", run="run", status="complete")


@pytest.mark.parametrize(
    ("azimuth", "point"),
    [(0, "north"), (360, "north"), (315, "north"), (44.9, "north"), (45, "east"), (-90, "west"), (135, "south")],
)
def test_compass_points(azimuth, point):
    assert compass_point(azimuth) == point


def test_arrows_by_hand():
    five = [350, 40, 100, 160, 250]
    arrows = m2sv.arms(answers((five, "A", "C"), ([0, 180], "A", "B")).assign(azimuths=[five, None]))
    assert list(arrows["compass"]) == ["north", "north", "east", "south", "west"]
    marked = {name: "".join(arrows["letter"][arrows[name]]) for name in ("right", "picked", "opposite", "last")}
    assert marked == {"right": "A", "picked": "C", "opposite": "D", "last": "E"}


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 359), min_size=2, max_size=7, unique=True), st.integers(0, 359), st.sampled_from([1, -1])
)
def test_what_is_opposite_stays_so_turned_or_mirrored(azimuths, turn, hand):
    moved = [(hand * azimuth + turn) % 360 for azimuth in azimuths]
    before, after = (m2sv.arms(answers((each, "A", "B")))["opposite"] for each in (azimuths, moved))
    assert before.equals(after)


def simulated(north=0.0, first=0.0, n=1500):
    """A chooser with some skill, on items lettered clockwise from north."""
    random, rows = np.random.default_rng(0), []
    for _ in range(n):
        azimuths = np.sort(random.choice(np.arange(0, 360, 30), random.integers(2, 5), replace=False)).tolist()
        right, places = random.integers(len(azimuths)), np.arange(len(azimuths))
        northward = np.array([compass_point(x) == "north" for x in azimuths])
        pick = random.choice(places, p=softmax(1.0 * (places == right) + north * northward + first * (places == 0)))
        rows.append((azimuths, "ABCD"[right], "ABCD"[pick]))
    return m2sv.arms(answers(*rows))


@pytest.mark.slow
def test_a_liking_for_the_first_letter_is_not_taken_for_north_nor_the_reverse():
    lettered, pointed = simulated(first=1.2), simulated(north=1.2)
    northward = lettered[lettered["compass"] == "north"]
    assert northward["picked"].sum() > 1.15 * northward["right"].sum()
    for options, real, apparent in ((lettered, "A", "north"), (pointed, "north", "A")):
        fit = m2sv.biases(options).set_index("term")
        assert fit["low"][real] > 1.5 and fit["low"][apparent] < 1 < fit["high"][apparent]
        assert fit["low"]["correct arrow"] < np.e < fit["high"]["correct arrow"]


@pytest.mark.slow
def test_the_fit_agrees_with_statsmodels():
    options = simulated(north=0.7, n=500)
    design = pd.get_dummies(options[["right", "last", "letter", "compass"]], drop_first=True).astype(float)
    theirs = ConditionalLogit(options["picked"].astype(int), design, groups=options["id"]).fit(disp=False)
    ours = np.log(m2sv.biases(options).set_index("term")[["odds", "low", "high"]])
    assert ours["odds"]["correct arrow"] == pytest.approx(theirs.params["right"], abs=0.01)
    assert ours["odds"]["north"] - ours["odds"]["east"] == pytest.approx(theirs.params["compass_north"], abs=0.02)
    assert (ours["high"] - ours["low"])["correct arrow"] / 3.92 == pytest.approx(theirs.bse["right"], rel=0.05)


def test_repeating_each_answer_within_its_junction_does_not_narrow_the_intervals():
    options = simulated(north=0.7, n=400)
    repeated = pd.concat([options.assign(id=options["id"] + copy) for copy in "abcd"], ignore_index=True)
    once, four_times = (np.log(fit["high"] / fit["low"])[0] for fit in map(m2sv.biases, (options, repeated)))
    assert four_times == pytest.approx(once, rel=0.1)


@pytest.fixture(scope="module")
def gemini(outside_data, tmp_path_factory):
    scores = m2sv.Release(outside_data / "m2sv-release", tmp_path_factory.mktemp("cache")).scores()
    return scores[scores["dataset"] == "train-1k"]


def test_released_accuracy_and_picks_by_heading(gemini):
    options = m2sv.arms(gemini)
    counts = (
        options.assign(hit=options["picked"] & options["right"]).groupby("compass")[["hit", "right", "picked"]].sum()
    )
    in_order = counts.loc[["north", "east", "south", "west"]]
    assert in_order[["hit", "right"]].to_numpy().tolist() == [[153, 251], [111, 260], [83, 234], [127, 255]]
    assert list(counts["picked"][["north", "south"]]) == [372, 150]
    assert m2sv.biases(options).set_index("term")["low"]["north"] > 1.1


def test_released_northward_arms_nearly_all_have_the_first_or_last_letter(gemini):
    northward = m2sv.arms(gemini).query("compass == 'north'")
    assert (((northward["letter"] == "A") | northward["last"]).sum(), len(northward)) == (786, 791)


def test_released_errors_onto_the_opposite_arm(gemini):
    wrong = m2sv.arms(gemini).query("not right")
    errors = wrong.assign(even=wrong.groupby("id")["opposite"].transform("mean")).query("picked")
    assert (errors["opposite"].sum(), len(errors), round(errors["even"].sum())) == (173, 524, 145)
