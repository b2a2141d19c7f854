"""What a model goes by: shortcut baselines, items drawn again, and views with nothing in them."""

import itertools

import numpy as np
import pandas as pd
import pytest
import toy_town
from drawn_places import Place
from osm_files import towards
from PIL import Image

from mapreason import InputError, evaluation, m2sv, stats
from mapreason._io.files import fingerprint
from mapreason.m2sv import Matching, Probing
from mapreason.osm import Fetching

pytestmark = pytest.mark.slow
RENDERING = m2sv.Rendering(size=160, workers=1, cues={"wall_colours": "unrelated"})
ALL_TEST = {"train_share": 0, "validation_share": 0, "test_share": 1, "items_per_junction": "every_arm"}


def build(folder, town, rendering=RENDERING, **sampling):
    extracts = {"town": town.save(folder / "town.osm", boxes=[(-900, -900, 2000, 2000)])}
    m2sv.write_blueprint(
        m2sv.sample(extracts, m2sv.Sampling(**ALL_TEST | sampling, min_building_share=0))[0], folder / "blueprint.jsonl"
    )
    imagery = m2sv.RenderedImagery(extracts, rendering)
    m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    return m2sv.built_items(folder, 0), imagery, folder


def blocks(columns, rows, built_columns):
    """Crossroads that are all alike, with a building on each corner of those in the first `built_columns`."""
    town = Place().grid(columns, rows, block=200, overhang=150)
    for east, north in np.ndindex(built_columns, rows):
        for x, y in ((8, 8), (-48, 8), (8, -48), (-48, -48)):
            town.box(200 * east + x, 200 * north + y, 200 * east + x + 40, 200 * north + y + 40, building="hangar")
    return town


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    return build(tmp_path_factory.mktemp("city"), blocks(6, 5, 6))


def accuracy(model, items, folder):
    scores = m2sv.evaluate(model, items, folder)
    return stats.accuracy(scores["correct"], scores["cluster"])


def test_where_only_colours_differ_the_histogram_solves_matched_walls_and_not_unrelated_ones(city):
    items, imagery, folder = city
    (colour, road), matched = m2sv.shortcut_baselines(RENDERING), m2sv.redraw(*city, wall_colours="matched")
    assert accuracy(colour, matched, folder).value > 0.75
    for rule, asked in ((colour, items), (road, matched)):
        assert accuracy(rule, asked, folder).value == pytest.approx(0.25, abs=0.12)  # Three standard errors.
    assert list(matched["image_map"]) == list(items["image_map"]) and not {*matched["image_sv"]} & {*items["image_sv"]}
    assert m2sv.redraw(items, imagery, folder, wall_colours="unrelated").equals(items)


def test_the_road_rule_tells_bare_roads_by_their_bends_whatever_their_colours(tmp_path):
    town = Place()
    for east, (arm, bend) in itertools.product(range(0, 1500, 300), enumerate((0, 50, -50))):
        azimuth = east / 7 + 120 * arm
        corner = np.add((east, 0), towards(azimuth, 14))
        town.road((east, 0), tuple(corner), tuple(corner + towards(azimuth + bend)))
    items, _, _ = build(tmp_path, town, RENDERING.model_copy(update={"size": 320}), max_camera_offset_m=3)
    for path in items["image_sv"]:
        Image.merge("RGB", Image.open(path).split()[::-1]).save(path)
    assert accuracy(m2sv.shortcut_baselines()[1], items, tmp_path).value > 0.8


def test_the_baselines_answer_photographs_with_no_prompt(tmp_path):
    items = toy_town.build_town(tmp_path, test=6)
    scores = m2sv.combine(m2sv.evaluate(rule, items, tmp_path) for rule in m2sv.shortcut_baselines())
    rows = evaluation.leaderboard(scores).sort_values("run")[["run", "source", "prompt", "n", "unparsed"]]
    assert rows.to_numpy().tolist() == [[x, "photographs", "none", 6, 0] for x in ("Colour histogram", "Road shape")]


