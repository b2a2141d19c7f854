"""A small builder of photographic data sets, aimed only at the loopback stand-in."""

import json
from types import SimpleNamespace

import fake_imagery
import pandas as pd
import pytest

from mapreason import m2sv
from mapreason._io import http


def item(number=0, **changes):
    row = {"intersection_id": str(number), "place": "Town", "lat": 60 + number / 100, "lng": 25.0}
    return row | {"azimuths": [0, 90, 180, 270], "labels": list("ABCD"), "answer": "B"} | changes


@pytest.fixture(name="world")
def world_fixture(monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT_S", 0)
    for name, value in fake_imagery.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with fake_imagery.serving(fake_imagery.World()) as world:
        yield world


@pytest.fixture(name="studio")
def studio_fixture(world, tmp_path):
    at = fake_imagery.addresses(world.url)
    studio = SimpleNamespace(at=at, blueprint=tmp_path / "blueprint.jsonl", folder=tmp_path / "dataset")

    def imagery(street="google", overhead="google", extracts=None, cache="cache", rendering=(), **keys):
        street, overhead = (at[each] if isinstance(each, str) else each for each in (street, overhead))
        keys = {"accept_google_terms": True, "max_dollars": 100} | keys
        sources = m2sv.Sources(street=street, overhead=overhead, **keys)
        settings = m2sv.Rendering(**{"size": 96, "workers": 1} | dict(rendering))
        return m2sv.Photographs(sources, tmp_path / cache, settings, extracts=extracts)

    def write(rows):
        studio.blueprint.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return studio.blueprint

    def build(rows, *sources, folder="dataset", shard="", **keys):
        return m2sv.build_dataset(write(rows), imagery(*sources, **keys), tmp_path / folder, shard)

    studio.imagery, studio.write, studio.build = imagery, write, build
    studio.problems = lambda: pd.read_csv(studio.folder / "problems.csv", dtype=str).set_index("id")["problem"]
    return studio


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}
