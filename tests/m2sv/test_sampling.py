from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from osm_files import GEOD, Town
from pydantic import ValidationError
from scipy.stats import chi2_contingency, chisquare

from mapreason import InputError, m2sv
from mapreason.m2sv.sampling import FILTERS
from mapreason.m2sv.sites import assign_splits

# The made-up towns have no buildings.
Sampling = partial(m2sv.Sampling, min_building_share=0)


@pytest.fixture(scope="module")
def shipped(repository):
    return {name: repository / f"data/{name}.osm.pbf" for name in ("Helsinki", "test")}


@pytest.fixture(scope="module")
def quickstart(shipped):
    return m2sv.sample(shipped, Sampling(), 0, 160)


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    return {"city": Town().grid(45, 45).save(tmp_path_factory.mktemp("city") / "city.osm")}


def towns(folder, count, size=3):
    return {
        f"town {n}": Town(lng=n, first_id=10_000 * n + 1).grid(size, size).save(folder / f"{n}.osm")
        for n in range(count)
    }


def nearest_maps_of_two_splits(table):
    """By brute force: the least of the larger of two centres' east-west and north-south distances, in metres."""
    points = table.drop_duplicates(["lat", "lng", "split"])[["lat", "lng", "split"]]
    pairs = points.merge(points, how="cross").query("split_x < split_y")
    azimuth, _, metres = GEOD.inv(*(pairs[key].to_numpy() for key in ("lng_x", "lat_x", "lng_y", "lat_y")))
    turn = np.radians(azimuth)
    return (metres * np.maximum(abs(np.sin(turn)), abs(np.cos(turn)))).min(initial=np.inf)


@pytest.mark.slow
def test_the_shipped_extracts_fill_every_split_from_both_places(quickstart):
    blueprint, _ = quickstart
    junctions = blueprint.groupby(["split", "place"])["cluster"].nunique()
    assert len(junctions) == 6
    assert junctions["test"].sum() > 50
    assert nearest_maps_of_two_splits(blueprint) > 160
    assert m2sv.audit(blueprint).empty


def test_the_funnel_accounts_for_every_junction(quickstart):
    blueprint, funnel = quickstart
    assert (funnel["found"] - funnel[FILTERS].sum(axis="columns")).tolist() == funnel["kept"].tolist()
    assert funnel["kept"].tolist() == blueprint.groupby("place")["cluster"].nunique().tolist()
    assert funnel["items"].sum() == len(blueprint)


@pytest.mark.slow
def test_a_small_extract_asks_about_every_arm_on_one_map_from_one_camera(quickstart):
    blueprint, _ = quickstart
    assert blueprint["id"].is_unique
    for _, items in blueprint.groupby("cluster"):
        items = items.sort_values("answer_heading")
        assert items["answer_heading"].tolist() == items["azimuths"].iloc[0]
        assert items["answer"].tolist() == items["labels"].iloc[0]
        assert len(items[["split", "labels", "sv_lat", "sv_lng"]].astype(str).drop_duplicates()) == 1


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bytes_in_any_order(shipped, quickstart, tmp_path):
    def saved(blueprint):
        m2sv.write_blueprint(blueprint, tmp_path / "blueprint.jsonl")
        return (tmp_path / "blueprint.jsonl").read_bytes()

    assert saved(m2sv.sample(dict(reversed(shipped.items())), Sampling(), 0, 160)[0]) == saved(quickstart[0])
    pd.testing.assert_frame_equal(m2sv.read_blueprint(tmp_path / "blueprint.jsonl"), quickstart[0])
    assert saved(m2sv.sample(shipped, Sampling(), 1, 160)[0]) != saved(quickstart[0])


@pytest.mark.slow
def test_answers_are_balanced_and_neither_letter_nor_camera_hints_at_them(city):
    blueprint, _ = m2sv.sample(city, Sampling(max_per_place=None), 0, 160)
    assert blueprint["id"].equals(blueprint["intersection_id"])
    counts = pd.crosstab(blueprint["split"], blueprint["answer"])
    assert (counts.max(axis="columns") - counts.min(axis="columns")).max() <= 1
    facing = (blueprint["answer_heading"] / 90).round() % 4
    assert chisquare(facing.value_counts()).pvalue > 0.001
    assert chi2_contingency(pd.crosstab(facing, blueprint["answer"])).pvalue > 0.001
    bearing, _, metres = GEOD.inv(*(blueprint[key].to_numpy() for key in ("lng", "lat", "sv_lng", "sv_lat")))
    assert chi2_contingency(pd.crosstab(facing, np.round(bearing / 90) % 4)).pvalue > 0.001
    assert metres == pytest.approx(blueprint["sv_distance_m"].to_numpy(), abs=0.001)
    assert 4.9 < blueprint["sv_distance_m"].max() <= 5