def test_each_cue_is_changed_on_the_same_items_and_drawn_once(city):
    items, imagery, folder = city
    battery = m2sv.Probes(items, folder, Probing(items=2), imagery=imagery)
    cues = [name for name, kind in battery.expectations.items() if kind == "cue"]
    assert not battery.skipped and cues == [
        *("matched_walls", "no_buildings", "no_trees", "no_markings", "no_land_cover", "roads_only"),
        *("with_parked_cars", "with_shadows", "with_changes"),
    ]
    settings = Probing(items=24, only=["matched_walls", "no_trees", "unrelated_walls"])
    battery, rule = m2sv.Probes(items, folder, settings, imagery=imagery), m2sv.shortcut_baselines()[0]
    assert battery.skipped == {"unrelated_walls": "it would change nothing"}
    plain = m2sv.evaluate(rule, items[:24], folder)
    results = evaluation.evaluate_task(rule, battery.task(), folder).set_index("probe")
    assert list(results["choice"]["no_trees"]) == list(plain["pred"])  # The town has none.
    assert results["correct"]["matched_walls"].mean() > plain["correct"].mean() + 0.3
    assert list(results["answer"]["matched_walls"]) == list(items["answer"][:24])
    images = {path: path.stat().st_mtime_ns for path in folder.glob("probes/images/*")}
    assert evaluation.evaluate_task(rule, battery.task(), folder)["reused"].all()
    assert images == {path: path.stat().st_mtime_ns for path in folder.glob("probes/images/*")}


def test_a_map_is_the_same_file_whether_or_not_its_base_was_stored_first(city):
    items, imagery, folder = city
    stored = (path := items["image_map"][0]).read_bytes()
    path.unlink()
    assert m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset").attrs["drawn"] == 1
    assert path.read_bytes() == stored


def test_only_items_that_this_imagery_drew_are_drawn_again(city):
    items, imagery, folder = city
    with pytest.raises(InputError, match="other `rendering` settings"):
        m2sv.redraw(items, imagery.with_settings(m2sv.Rendering(size=160, fov=90)), folder, trees=False)
    battery = m2sv.Probes(items.assign(map_source="france"), folder, Probing(only="no_trees"), imagery=imagery)
    assert not battery.names and "holds photographs" in battery.skipped["no_trees"]


def test_the_matcher_s_extra_views_are_drawn_again_at_their_own_size(tmp_path):
    rendering = RENDERING.model_copy(update={"size": 200})
    _, imagery, _ = build(tmp_path, blocks(4, 1, 4), rendering, train_share=0.5, test_share=0.5, total=2)
    training = m2sv.matcher_items(tmp_path, {"town": tmp_path / "town.osm"}, Matching(extra_views=2), rendering)
    matched = m2sv.redraw(training, imagery, tmp_path, wall_colours="matched")
    assert [Image.open(path).width for path in matched["image_sv"]] == [200] * 4 + [192] * 2
    assert (matched["image_sv"] != training["image_sv"]).all()


def test_empty_views_are_recorded_and_warned_of_and_sampling_can_refuse_them(tmp_path, monkeypatch):
    town = blocks(3, 2, 1).box(210, 30, 230, 50, building="yes")  # One junction has a building along a single arm.
    items, imagery, _ = build(tmp_path, town)
    with pytest.warns(UserWarning, match="no building within 80 m: 14 of 24 in town.*min_building_share=1"):
        sights = m2sv.record_sights(items, imagery, tmp_path)
    assert list(pd.read_csv(tmp_path / "in_sight.csv")["buildings"]) == list(sights["buildings"])
    with monkeypatch.context() as patched, pytest.warns(UserWarning):
        patched.delattr(m2sv.RenderedImagery, "in_sight")
        assert m2sv.record_sights(items, imagery, tmp_path).equals(sights)

    extracts = {"town": tmp_path / "town.osm"}
    shares = sights["buildings"].gt(0).groupby(items["cluster"]).mean()
    for share in (0.5, 1):
        blueprint, funnel = m2sv.sample(extracts, m2sv.Sampling(**ALL_TEST, min_building_share=share))
        assert set(blueprint["cluster"]) == set(shares.index[shares >= share])
        assert (funnel["buildings"][0], len(blueprint)) == ((shares < share).sum(), 4 * (shares >= share).sum())


def test_without_a_share_of_buildings_a_stored_deal_is_found(tmp_path):
    settings, extracts = (
        m2sv.Sampling(**ALL_TEST, min_building_share=0),
        {"town": Place().grid(2, 2).save(tmp_path / "town.osm")},
    )
    funnel = m2sv.sample(extracts, settings, folder=tmp_path)[1]
    newer_keys = {"at", "min_building_share", "numbered_arms"}
    released = settings.model_dump(mode="json", exclude={*Fetching.model_fields, *newer_keys})
    assert (tmp_path / "deals" / f"{fingerprint(released, '0', '160.0', 'drawn')}.json").exists()
    assert "buildings" not in funnel
    with pytest.raises(ValueError, match="roads_only"):
        m2sv.Sampling(min_building_share=1, roads_only=True)
