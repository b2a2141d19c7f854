"""By default an item shows something to go by, and only its pictures tell its answer. Built data sets stay."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from drawn_places import Place, crossroads
from scipy.stats import chi2_contingency

import mapreason
from mapreason import InputError, evaluation, m2sv, params
from mapreason.m2sv.dataset_card import in_asking_order
from mapreason.osm import Scene

SMALL = m2sv.Rendering(size=64, workers=1)
ALL_TEST = {"train_share": 0, "validation_share": 0, "test_share": 1, "items_per_junction": "every_arm"}


def built_up(side, overhang=150):
    """Crossroads with a house on each corner."""
    town = Place().grid(side, side, overhang=overhang)
    for east, north in np.ndindex(side, side):
        for x, y in ((8, 8), (-18, 8), (8, -18), (-18, -18)):
            town.box(100 * east + x, 100 * north + y, 100 * east + x + 10, 100 * north + y + 10, building="house")
    return town


def build(folder, rendering=SMALL, **sampling):
    extracts = {"town": built_up(3).save(folder / "town.osm")}
    m2sv.write_blueprint(m2sv.sample(extracts, m2sv.Sampling(**ALL_TEST | sampling))[0], folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", m2sv.RenderedImagery(extracts, rendering), folder / "dataset")
    return m2sv.built_items(folder, 0)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    return build(folder, numbered_arms=True), folder


def telling(rows):
    """The simple functions of an id and of a row's place that go with its right letter or its right arm."""
    rows = rows.reset_index(drop=True)
    suffix = rows["id"].str.split("-").str[-1]
    guesses = {
        "first character": suffix.str[0],
        "last character": suffix.str[-1],
        "rank of the id": suffix.groupby(rows["cluster"]).rank(),
        "row in its junction": rows.groupby("cluster").cumcount(),
        **{f"row modulo {period}": rows.index % period for period in (2, 3, 4)},
    }
    truths = [rows["answer"], [row.azimuths.index(row.answer_heading) for row in rows.itertuples()]]
    tables = ((name, pd.crosstab(np.array(guess), np.array(x))) for name, guess in guesses.items() for x in truths)
    return {name for name, table in tables if chi2_contingency(table).pvalue < 1e-4}


@pytest.mark.parametrize("mode", ["every_arm", "one"])
def test_no_simple_function_of_an_id_or_a_row_s_place_beats_chance(tmp_path, mode):
    extracts = {"town": Place().grid(15, 15).save(tmp_path / "town.osm")}

    def stored_and_asked(**keys):
        settings = m2sv.Sampling(**ALL_TEST | keys, min_building_share=0)
        rows = m2sv.sample(extracts, settings)[0]
        return rows, in_asking_order(rows.assign(options=rows["labels"]), 0, tmp_path)

    stored, asked = stored_and_asked(items_per_junction=mode)
    assert not telling(stored) and not telling(asked)
    assert asked["cluster"][:225].is_unique and asked["answer"][:40].value_counts().between(9, 11).all()
    stored, asked = stored_and_asked(numbered_arms=True)
    assert {"last character", "row in its junction"} <= telling(stored) and "row modulo 4" in telling(asked)


def test_numbered_ids_are_not_handed_out_and_sheets_with_either_are_scored(numbered, tmp_path):
    items, folder = numbered
    listing = pd.read_csv(evaluation.list_items(m2sv.ArrowTask(items), folder), dtype=str)
    assert not listing["id"].isin(items["id"]).any() and listing["version"].is_monotonic_increasing
    assert listing["image_sv"].str.fullmatch(r"dataset/test/street-[0-9a-f]{16}\.jpg").all()
    by_view = items.set_index(items["image_sv"].map(lambda path: f"dataset/test/{path.name}"))
    sheet = listing.assign(prediction=listing["image_sv"].map(by_view["answer"]))
    for ids in (listing["id"], listing["image_sv"].map(by_view["id"])):
        sheet.assign(id=ids).to_csv(path := tmp_path / "mine.csv", index=False)
        assert evaluation.import_answers(path, m2sv.ArrowTask(items), folder)["correct"].sum() == 36
        assert mapreason.read_predictions(path, folder / "blueprint.jsonl")["correct"].sum() == 36
    m2sv.export_dataset(folder / "blueprint.jsonl", folder / "dataset", tmp_path / "export")
    exported = pd.read_parquet(tmp_path / "export/data")
    assert set(exported["id"]) == set(listing["id"]) and not telling(
        exported.assign(azimuths=exported["azimuths"].map(list))
    )
    assert list(m2sv.read_blueprint(tmp_path / "export/blueprint.jsonl")["id"]) == list(exported["id"])


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_the_right_answers_are_never_taken_for_predictions(numbered, tmp_path, suffix):
    table, path = numbered[0][["id", "answer"]].assign(guess="A"), tmp_path / f"mine{suffix}"
    if suffix == ".csv":
        table.to_csv(path)
    else:
        table.to_json(path, orient="records", lines=suffix == ".jsonl")
    with pytest.raises(InputError, match=r"`prediction`.*`response`.*`answer` is the right answer"):
        mapreason.read_predictions(path)


