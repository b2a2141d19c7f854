"""The probes: their geometry, and whether a planted fault shows under its own probe and no other."""

import json

import numpy as np
import pandas as pd
import pytest
import toy_town
from fake_servers import completion, serving
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests
from toy_town import Scripted, drawn_azimuth, mismatch, pixels

from mapreason import InputError, evaluate, evaluation, m2sv, params, stats
from mapreason.m2sv import Probing
from mapreason.m2sv.geometry import angle_between
from mapreason.m2sv.tasks.probe_kinds import CUE_CHANGES, PROBES

SAME_QUESTION = ["letters", "turn_90", "turn_180", "turn_270", "both_mirrored"]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    return toy_town.build_town(folder), folder


@st.composite
def junctions(draw):
    gaps = draw(st.lists(st.floats(55, 75), min_size=1, max_size=4))
    azimuths = ((draw(st.floats(0, 360)) + np.cumsum([0, *gaps])) % 360).tolist()
    labels = draw(st.permutations("ABCDE"[: len(azimuths)]))
    return toy_town.junction(1, azimuths, labels, draw(st.sampled_from(labels)))


@pytest.mark.slow
@settings(max_examples=10)
@given(junctions(), st.integers(0, 9))
def test_in_every_variant_each_arrow_is_drawn_on_its_own_road(tmp_path_factory, row, seed):
    folder = tmp_path_factory.mktemp("junction")
    copies = m2sv.Probes(toy_town.build(folder, [row]), folder, seed=seed).variants(1)
    arm = row["labels"].index(row["answer"])
    assert set(copies["probe"]) == set(PROBES) - {"other_view", *CUE_CHANGES}
    for copy in copies.itertuples():
        *maps, view = copy.images
        assert copy.labels[arm] == copy.answer
        for number, (letter, azimuth) in enumerate(zip(copy.labels, copy.azimuths, strict=True)):
            image = maps[ord(letter) - ord("A") if len(maps) > 1 else 0]
            assert angle_between(drawn_azimuth(image, letter), azimuth) < 5
            sides = toy_town.patches("1", number)[:: -1 if copy.probe == "both_mirrored" else 1]
            assert (mismatch(image, azimuth, sides) < 30) == (copy.probe != "view_only")
        left, right = toy_town.patches("1", arm)
        expected = right if copy.probe.endswith("mirrored") else (128,) * 3 if copy.probe == "map_only" else left
        assert np.abs(pixels(view)[80, 40] - expected).max() < 6

    by_probe = copies.set_index("probe")
    assert all(new != old for new, old in zip(by_probe["labels"]["letters"], row["labels"], strict=True))
    assert by_probe["azimuths"]["turn_90"] == pytest.approx([(x + 90) % 360 for x in row["azimuths"]])
    assert set(by_probe["azimuths"]["heading_up"]) == {0}
    assert by_probe["azimuths"]["north_up"] == row["azimuths"]


def probed(model, items, folder, **settings):
    """The scores of each copy, with whether the same item was right when plain, and whether it got the same road."""
    plain = m2sv.evaluate(model, items, folder).set_index("id")
    scores = evaluate(model, m2sv.Probes(items, folder, Probing(**settings)).task(), folder)
    before = plain.loc[scores["item"]].set_axis(scores.index)
    return scores.assign(plain=before["correct"], same_road=scores["choice"] == before["pred"]).set_index("probe")


def signs(scores):
    """What notebook 11 tells its reader to look for."""
    right, plain, kept = scores["correct"], scores["plain"]["other_view"], scores["same_road"].groupby("probe").mean()
    contrasts = {
        "uses the view": (plain, right["other_view"]),
        "reads left and right": (plain, right["view_mirrored"]),
        "swaps left and right": (right["view_mirrored"], plain),
        "gains from heading-up maps": (right["heading_up"], right["north_up"]),
    }
    tests = stats.holm(pd.DataFrame([stats.comparison(*pair) for pair in contrasts.values()], list(contrasts)))
    shown = dict((tests["lead"] > 0) & (tests["p_holm"] < 0.05)) | {
        "follows the letter": kept["letters"] < 0.1 and kept["turn_180"] > 0.9,
        "follows a direction on the page": kept["turn_180"] < 0.1 and kept["letters"] > 0.9,
    }
    return {sign for sign in shown if shown[sign]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("none", {"uses the view", "reads left and right"}),
        ("always A", {"follows the letter"}),
        ("always north", {"follows a direction on the page"}),
        ("left-right swapped", {"swaps left and right"}),
        ("cannot rotate", {"gains from heading-up maps"}),
        ("silent", set()),
    ],
)
def test_a_planted_fault_shows_and_no_other(town, fault, expected):
    only = ["other_view", "view_mirrored", "north_up", "heading_up", "letters", "turn_180"]
    assert signs(probed(Scripted(fault=fault), *town, only=only)) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [("none", {"correct arrow"}), ("always A", {"A"}), ("always north", {"north"}), ("left-right swapped", set())],
)
def test_the_joint_fit_finds_the_planted_bias_and_no_other(town, fault, expected):
    fit = m2sv.biases(m2sv.arms(m2sv.evaluate(Scripted(fault=fault), *town)))
    assert set(fit["term"][multipletests(fit["p"], method="holm")[0] & (fit["odds"] > 1)]) == expected


def test_a_sound_model_is_always_right_unless_its_evidence_is_taken_away(town):
    results = probed(Scripted(), *town)
    kept = results.loc[[*SAME_QUESTION, "north_up", "heading_up"]]
    assert len(kept) == 7 * 60 and kept["correct"].all() and kept["same_road"].all()
    for control in ("map_only", "view_only", "other_view"):
        _, low, high = stats.accuracy(results["correct"][control])
        assert low < results["chance"].mean() < high