def test_the_cap_is_met_exactly_and_keeps_the_shares(city):
    blueprint, _ = m2sv.sample(city, Sampling(max_per_place=50), 0, 160)
    assert blueprint["split"].value_counts().to_dict() == pytest.approx(
        {"train": 25, "test": 20, "validation": 5}, abs=1
    )
    assert len(blueprint) == 50


@pytest.mark.slow
@pytest.mark.parametrize("cap", [1, 2, 3])
def test_a_tiny_cap_never_empties_a_split_silently(city, cap, recwarn):
    blueprint, _ = m2sv.sample(city, Sampling(max_per_place=cap), 0, 160)
    assert len(blueprint) == cap
    assert "test" in set(blueprint["split"])
    assert (blueprint["split"].nunique() < 3) == any("max_per_place" in str(each.message) for each in recwarn)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "method"), [(10, "auto"), (3, "place"), (3, "auto")])
def test_many_places_or_tiny_ones_are_split_whole(tmp_path, count, method):
    blueprint, _ = m2sv.sample(towns(tmp_path, count), Sampling(split_by=method), 0, 160)
    assert blueprint.groupby("place")["split"].nunique().tolist() == [1] * count
    assert blueprint["split"].nunique() == 3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["strips", "place"])
def test_overlapping_extracts_share_no_junction_and_no_map(tmp_path, method):
    extracts = {f"{size:02}": Town().grid(size, size).save(tmp_path / f"{size}.osm") for size in (6, 12, 18)}
    blueprint, _ = m2sv.sample(extracts, Sampling(split_by=method, items_per_junction="one"), 0, 160)
    assert not blueprint.duplicated(["lat", "lng"]).any()
    assert blueprint["split"].nunique() == 3
    assert nearest_maps_of_two_splits(blueprint) > 160


def test_files_that_reuse_node_numbers_still_give_unique_ids(tmp_path):
    extracts = {f"{lng}": Town(lng=lng).star(0, 90, 180).save(tmp_path / f"{lng}.osm") for lng in (1, 2, 3)}
    blueprint, _ = m2sv.sample(extracts, Sampling())
    assert (blueprint["id"].nunique(), blueprint["cluster"].nunique()) == (9, 3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cannot fill")
@given(
    points=st.lists(st.tuples(st.integers(0, 3), st.floats(-900, 900), st.floats(-900, 900)), min_size=1, max_size=40),
    lat=st.floats(-75, 75),
    lng=st.sampled_from([0, 180]),
    width=st.floats(50, 400),
)
def test_splits_never_overlap_and_are_all_filled_or_all_test(points, lat, lng, width):
    rows = [(f"{place}", *Town(lat, lng).degrees(east, north)) for place, east, north in points]
    found = pd.DataFrame(rows, columns=["place", "lng", "lat"])
    kept = found.assign(split=assign_splits(found, Sampling(), 0, width)).query("split != ''")
    assert set(kept["split"]) in ({"test"}, {"train", "validation", "test"})
    assert nearest_maps_of_two_splits(kept) > width


def test_a_tiny_extract_is_all_test_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="every item is in test"):
        blueprint, _ = m2sv.sample(towns(tmp_path, 1, size=2), Sampling())
    assert blueprint["split"].tolist() == ["test"] * 16
    with pytest.raises(InputError, match=r"split_by is 'place'.* 1 place"):
        m2sv.sample(towns(tmp_path, 1, size=9), Sampling(split_by="place"))


def test_an_empty_result_names_the_file_and_the_filter(tmp_path):
    with pytest.raises(InputError, match=r"fork.osm.*angle 1"):
        m2sv.sample({"fork": Town().star(0, 5, 180).save(tmp_path / "fork.osm")})
    with pytest.raises(InputError, match=r"field.osm: no public roads"):
        m2sv.sample({"field": Town().save(tmp_path / "field.osm")})


def test_a_place_without_junctions_stays_in_the_funnel(tmp_path):
    _, funnel = m2sv.sample(towns(tmp_path, 3) | {"field": Town().save(tmp_path / "field.osm")}, Sampling())
    assert funnel["kept"].tolist() == [0, 9, 9, 9]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"test_share": 0.9}, "add up to 1.5"), ({"min_arms": 5, "max_arms": 4}, "above"), ({"round_to_deg": 7}, "360")],
)
def test_contradictory_settings_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        Sampling(**keys)


@pytest.mark.parametrize("name", ["london.osm.pbf", "monaco.osm.pbf", "sydney.osm.pbf", "vancouver.osm.pbf"])
def test_real_extracts_give_sound_blueprints(outside_data, name):
    blueprint, _ = m2sv.sample({name: outside_data / "osm" / name})
    assert blueprint["split"].nunique() == 3
    assert nearest_maps_of_two_splits(blueprint) > 160
    assert m2sv.audit(blueprint).empty