def test_a_limit_from_python_takes_the_items_that_a_profile_would(numbered, tmp_path):
    items, folder = numbered
    (model,) = params.Run(models=[{"backend": "random", "limit": 9}]).models
    scores = m2sv.evaluate(model, m2sv.read_dataset(folder / "dataset"), tmp_path)
    assert list(scores["id"]) == list(items["id"][:9]) and scores["cluster"].is_unique


def test_matched_walls_are_marked_and_a_skill_s_id_is_a_digest(numbered, tmp_path):
    assert "atched walls" not in numbered[0]["dataset"][0] + (numbered[1] / "dataset/README.md").read_text()
    items = build(tmp_path, m2sv.Rendering(size=64, workers=1, cues={"wall_colours": "matched"}))
    assert items["dataset"][0].endswith("test (matched walls)")
    assert "**Matched walls.**" in (tmp_path / "dataset/README.md").read_text()
    questions = m2sv.Ladder(tmp_path).questions(items, ["compass"], 16, ["mirror"])
    assert len(questions) and questions["id"].str.fullmatch("compass/[0-9a-f]{16}").all()


def test_a_built_data_set_keeps_its_pictures_until_new_ones_are_asked_for(repository, tmp_path):
    shutil.copytree(repository / "tests/stored/run-1/dataset", dataset := tmp_path / "data/old/dataset")
    blueprint, extracts = repository / "tests/stored/run-1/blueprint.jsonl", {"test": repository / "data/test.osm.pbf"}
    stored = yaml.safe_load((repository / "tests/stored/run-1/profile.yml").read_text())["rendering"]
    before = {path: path.read_bytes() for path in dataset.rglob("*.jpg")}
    order = json.loads((dataset / "manifest.json").read_bytes())["order"]

    def built(**rendering):
        imagery = m2sv.RenderedImagery(extracts, m2sv.Rendering(**stored | rendering))
        drawn = m2sv.build_dataset(blueprint, imagery, dataset).attrs["drawn"]
        return drawn, m2sv.built_items(dataset.parent, 0)["dataset"][0]

    assert built() == built(cues=None) == (0, "old test (matched walls)")
    assert built(cues={"wall_colours": "unrelated"}) == (12, "old test")
    assert built() == (0, "old test (matched walls)") and list(m2sv.read_dataset(dataset)["id"]) == order
    assert all(path.read_bytes() == content for path, content in before.items())
    run = params.load("old", out=tmp_path, extracts=list(extracts.values()))
    assert (run.sampling.min_building_share, run.sampling.numbered_arms) == (0, True)
    assert run.rendering.cues.wall_colours == "matched"


def test_a_place_with_no_buildings_is_named(tmp_path):
    bare = {"field": Place(lng=12, first_id=5000).grid(3, 3, overhang=150).save(tmp_path / "field.osm")}
    with pytest.raises(InputError, match=r"field.osm: no junction has a mapped building.*min_building_share"):
        m2sv.sample(bare)
    with pytest.warns(UserWarning, match="No item for field: no junction has a mapped building"):
        _, funnel = m2sv.sample(bare | {"town": built_up(3).save(tmp_path / "town.osm")}, m2sv.Sampling(**ALL_TEST))
    assert list(funnel["kept"]) == [0, 9]


def test_a_map_that_is_largely_past_the_mapped_area_is_no_item(tmp_path):
    extracts = {"town": built_up(3, overhang=20).save(tmp_path / "town.osm", boxes=[(-900, -900, 900, 900)])}
    assert m2sv.sample(extracts, m2sv.Sampling(**ALL_TEST))[1].loc[0, ["edge", "kept"]].tolist() == [8, 1]
    settings = m2sv.Locating(widths_m=[100, 1000], cameras=12, min_buildings=0)
    with pytest.warns(UserWarning, match="past the edge of the extract.*12 at 1,000 m"):
        items = m2sv.Locate(tmp_path, extracts, settings, SMALL).items
    assert set(items["width_m"]) == {100} and items["mapped"].min() >= 0.75


@pytest.mark.parametrize(
    ("tags", "stands"),
    [
        *(({"level": level}, False) for level in ("-1", "-2;-1", "-3--1", "-0.5")),
        *(({"level": level}, True) for level in ("0", "-1;0", "-1-2", "1-2", "G")),
        ({"level": "-1", "building:levels": "2"}, False),
        ({"layer": "-1"}, False),
        ({"layer": "-1", "building:levels": "3"}, True),
        ({"location": "underground"}, False),
        ({"underground": "yes"}, False),
        ({"building:levels": "0", "building:levels:underground": "2"}, False),
        ({"building:levels": "4", "building:levels:underground": "2"}, True),
    ],
)
def test_what_is_wholly_underground_is_not_drawn(tmp_path, tags, stands):
    town = crossroads().box(-20, 10, 20, 30, building="train_station", **tags)
    assert len(Scene(town.save(tmp_path / "town.osm")).buildings.keys) == stands
