"""Reading a position and a heading from a reply, and measuring how far off they are."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from mapreason import m2sv
from mapreason.m2sv.tasks.locate_answers import Pose, chance_of, median_errors, with_errors

FORMS = [
    "Final answer: x={x}, y={y}, heading={h}",
    "**Final Answer:** x = {x} m, y = {y} m, heading = {h}°.",
    "Final answer: heading={h}, y={y}, x={x}",
    "Final answer:\n- x: {x}\n- y: {y}\n- Heading: {h} degrees",
    "Final answer: x={x}, heading={h}, y={y}",
    "Final answer: ({x}, {y}), heading {h}°",
    "Final answer: {x}, {y}, {h}",
    "Final answer: (x, y, heading) = ({x}, {y}, {h})",
    r"$\boxed{{x={x},\ y={y},\ \text{{heading}}={h}^\circ}}$",
    r"\boxed{{{x}, {y}, {h}}}",
    r"Final answer: x=\boxed{{{x}}}, y=\boxed{{{y}}}, heading=\boxed{{{h}}}",
    '```json\n{{"x": {x}, "y": {y}, "heading_deg": {h}}}\n```',
    "<answer>x={x}, y={y}, heading={h}</answer>",
    "The camera is at about x ≈ {x}, y ≈ {y}, facing roughly {h}°.",
    "It stands {x} m east and {y} m north, on a bearing of {h}.",
    "| x (m) | y (m) | heading |\n|---|---|---|\n| {x} | {y} | {h} |",
    "Final answer: x={x:.5e}, y={y:.5E}, heading={h}",
    "x (metres east): {x}\ny (metres north): {y}\nheading (degrees): {h}",
]
BEFORE = [
    "",
    "The tower at x=12, y=900 is on the left, and the road runs at 45°.\n\n",
    "<think>Final answer: x=1, y=2, heading=3</think>",
    "One candidate is (10, 20), heading 30. It lacks the trees.\n",
]
AFTER = [
    "",
    "\nMy final answer is approximate.",
    "\nThis final answer rests on the tower at (80, 50).",
    "\n\nI hope that helps!",
    "\nIf the park were on the left, it would be x=5, y=6, heading=7.",
]
METRES = st.integers(0, 2000) | st.integers(0, 20_000).map(lambda tenths: tenths / 10)


@settings(max_examples=300)
@given(METRES, METRES, st.integers(-360, 720), *map(st.sampled_from, (FORMS, BEFORE, AFTER)))
def test_a_pose_is_read_in_any_usual_form_whatever_surrounds_it(x, y, heading, form, before, after):
    assert m2sv.parse_pose(before + form.format(x=x, y=y, h=heading) + after) == (x, y, heading % 360)


@given(*[st.integers(0, 900)] * 2, st.integers(1, 90), st.sampled_from(["-", " - ", " to ", "\u2013"]))
def test_a_sum_is_its_result_and_a_range_its_middle(x, y, step, link):
    reply = f"Final answer: x = {x} + {step} = {x + step}, y = {y}{link}{y + 2 * step}, heading = 5"
    assert m2sv.parse_pose(reply) == (x + step, y + step, 5)


@pytest.mark.parametrize(
    ("reply", "pose"),
    [
        ("Final answer: x=1,250, y=1,900.5, heading=90", (1250, 1900.5, 90)),
        ("Final answer: (1,250, 1,900), heading 90", (1250, 1900, 90)),
        ("Final answer: (120,450,90)", (120, 450, 90)),
        ("Final answer: (5,450)", (5, 450, math.nan)),
        ("Final answer: x=12,5; y=7,25; heading=90,5", (12.5, 7.25, 90.5)),
        ("Final answer: x=−3, y=\uff14\uff10, heading=045", (-3, 40, 45)),
        ("Final answer: x=10, y=20, heading=north-east", (10, 20, 45)),
        ("Final answer: x=10, y=20, facing WSW", (10, 20, 247.5)),
        ("Final answer: x=10, y=20, facing north (350°)", (10, 20, 350)),
        ("Final answer: x=1.2 km, y=0,45 kilometres, heading=S 45° W", (1200, 450, 225)),
        ("Final answer: x=1\\,250, y=1 450, heading=30° west of north", (1250, 1450, 330)),
        ("Final answer: (1 250, 90), facing 10 degrees south of east", (1250, 90, 100)),
        ("Final answer: x=10, y=20, heading N30W", (10, 20, 330)),
        ("Final answer: x=1, y=2, heading=3\nOn reflection my final answer is x=4, y=5", (4, 5, math.nan)),
        ("Final answer: x=1, y=2, heading=3\nThat is wrong. My final answer should be x=4, y=5.", (4, 5, math.nan)),
        ("Final answer for the camera: x=4, y=5 270 degrees", (4, 5, 270)),
        (
            "Final answer:\n| Name | Value | Unit |\n|-|-|-|\n| x | 4 | m |\n| y | 5 | m |\n| heading | 6 | ° |",
            (4, 5, 6),
        ),
        ("x=4, y=5, heading=S 45 degrees W (this is my final answer)", (4, 5, 225)),
        ("One is x=1, y=2, heading=3.\nI cannot give a final answer because nothing fits.", None),
        ("| x | y | heading |\n|-|-|-|\n| 1 | 2 | 3 |\n| 4 | 5 | 6 |\nI choose the second.", None),
        ("| x (km) | y (km) | heading |\n|-|-|-|\n| 0.1 | 0.2 | 3 |", None),
        ("Final answer: x=1.2e7, y=20, heading=3", None),
        ("Final answer: x=10, y=20", (10, 20, math.nan)),
        ("Final answer: x=1, y=2, heading=3. Wait, no: x=4, y=5, heading=6.", (4, 5, 6)),
        ("Final answer: x=1, y=2, heading=3\nFinal answer: x=4, y=5, heading=6", (4, 5, 6)),
        ("x=1, y=2, heading=3\nThat is my final answer.", (1, 2, 3)),
        ("10, 20, 30", (10, 20, 30)),
        ("Final answer: x=100 + (5 * 5), y=62, heading=270", None),
        ("Final answer: x = 100 + 25 = 125, y = 50 + 12 = 62, heading = 270", (125, 62, 270)),
        ("Final answer: x = 150 - 25 = 125 m, y = 124/2 = 62 m, heading = 90° + 180° = 270°", (125, 62, 270)),
        ("x = 5 * 25 = 125\ny = 50 + 24 sin(30°) ≈ 62\nheading = 360 - 90 = 270", (125, 62, 270)),
        ("\\boxed{x = 2.5 \\times 50 = 125, y = 62, heading = 270}", (125, 62, 270)),
        ("Final answer: x: 100 + 20 + 5 = 120 + 5 = 125; y: 62; heading: 270", (125, 62, 270)),
        ("Final answer: x=125 y=62 heading=270", (125, 62, 270)),
        ("Final answer: x = 125 m ≈ 410 ft, y = 62 ± 5, heading = 270 - due west", (125, 62, 270)),
        ("x=120-130, y=60-70, heading=90", (125, 65, 90)),
        ("Final answer: x ≈ 120–130 m, y ≈ 60 to 70 m, heading ≈ 80°-100°", (125, 65, 90)),
        ("Final answer: x is between 120 and 130, y is between 60 m and 70 m, heading 90", (125, 65, 90)),
        ("Final answer: (120-130, 60-70), heading 90", (125, 65, 90)),
        ("Final answer: x=0.12-0.13 km, y=60~70, heading=90", (125, 65, 90)),
        ("Final answer: x=100+25, y=62, heading=270", None),
        ("Final answer: x=125, y=80 - 18, heading=270", None),
        ("Final answer: x=5 * 25, y=62, heading=270", None),
        ("Final answer: x=120 or 300, y=62, heading=270", None),
        ("Final answer: x=125, y=62, heading=90 or 270", None),
        ("Final answer: x=125, y=62, heading=350-10", None),
        ("Final answer: (100+25, 62, 270)", None),
        ("One is x=1, y=2, heading=3. Better is x=100+25, y=62, heading=270", None),
        ("The church is at x=10, y=20.", None),
        ("Perhaps x=1, y=2, heading=3.\nFinal answer: I cannot tell.", None),
        ("Final answer: x=X, y=Y, heading=H", None),
        ("Final answer: x=1e9, y=1234567, heading=3", None),
        ("Final answer: C", None),
        ("<think>Final answer: x=1, y=2, heading=3", None),
        (None, None),
    ],
)
def test_replies_as_models_write_them(reply, pose):
    assert m2sv.parse_pose(reply) == (pose and pytest.approx(pose, nan_ok=True))


PIECES = [
    "x",
    "y",
    "=",
    "1",
    ",",
    ".",
    " ",
    "(",
    ")",
    "-",
    "°",
    "heading",
    "north",
    "Final answer",
    r"\boxed{",
    "}",
    "\n",
]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(PIECES) | st.sampled_from("9eE:[]{$*_m٣²½\x00"), max_size=40),
    st.sampled_from([1, 1, 1, 200]),
)
def test_any_text_gives_a_finite_pose_or_none(pieces, repeats):
    if pose := m2sv.parse_pose("".join(pieces) * repeats):
        assert math.isfinite(pose.x + pose.y) and not (pose.heading < 0 or pose.heading >= 360)


def test_no_answer_is_infinitely_wrong_and_a_failed_request_is_neither():
    right = "Final answer: x=13, y=24, heading=350"
    replies = pd.DataFrame({"raw": [right, right, right, "Final answer: x=10, y=20", "No idea."]})
    status = ["complete", "truncated", "error", "complete", "complete"]
    scores = with_errors(replies.assign(status=status, x=10, y=20, heading=5))
    np.testing.assert_array_equal(scores["error_m"], [5, np.inf, np.nan, 0, np.inf])
    np.testing.assert_array_equal(scores["error_deg"], [15, np.inf, np.nan, np.inf, np.inf])


def test_chance_on_one_straight_road():
    road, truth = np.array([(x + 0.5, 50, 90) for x in range(100)]), Pose(50, 50, 275)
    limits = [(10, math.inf), (math.inf, 10), (10, 10), (10, 3)]
    assert [chance_of(road, truth, *each) for each in limits] == [0.2, 0.5, 0.1, 0]


def median(errors, clusters, **more):
    scores = pd.DataFrame({"error": errors, "cluster": clusters, "id": range(len(errors)), "run": "a"} | more)
    return median_errors(scores, "error", ["run"]).iloc[0]


@settings(max_examples=6)
@given(st.integers(20, 90), st.integers(0, 99))
def test_the_median_has_the_order_statistics_of_the_sign_test(n, seed):
    found = median(np.random.default_rng(seed).permutation(n) + 1.0, range(n))
    lowest = binom.ppf(0.025, n, 0.5)
    assert found["median"] == (n + 1) / 2
    assert (found["low"], found["high"]) == pytest.approx((lowest, n + 1 - lowest), abs=1)


def test_the_median_of_four_is_between_the_middle_two_and_failed_requests_widen_its_interval():
    found = median([5, 10, 300, 400], range(4))
    assert found["median"] == 155 and math.isnan(found["low"]) and math.isnan(found["high"])
    found = median([*range(1, 28), *[np.nan] * 33], range(60))
    assert found[["n", "median", "low", "high"]].tolist() == [27, 14, 0, np.inf]


def test_copies_of_a_cluster_or_an_item_do_not_narrow_the_median():
    errors, twelve = np.repeat(np.arange(1.0, 13), 5), np.repeat(range(12), 5)
    alone, copied = median(errors[::5], range(12)), median(errors, twelve)
    sampled = median(errors, twelve, id=twelve, sample=[*range(5)] * 12)
    assert copied["low"] <= alone["low"] < median(errors, range(60))["low"] and copied["high"] >= alone["high"]
    assert sampled.equals(alone)
    assert median([1, 2, np.inf, np.inf, np.inf, np.nan], range(6))[["n", "median"]].tolist() == [5, np.inf]
