"""The probes: their geometry, and whether they find a planted fault and no other."""

import json

import numpy as np
import pandas as pd
import pytest
import toy_town
from fake_servers import completion, failure, serving
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests
from toy_town import Scripted, drawn_azimuth, mismatch, pixels

from mapreason import InputError, evaluation, m2sv, params, stats
from mapreason.m2sv import Probing
from mapreason.m2sv.geometry import angle_between
from mapreason.m2sv.tasks.probe_kinds import CUE_CHANGES, PROBES
from mapreason.m2sv.tasks.probes import _traced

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


def found(results):
    findings = m2sv.probe_findings(results)
    return set(findings["finding"][multipletests(findings["p"], method="holm")[0]])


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
def test_a_planted_fault_is_found_and_no_other(town, fault, expected):
    assert found(m2sv.Probes(*town).ask(Scripted(fault=fault))) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [("none", {"correct arrow"}), ("always A", {"A"}), ("always north", {"north"}), ("left-right swapped", set())],
)
def test_the_joint_fit_finds_the_planted_bias_and_no_other(town, fault, expected):
    fit = m2sv.biases(m2sv.arms(m2sv.evaluate(Scripted(fault=fault), *town)))
    assert set(fit["term"][multipletests(fit["p"], method="holm")[0] & (fit["odds"] > 1)]) == expected


def test_a_sound_model_is_always_right_unless_its_evidence_is_taken_away(town):
    results = m2sv.Probes(*town).ask(Scripted()).set_index("probe")
    kept = results.loc[["plain", *SAME_QUESTION, "north_up", "heading_up", "vote"]]
    assert len(kept) == 9 * 60 and kept["correct"].all() and kept["same_choice"].all()
    for control in ("map_only", "view_only", "other_view"):
        _, low, high = stats.accuracy(results["correct"][control])
        assert low < results["chance"].mean() < high


@pytest.mark.slow
def test_consistency_follows_the_road_and_not_the_letter(town):
    same = m2sv.Probes(*town).ask(Scripted(fault="always A")).groupby("probe")["same_choice"].mean()
    assert same["letters"] == 0 and (same[SAME_QUESTION[1:]] == 1).all()
    assert not m2sv.Probes(*town).ask(Scripted(fault="silent"))["same_choice"].any()


@pytest.mark.parametrize(
    ("picks", "winner"), [("ABBC", "B"), ("ABBA", "A"), ("CBAA", "A"), ("-BC-", "B"), ("----", None), ("AAA!", "!")]
)
def test_the_vote_takes_the_commonest_road_and_then_the_least_turned(picks, winner):
    results = pd.DataFrame({"probe": ["plain", "turn_90", "turn_180", "turn_270"], "id": "1", "answer": "A"})
    results = results.assign(run="r", sample=np.nan, labels=[list("ABC")] * 4)
    results["pred"] = pd.array([x if x.isalpha() else None for x in picks], dtype="str")
    results["status"] = ["error" if x == "!" else "complete" for x in picks]
    vote = _traced(results).iloc[-1]
    if winner == "!":
        assert vote["status"] == "error" and pd.isna(vote["correct"])
    else:
        assert (vote["choice"] if pd.notna(vote["choice"]) else None, vote["correct"]) == (winner, winner == "A")


