"""The cross-view matcher: where it samples, what it may learn from, and that it learns from the pair alone."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import toy_town
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Proj

from mapreason import InputError, evaluate, evaluation, m2sv, stats
from mapreason._io.files import fingerprint
from mapreason.evaluation import keyed
from mapreason.m2sv import Matching, Probing
from mapreason.m2sv.matcher import road_poses
from mapreason.m2sv.shortcuts import DETAILS, load_small, view_points, wedge_points

STEPS = 60


@pytest.mark.slow
@given(st.floats(0, 360), st.floats(30, 140))
def test_a_column_of_the_wedge_and_of_the_view_have_one_bearing(azimuth, fov):
    east, south = np.moveaxis(wedge_points([azimuth], fov)[0], -1, 0)
    on_map = (np.degrees(np.arctan2(east, -south)) - azimuth + 180) % 360 - 180
    in_view = np.degrees(np.arctan(view_points(fov)[..., 0] * np.tan(np.radians(fov / 2))))
    assert on_map == pytest.approx(in_view, abs=0.01)
    assert (np.diff(on_map, axis=1) > 0).all() and np.hypot(east, south).max() < 1


@pytest.mark.slow
def test_extra_poses_are_on_roads_and_their_maps_overlap_no_held_out_map(repository):
    import shapely

    from mapreason import osm

    extracts = {"Helsinki": repository / "data/Helsinki.osm.pbf"}
    blueprint = m2sv.sample(extracts)[0]
    poses = road_poses(blueprint, extracts, 100_000, 160, seed=0)
    project = Proj(proj="tmerc", lat_0=blueprint["lat"][0], lon_0=blueprint["lng"][0], ellps="WGS84")
    held_out = blueprint[blueprint["split"] != "train"]
    ours, theirs = (np.column_stack(project(each["lng"], each["lat"])) for each in (poses, held_out))
    assert len(poses) > 1000 and 160 < np.abs(ours[:, None] - theirs).max(axis=2).min() < 170
    roads = osm.read_roads(extracts["Helsinki"]).to_crs(project.crs).union_all()
    assert shapely.distance(shapely.points(ours[::20]), roads).max() < 0.1
    offsets = np.linalg.norm(np.column_stack(project(poses["sv_lng"], poses["sv_lat"])) - ours, axis=1)
    assert 4.9 < offsets.max() <= 5.001


@pytest.mark.slow
def test_rendered_data_gets_extra_views_once(repository, tmp_path):
    extracts, rendering = {"test": repository / "data/test.osm.pbf"}, m2sv.Rendering(size=64, workers=1)
    m2sv.write_blueprint(m2sv.sample(extracts)[0].groupby("split").head(2), tmp_path / "blueprint.jsonl")
    m2sv.build_dataset(tmp_path / "blueprint.jsonl", m2sv.RenderedImagery(extracts, rendering), tmp_path / "dataset")
    first, again = (m2sv.matcher_items(tmp_path, extracts, Matching(extra_views=6), rendering) for _ in range(2))
    assert list(first["extra"]) == [False] * 2 + [True] * 6 and set(first["split"]) == {"train"}
    assert list(first["image_sv"]) == list(again["image_sv"])
    assert len(m2sv.matcher_items(tmp_path, extracts, Matching(extra_views=0), rendering)) == 2
    with pytest.raises(InputError, match="no extract for the place 'test'"):
        m2sv.matcher_items(tmp_path, {}, Matching(), rendering)


def test_given_facts_are_in_a_request_s_key_and_leave_other_keys_as_they_were():
    requests = pd.DataFrame({"id": ["1"], "prompt": "Which?", "images": [[]], "options": [["A", "B"]]})
    keys = [next(iter(keyed(requests.assign(given=[facts])))) for facts in ({}, {"A": 1}, {"A": 2})]
    assert keys[0] == next(iter(keyed(requests))) == fingerprint("1", "Which?", [], ["A", "B"], "")
    assert len(set(keys)) == 3


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A matcher trained on a data set that is marked as photographs."""
    folder = tmp_path_factory.mktemp("town")
    items = toy_town.build_town(folder, test=120, train=150)
    training = m2sv.matcher_items(folder, {}, Matching(), m2sv.Rendering())
    return m2sv.Matcher.train(training, folder, STEPS), training, items, folder


@pytest.mark.slow
def test_on_photographs_it_learns_from_the_train_split_alone_and_falls_to_chance_on_shuffled_pairs(trained):
    matcher, training, items, folder = trained
    assert len(training) == 150 and set(training["split"]) == {"train"} and not training["extra"].any()
    scores = m2sv.evaluate(matcher, items, folder)
    row = evaluation.leaderboard(scores).iloc[0]
    assert row["accuracy"] > 0.85 and (row["source"], row["prompt"], row["n"]) == ("photographs", "none", 120)
    shuffled = m2sv.evaluate(matcher, items.assign(image_sv=np.roll(items["image_sv"], 1)), folder)
    _, low, high = stats.accuracy(shuffled["correct"])
    assert low < row["chance"] < high