def test_a_borrowed_view_is_never_from_the_same_junction_and_does_not_depend_on_the_limit(town):
    items = town[0].assign(cluster=np.arange(60) // 30)
    battery = m2sv.Probes(items, town[1], Probing(only="other_view"))
    copies = battery.variants(60)
    assert (copies["image_sv"].map(items.set_index("image_sv")["cluster"]) != items["cluster"]).all()
    assert list(battery.variants(5)["image_sv"]) == list(copies["image_sv"][:5])


def test_probes_take_a_solver_repeats_and_shards(town, tmp_path):
    battery = m2sv.Probes(town[0], tmp_path, Probing(items=4, only=["letters", *SAME_QUESTION[1:4]]))
    voted = evaluate(Scripted(solver={"name": "vote", "samples": 2}), battery.task(), tmp_path)
    twice = evaluate(Scripted(samples=2), battery.task(), tmp_path)
    assert (len(voted), len(twice)) == (4 * 4, 2 * 4 * 4) and voted["correct"].all()
    assert twice["choice"].equals(twice["item"].map(town[0].set_index("id")["answer"]))
    shards = [evaluation.evaluate_task(Scripted(), battery.task(), tmp_path, shard) for shard in ("1/2", "2/2")]
    assert sorted(pd.concat(shards)["id"]) == sorted(battery.task().items["id"])
    with pytest.raises(InputError, match="undoes a probe"):
        evaluate(Scripted(solver="heading_up"), battery.task(), tmp_path)


def upside_down(items, context):
    return items.assign(image_sv=[context.draw(lambda image: image.rotate(180), x) for x in items["image_sv"]])


def test_a_function_is_a_probe_and_runs_whichever_of_ours_are_chosen(town, tmp_path):
    settings = Probing(only="letters", own={"function": upside_down, "expectation": "left and right"})
    battery = m2sv.Probes(town[0][:5], tmp_path, settings)
    assert battery.expectations == {"letters": "no change", "upside_down": "left and right"}
    right = evaluate(Scripted(), battery.task(), tmp_path).groupby("probe")["correct"].mean()
    assert right["letters"] == 1 and right["upside_down"] < 1


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (lambda items, _: None, "must return its items"),
        (lambda items, _: items[::-1], "must keep its items' ids"),
        (lambda items, _: items.assign(answer="Z"), "none of its options"),
        (lambda items, _: items["colour"], "failed: KeyError"),
    ],
)
def test_a_faulty_probe_is_refused_before_anything_is_asked(town, tmp_path, probe, message):
    with pytest.raises(InputError, match=message):
        m2sv.Probes(town[0][:2], tmp_path, Probing(only="<lambda>", own=probe)).task()
    assert not list(tmp_path.iterdir())


def test_burnt_in_arrows_skip_just_the_probes_that_need_the_base_map(town):
    battery = m2sv.Probes(town[0].drop(columns="image_base"), town[1])
    assert battery.names == ["map_only", "view_only", "other_view", "view_mirrored"]
    assert all("burnt in" in reason for reason in battery.skipped.values())
    scores = evaluate(Scripted(fault="left-right swapped"), battery.task(5), town[1])
    assert scores["correct"][scores["probe"] == "view_mirrored"].all()


@pytest.mark.slow
def test_a_served_model_pays_once_for_each_question_and_no_probe_is_scored(town, tmp_path):
    with serving(lambda _: completion(r"\boxed{A}")) as server:
        model = evaluation.OpenAIModel(model="m", base_url=server.url, limit=2)
        m2sv.save_scores(m2sv.evaluate(model, town[0], tmp_path), tmp_path, "zero_shot")
        before = m2sv.read_scores(tmp_path)
        first = evaluate(model, m2sv.Probes(town[0], tmp_path).task(3), tmp_path)
        images = {path: path.stat().st_mtime_ns for path in tmp_path.glob("probes/images/*")}
        again = evaluate(model, m2sv.Probes(town[0], tmp_path).task(3), tmp_path)
    assert len(server.seen) == 2 * (1 + len(PROBES) - len(CUE_CHANGES))
    assert again["reused"].all() and again["pred"].equals(first["pred"])
    assert images == {path: path.stat().st_mtime_ns for path in tmp_path.glob("probes/images/*")}
    assert m2sv.read_scores(tmp_path).equals(before)
    sent = [len(each.body["messages"][-1]["content"]) - 1 for each in server.seen if "points up" in each.prompt]
    assert sorted(sent) == sorted(town[0]["n_options"][:2] + 1)
    assert not any(name in json.dumps(each.body) for each in server.seen for name in ("turn_90", "view_mirrored"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"probes": {"models": "Alway A"}}, "no run in `models` is called 'Alway A'; there are Random, Always A"),
        ({"probes": {"photographs": "Alway A"}}, "probes.photographs: no run in `models` is called 'Alway A'"),
        ({"probes": {"only": ["turn_45"]}}, "probes.*only: unknown key 'turn_45'"),
        ({"failures": {"taggers": [{"backend": "random"}]}}, "a tagger must write its reply"),
        ({"failures": {"taggers": [{"backend": "openai"}]}}, "failures.taggers.0.model: Field required"),
        ({"failures": {"taggers": [{"backend": "openai", "model": "m"}] * 2}}, "two taggers are called 'm'"),
    ],
)
def test_bad_settings_are_refused_by_name(given, message):
    with pytest.raises(InputError, match=message):
        params.load("unsaved", **given)