def test_a_borrowed_view_is_never_from_the_same_junction_and_does_not_depend_on_the_limit(town):
    items = town[0].assign(cluster=np.arange(60) // 30)
    battery = m2sv.Probes(items, town[1], Probing(only="other_view"))
    copies = battery.variants(60)
    assert (copies["image_sv"].map(items.set_index("image_sv")["cluster"]) != items["cluster"]).all()
    assert list(battery.variants(5)["image_sv"]) == list(copies["image_sv"][:5])


def test_probes_take_a_solver_repeats_and_shards(town, tmp_path):
    battery = m2sv.Probes(town[0], tmp_path, Probing(items=4, only=["letters", *SAME_QUESTION[1:4]]))
    voted = battery.ask(Scripted(solver={"name": "vote", "samples": 2}))
    assert len(voted) == 4 * 6 and voted["same_choice"].all()
    twice = battery.ask(Scripted(samples=2))
    assert len(twice) == 2 * 4 * 6 and twice["same_choice"].all() and twice["correct"].all()
    shards = [evaluation.evaluate_task(Scripted(), battery.task(), tmp_path, shard) for shard in ("1/2", "2/2")]
    assert sorted(pd.concat(shards)["id"]) == sorted(battery.task().items["id"])
    with pytest.raises(InputError, match="undoes a probe"):
        battery.ask(Scripted(solver="heading_up"))


def upside_down(items, context):
    return items.assign(image_sv=[context.draw(lambda image: image.rotate(180), x) for x in items["image_sv"]])


def test_a_function_is_a_probe(town, tmp_path):
    settings = Probing(only="upside_down", own={"function": upside_down, "expectation": "left and right"})
    battery = m2sv.Probes(town[0][:5], tmp_path, settings)
    assert battery.expectations == {"upside_down": "left and right"}
    right = battery.ask(Scripted()).groupby("probe")["correct"].mean()
    assert right["plain"] == 1 and right["upside_down"] < 1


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
        m2sv.Probes(town[0][:2], tmp_path, Probing(only="<lambda>", own=probe)).ask(Scripted())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_burnt_in_arrows_skip_just_the_probes_that_need_the_base_map(town):
    battery = m2sv.Probes(town[0].drop(columns="image_base"), town[1])
    assert battery.names == ["map_only", "view_only", "other_view", "view_mirrored"]
    assert all("burnt in" in reason for reason in battery.skipped.values())
    assert found(battery.ask(Scripted(fault="left-right swapped"))) == {"swaps left and right"}


@pytest.mark.slow
def test_a_served_model_pays_once_for_each_question_and_no_probe_is_scored(town, tmp_path):
    with serving(lambda _: completion(r"\boxed{A}")) as server:
        model = evaluation.OpenAIModel(model="m", base_url=server.url, limit=2)
        m2sv.save_scores(m2sv.evaluate(model, town[0], tmp_path), tmp_path, "zero_shot")
        before = m2sv.read_scores(tmp_path)
        first = m2sv.Probes(town[0], tmp_path).ask(model)
        images = {path: path.stat().st_mtime_ns for path in tmp_path.glob("probes/images/*")}
        again = m2sv.Probes(town[0], tmp_path).ask(model)
    assert len(server.seen) == 2 * (1 + len(PROBES) - len(CUE_CHANGES))
    assert again["reused"].all() and again["pred"].equals(first["pred"])
    assert images == {path: path.stat().st_mtime_ns for path in tmp_path.glob("probes/images/*")}
    assert m2sv.read_scores(tmp_path).equals(before)
    sent = [len(each.body["messages"][-1]["content"]) - 1 for each in server.seen if "points up" in each.prompt]
    assert sorted(sent) == sorted(town[0]["n_options"][:2] + 1)
    assert not any(name in json.dumps(each.body) for each in server.seen for name in ("turn_90", "view_mirrored"))


@pytest.mark.slow
def test_a_failed_request_gives_no_finding(town, tmp_path):
    def respond(request):
        return failure(500, "down") if "points up" in request.prompt else completion("A")

    with serving(respond) as server:
        model = evaluation.OpenAIModel(model="m", base_url=server.url, limit=3, attempts=1)
        results = m2sv.Probes(town[0], tmp_path).ask(model)
    failed = results[results["probe"] == "heading_up"]
    assert failed["correct"].isna().all() and failed["same_choice"].isna().all()
    finding = m2sv.probe_findings(results).set_index("finding").loc["gains from heading-up maps"]
    assert finding["n"] == 0 and not finding["p"] < 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"probes": {"models": "Alway A"}}, "no run in `models` is called 'Alway A'; there are Random, Always A"),
        ({"probes": {"only": ["turn_45"]}}, "probes.*only: unknown key 'turn_45'"),
        ({"failures": {"taggers": [{"backend": "random"}]}}, "a tagger must write its reply"),
        ({"failures": {"taggers": [{"backend": "openai"}]}}, "failures.taggers.0.model: Field required"),
        ({"failures": {"taggers": [{"backend": "openai", "model": "m"}] * 2}}, "two taggers are called 'm'"),
    ],
)
def test_bad_settings_are_refused_by_name(given, message):
    with pytest.raises(InputError, match=message):
        params.load("unsaved", **given)
