import contextlib
import json
import shutil
import subprocess
import sys
import time

import psutil
import pytest
import yaml
from osm_files import Town
from PIL import Image

from mapreason import InputError, m2sv
from mapreason._io.files import file_digest
from mapreason.m2sv import dataset_card
from mapreason.m2sv.imagery import rendered

IMAGES = ["image_map", "image_sv", "image_base"]
SPLITS = ["test", "train", "validation"]


def write_rows(folder, junctions=3, **changes):
    """A blueprint with two items at each crossing of a street, and that street's extract."""
    town = Town().grid(junctions, 1)
    town.save(folder / "town.osm")
    rows = []
    for junction in range(junctions):
        lng, lat = town.degrees(junction * 100, 0)
        for answer in "CA":
            rows.append(
                {"id": f"{junction}-{len(rows)}", "intersection_id": str(junction), "split": SPLITS[junction % 3]}
                | {"place": "town", "lat": lat, "lng": lng, "azimuths": [0, 90, 180, 270]}
                | {"labels": list("CADB"), "answer": answer}
                | changes
            )
    (folder / "blueprint.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return rows


def build(folder, into="dataset", **settings):
    imagery = m2sv.RenderedImagery({"town": folder / "town.osm"}, m2sv.Rendering(**{"size": 96} | settings))
    return m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / into)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".partial")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def counts(dataset):
    return dataset.attrs["drawn"], dataset.attrs["reused"]


@pytest.fixture
def built(tmp_path):
    write_rows(tmp_path)
    return build(tmp_path)


def test_each_data_set_has_its_own_name_and_settings_on_its_card_and_in_its_export(tmp_path, built):
    build(tmp_path, "data/mine/dataset", size=64)
    m2sv.export_dataset(tmp_path / "blueprint.jsonl", tmp_path / "data/mine/dataset", tmp_path / "export")
    cards = [(tmp_path / each / "README.md").read_text() for each in ("dataset", "data/mine/dataset", "export")]
    names = [yaml.safe_load(card.split("---")[1])["pretty_name"].split("-") for card in cards]
    assert [stem for stem, _ in names] == ["town", "mine", "mine"] and names[0][1] != names[1][1] == names[2][1]
    assert "size: 96" in cards[0] and "size: 64" in cards[2] and str(tmp_path) not in "".join(cards)


def test_a_card_gives_no_folder_password_or_query():
    settings = {"url": "https://me:secret@tiles.example/{z}.jpg?key=secret", "path": "private/panoramas", "workers": 2}
    assert dataset_card._shaping(settings) == {"url": "https://tiles.example/{z}.jpg", "path": "panoramas"}


def test_the_data_set_follows_its_blueprint(tmp_path, built, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset, blueprint = m2sv.read_dataset("dataset"), m2sv.read_blueprint("blueprint.jsonl")
    shared = ["id", "intersection_id", "cluster", "split", "place", "lat", "lng", "azimuths", "labels", "answer"]
    assert dataset[shared].to_dict("records") == blueprint[shared].to_dict("records")
    assert dataset.equals(built)
    assert dataset.attrs["blueprint"] == file_digest(tmp_path / "blueprint.jsonl")
    item = dataset.iloc[1]
    assert (item["options"], item["answer_heading"], item["source"]) == (list("ABCD"), 90, "rendered")
    assert item["question"].endswith("?\nA\nB\nC\nD")
    assert "OpenStreetMap" in item["credit"]
    assert all(item[column].is_absolute() and Image.open(item[column]).size == (96, 96) for column in IMAGES)
    assert [dataset[column].nunique() for column in IMAGES] == [3, 6, 3]
    assert counts(built) == (12, 0)


@pytest.mark.slow
def test_datasets_opens_the_folder_wherever_it_is_and_sees_a_rebuild(tmp_path, built):
    import datasets

    def load(folder):
        return datasets.load_dataset(str(tmp_path / folder), cache_dir=str(tmp_path / "cache"))

    shutil.copytree(tmp_path / "dataset", tmp_path / "my copy")
    for splits in load("dataset"), load("my copy"):
        assert sorted(splits) == SPLITS
        assert splits["test"].column_names == list(built.columns.drop("split"))
        item = splits["test"][1]
        assert (item["id"], item["answer"], item["options"]) == ("0-1", "A", list("ABCD"))
        assert all(item[column].tobytes() == Image.open(built[column][1]).tobytes() for column in IMAGES)
    write_rows(tmp_path, split="test")
    build(tmp_path)
    assert load("dataset").num_rows == {"test": 6}


def test_a_second_build_loads_no_scene_and_touches_no_file(tmp_path, built, monkeypatch):
    def times():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "dataset").rglob("*")}

    before = times()
    monkeypatch.delattr(rendered, "_load_scene")
    assert counts(build(tmp_path, workers=1)) == (0, 12)
    assert times() == before


