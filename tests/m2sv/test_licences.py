"""Images are exported only from a source that states a licence."""

import pandas as pd
import pytest
from osm_files import Town
from toy_town import ToyImagery, junction

from mapreason import m2sv
from mapreason.m2sv.imagery.orthophotos import PRESETS


def exported(folder, imagery):
    row = junction(0, [0, 90, 180], list("ABC"), "A") | {"lat": 48, "lng": 11}
    m2sv.write_blueprint(pd.DataFrame([row]), folder / "blueprint.jsonl")
    built = m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    shared = m2sv.export_dataset(folder / "blueprint.jsonl", folder / "dataset", folder / "export")
    assert shared == any(folder.glob("export/data/*.parquet"))
    assert shared != ("no licence" in (folder / "dataset/README.md").read_text())
    return shared, built


@pytest.mark.slow
@pytest.mark.parametrize("source", ["photographs", "rendered"])
def test_a_custom_source_is_not_shared_until_it_names_a_licence(tmp_path, source):
    imagery = ToyImagery()
    imagery.source = source
    shared, built = exported(tmp_path, imagery)
    # Without a new column, a stored data set keeps its bytes, and so its scores.
    assert not shared and "sv_licence" not in built
    for imagery.licence in (" ", "Unknown", lambda item: ""):
        assert not exported(tmp_path, imagery)[0]
    imagery.licence = "CC-BY-4.0"
    assert exported(tmp_path, imagery)[0] and "cc-by-4.0" in (tmp_path / "export/README.md").read_text()


def test_the_renderers_licence_does_not_pass_to_other_pictures(tmp_path):
    class Mine(m2sv.RenderedImagery):
        street_view = ToyImagery.street_view

    arguments = ({"Toytown": Town().star(0, 90, 180).save(tmp_path / "town.osm")}, m2sv.Rendering(size=64, workers=1))
    assert exported(tmp_path / "ours", m2sv.RenderedImagery(*arguments))[0]
    assert not exported(tmp_path / "mine", Mine(*arguments))[0]


def test_a_presets_licence_does_not_pass_to_another_address():
    def licence(**given):
        return m2sv.Sources(overhead={"source": "france", **given}).overhead.licence

    assert licence() == licence(url=PRESETS["france"]["url"], max_zoom=18) == "etalab-2.0"
    assert licence(url="https://example.org/{z}/{x}/{y}.jpg") == ""
    assert licence(url="https://example.org/{z}/{x}/{y}.jpg", licence="CC0-1.0") == "CC0-1.0"