@pytest.mark.slow
def test_it_is_asked_again_when_only_the_directions_change_and_never_sees_the_answer(trained):
    matcher, _, items, folder = trained
    plain = m2sv.evaluate(matcher, items, folder)
    assert m2sv.evaluate(matcher, items.assign(answer="A", answer_heading=0), folder)["reused"].all()
    misled = m2sv.evaluate(matcher, items.assign(azimuths=[x[1:] + x[:1] for x in items["azimuths"]]), folder)
    assert not misled["reused"].any() and (misled["pred"] != plain["pred"]).mean() > 0.95


@pytest.mark.slow
def test_it_answers_the_probes_that_turn_its_maps(trained):
    matcher, _, items, folder = trained
    task = m2sv.Probes(items, folder, Probing(items=30, only=["turn_90", "north_up", "heading_up"])).task()
    plain, copies = m2sv.evaluate(matcher, items, folder).set_index("id"), evaluate(matcher, task, folder)
    assert (copies["choice"] == copies["item"].map(plain["pred"])).groupby(copies["probe"]).mean().min() > 0.85


def test_the_samples_that_are_shown_are_those_that_the_networks_get(trained):
    from mapreason.m2sv.matcher_network import _band, _sample

    item = trained[2].iloc[0]
    band, wedges = trained[0].samples(item["image_map"], item["image_sv"], item["azimuths"])
    wedge = _sample(np.stack([load_small(item["image_map"])]), wedge_points(item["azimuths"][:1], 120))[0]
    for shown, given_to_it in ((band, _band(load_small(item["image_sv"]), 120)), (wedges[0], wedge)):
        assert np.abs(np.asarray(shown) - (given_to_it.permute(1, 2, 0).numpy() + 1) * 127.5).max() < 1


@pytest.mark.slow
def test_a_fine_matcher_has_weights_of_its_own_and_is_asked_as_it_was_trained(trained, tmp_path):
    coarse, training, items, _ = trained
    fine, same_steps = (m2sv.Matcher.train(training[:48], tmp_path, 1, detail=x) for x in ("fine", "coarse"))
    assert fine.weights != same_steps.weights
    assert [(x.training()["detail"], x.describe()["image_size"]) for x in (coarse, fine)] == [
        *(("coarse", "128 px"), ("fine", "192 px"))
    ]
    assert fine.open()._detail == DETAILS["fine"] and len(m2sv.evaluate(fine, items[:2], tmp_path)) == 2
    assert (view_points(120, DETAILS["fine"])[:, 0, 1] > 0).sum() == 16


@pytest.mark.slow
def test_weights_are_reused_without_torch_and_never_overwritten(trained):
    matcher, training, items, folder = trained
    m2sv.evaluate(matcher, items, folder)
    stored = matcher.weights.read_bytes()
    changes = [(training, 2, 120, 0), (training, 2, 120, 1), (training, 2, 90, 0), (training[1:], 2, 120, 0)]
    others = [m2sv.Matcher.train(rows, folder, *rest).weights for rows, *rest in changes]
    assert len({matcher.weights, *others}) == 5 and m2sv.Matcher.latest(folder).weights == others[-1]
    script = f"""
import pathlib, sys
from mapreason import m2sv, params
folder = pathlib.Path({str(folder)!r})
matcher = m2sv.Matcher.train(m2sv.matcher_items(folder, {{}}, params.Run().matcher, m2sv.Rendering()), folder, {STEPS})
assert m2sv.evaluate(matcher, m2sv.built_items(folder, 0), folder).reused.all() and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ)
    assert m2sv.Matcher.latest(folder) == matcher and matcher.weights.read_bytes() == stored


@pytest.mark.slow
def test_the_same_seed_gives_the_same_weights_and_a_new_benchmark_forgets_them(trained, tmp_path):
    first, second = (m2sv.Matcher.train(trained[1], tmp_path / name, 3) for name in "ab")
    assert first.identity() == second.identity()
    (tmp_path / "a" / "blueprint.jsonl").write_text("another benchmark")
    assert m2sv.Matcher.latest(tmp_path / "a") is None and m2sv.Matcher.latest(tmp_path / "b") == second


@pytest.mark.parametrize("content", [b"", b"not weights", b"PK\x03\x04 cut short"])
def test_a_damaged_file_of_weights_is_named(tmp_path, content):
    (tmp_path / "weights.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"weights\.npz: not a matcher's weights"):
        m2sv.Matcher(weights=tmp_path / "weights.npz").open()