def test_missing_and_cut_images_are_refused_and_drawn_again(tmp_path, built):
    before = contents(tmp_path / "dataset")
    built["image_base"][0].unlink()
    built["image_map"][0].write_bytes(b"")
    built["image_sv"][5].write_bytes(built["image_sv"][5].read_bytes()[:-50])
    with pytest.raises(InputError, match=r"\.jpg: missing or cut short"):
        m2sv.read_dataset(tmp_path / "dataset")
    assert counts(build(tmp_path)) == (3, 9)
    assert contents(tmp_path / "dataset") == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "settings", "drawn"),
    [
        ({}, {"fov": 90}, 6),
        ({}, {"map_width_m": 100}, 6),
        ({}, {"size": 64}, 12),
        ({}, {"jpeg_quality": 50}, 12),
        ({"labels": list("CABD")}, {}, 3),
        ({"split": "train"}, {}, 0),
    ],
)
def test_a_change_draws_only_what_it_shapes_and_keeps_the_old_images(tmp_path, built, rows, settings, drawn):
    before = {path: path.read_bytes() for path in built[IMAGES].to_numpy().flat}
    write_rows(tmp_path, **rows)
    assert counts(build(tmp_path, **settings)) == (drawn, 12 - drawn)
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.slow
def test_a_changed_extract_or_renderer_draws_everything(tmp_path, built, monkeypatch):
    Town().grid(3, 2).save(tmp_path / "town.osm")
    redrawn = build(tmp_path)
    assert counts(redrawn) == (12, 0)
    assert redrawn["image_base"][0].read_bytes() != built["image_base"][0].read_bytes()
    monkeypatch.setattr(rendered, "RENDERER_VERSION", -1)
    assert counts(build(tmp_path)) == (12, 0)


@pytest.mark.slow
def test_a_killed_build_leaves_no_worker_and_resumes_to_the_bytes_of_a_single_worker(tmp_path):
    write_rows(tmp_path, junctions=18)
    script = tmp_path / "script_without_a_main_guard.py"
    script.write_text(
        "from mapreason import m2sv\n"
        "imagery = m2sv.RenderedImagery({'town': 'town.osm'}, m2sv.Rendering(size=240, workers=2))\n"
        "m2sv.build_dataset('blueprint.jsonl', imagery, 'dataset')\n"
    )
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(tmp_path.glob("dataset/*/*.jpg"))) < 6:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert len(workers) >= 2
    for worker in workers:
        deadline = time.monotonic() + 30
        with contextlib.suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
    with pytest.raises(InputError, match="not a finished data set"):
        m2sv.read_dataset(tmp_path / "dataset")
    drawn, reused = counts(build(tmp_path, size=240, workers=2))
    assert drawn + reused == 72 > reused >= 6
    build(tmp_path, "alone", size=240, workers=1)
    assert contents(tmp_path / "dataset") == contents(tmp_path / "alone")


def test_a_missing_half_written_or_newer_folder_is_refused(tmp_path, built):
    with pytest.raises(InputError, match="nowhere: not a finished data set"):
        m2sv.read_dataset(tmp_path / "nowhere")
    shutil.copy(tmp_path / "dataset/train/metadata.parquet", tmp_path / "dataset/test/metadata.parquet")
    with pytest.raises(InputError, match="not a finished data set"):
        m2sv.read_dataset(tmp_path / "dataset")
    (tmp_path / "dataset/manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade mapreason"):
        m2sv.read_dataset(tmp_path / "dataset")


@pytest.mark.parametrize(
    ("changes", "message"), [({"id": "twin"}, "the id 'twin'"), ({"place": "Paris"}, "'Paris', only for 'town'")]
)
def test_a_blueprint_that_cannot_be_built_is_refused_before_any_drawing(tmp_path, changes, message):
    write_rows(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        build(tmp_path)
    assert not (tmp_path / "dataset").exists()


@pytest.mark.slow
def test_reading_imports_neither_datasets_nor_the_renderer(tmp_path, built):
    check = "import sys; from mapreason import m2sv; m2sv.read_dataset('dataset'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path, text=True).split()
    assert not {"datasets", "matplotlib", "osmium"} & set(modules)
