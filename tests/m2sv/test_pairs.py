"""Benchmarks from pairs of ground and overhead images."""

import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_imagery import POLES, panorama, spot, texture
from PIL import Image, ImageDraw
from scipy.io import savemat

from mapreason import InputError, m2sv, params

RENDERING = m2sv.Rendering(size=96, workers=1)
RED = (255, 0, 0)
ALL_TEST = {"train_share": 0, "validation_share": 0, "test_share": 1}


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def overhead(size=(120, 120), camera=None, seed=0):
    """With a red dot where the camera stands."""
    image = texture(*size, seed)
    ImageDraw.Draw(image).circle(camera or (size[0] / 2, size[1] / 2), size[1] / 30, RED)
    return image


def listed(folder, rows):
    """A CSV file of panoramas, whose images are made unless they exist."""
    rows = [{"ground": f"g{n}.png", "overhead": f"o{n}.png", "heading": 0, "fov": 360} | x for n, x in enumerate(rows)]
    for number, row in enumerate(rows):
        if not (folder / row["ground"]).exists():
            save(folder / row["ground"], panorama(row["heading"], 360))
        save(folder / row["overhead"], overhead(seed=number))
    pd.DataFrame(rows).to_csv(folder / "pairs.csv", index=False)
    return m2sv.Pairs(path=folder / "pairs.csv")


def names_only(folder, table):
    table.assign(heading=0, fov=360).to_csv(folder / "pairs.csv", index=False)
    return m2sv.Pairs(path=folder / "pairs.csv")


def build(pairs, folder, shard="", **sampling):
    m2sv.write_blueprint(m2sv.sample_pairs(pairs, m2sv.Sampling(**ALL_TEST, **sampling)), folder / "blueprint.jsonl")
    return m2sv.build_dataset(folder / "blueprint.jsonl", m2sv.PairImages(pairs, RENDERING), folder / "dataset", shard)


def assert_true_to_the_compass(dataset):
    poles = 0
    for item in dataset.itertuples():
        assert spot(Image.open(item.image_base), RED) == pytest.approx((0.5, 0.5), abs=0.02)
        assert item.azimuths[item.labels.index(item.answer)] == item.answer_heading
        for bearing, colour in POLES.items():
            if abs(right := math.remainder(bearing - item.answer_heading, 360)) < 50:
                expected = 0.5 + math.tan(math.radians(right)) / math.tan(math.radians(60)) / 2
                assert spot(Image.open(item.image_sv), colour)[0] == pytest.approx(expected, abs=0.03)
                poles += 1
    assert poles


def test_views_face_their_arrow_whatever_the_heading_and_the_height_of_the_strip(tmp_path):
    save(tmp_path / "g2.png", panorama(200, 720).crop((0, 115, 720, 245)))
    dataset = build(
        listed(tmp_path, [{"heading": x} for x in (0, -75.5, 200)]), tmp_path, items_per_junction="every_arm"
    )
    assert len(dataset) == 12
    assert_true_to_the_compass(dataset)
    assert "junction" not in m2sv.Prompt().requests(dataset).prompt[0]


@pytest.mark.parametrize(("fov", "size"), [(70, (80, 60)), ("", (60, 80)), (200, (200, 60))])
def test_a_picture_that_does_not_go_all_round_faces_as_it_was_taken(tmp_path, fov, size):
    save(tmp_path / "g0.png", overhead(size))
    pairs = listed(tmp_path, [{"heading": 62.5, "fov": fov}])
    (item,) = build(pairs, tmp_path, items_per_junction="every_arm").itertuples()
    assert (item.answer_heading, item.azimuths) == (62.5, [62.5, 152.5, 242.5, 332.5])
    assert spot(Image.open(item.image_sv), RED) == pytest.approx((0.5, 0.5), abs=0.03)


def test_vigors_camera_is_moved_to_the_centre_and_its_corrected_labels_win(tmp_path):
    for number, split in enumerate(["train", "test"]):
        ground = f"id{number},41.{number},-87.6,.jpg"
        save(tmp_path / "Chicago/panorama" / ground, panorama(0, 720))
        save(tmp_path / f"Chicago/satellite/s{number}.png", overhead((640, 640), (320 + 129, 320 + 90)))
        save(tmp_path / "Chicago/satellite/east.png", texture(640, 640))
        for name, offsets in {"": "0 0", "__corrected": "90.0 -129.0"}.items():
            path = tmp_path / f"splits{name}/Chicago/same_area_balanced_{split}{name}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{ground} s{number}.png {offsets} east.png 90 191 absent.png -230 0\n")
    dataset = build(m2sv.Pairs(layout="VIGOR", path=tmp_path), tmp_path, items_per_junction="every_arm")
    assert set(zip(dataset.split, dataset.lat, strict=True)) == {("train", 41.0), ("test", 41.1)}
    assert_true_to_the_compass(dataset)
    assert min(Image.open(dataset.image_base[0]).getpixel((92, 40))) > 40, "the next tile fills the edge"


def test_cvusa_and_cvact_are_read_as_they_lie_with_their_own_splits(tmp_path):
    (tmp_path / "splits").mkdir()
    for number, split in enumerate(["train", "val"]):
        files = f"bingmap/19/000000{number}.jpg,streetview/panos/000000{number}.jpg,annotations/x.png"
        (tmp_path / f"splits/{split}-19zl.csv").write_text(f"{files}\r\n")
        for ground in (files.split(",")[1], f"ANU_data_small/streetview/id{number}_grdView.jpg"):
            save(tmp_path / ground, panorama(0, 720))
        for above in (files.split(",")[0], f"ANU_data_small/satview_polish/id{number}_satView_polish.jpg"):
            save(tmp_path / above, overhead())
    sets = {"trainSet": {"trainInd": [[2]]}, "valSet": {"valInd": [[3]]}}
    utm = [(693000 + 1000 * n, 6093000) for n in range(3)]
    savemat(tmp_path / "ACT_data.mat", {"panoIds": ["unused", "id0", "id1"], "utm": utm, **sets})
    for layout, stem in {"cvusa": "000000", "cvact": "id"}.items():
        dataset = build(m2sv.Pairs(layout=layout, path=tmp_path), tmp_path / layout, items_per_junction="every_arm")
        assert dict(zip(dataset.intersection_id, dataset.split, strict=True)) == {
            f"{stem}0": "train",
            f"{stem}1": "test",
        }
        assert_true_to_the_compass(dataset)
    assert (dataset.lat[0], dataset.lng[0]) == pytest.approx((-35.29, 149.14), abs=0.02)


def test_bad_images_are_named_and_the_rest_are_built(tmp_path):
    pairs = listed(tmp_path, [{}, {}, {}, {}, {"fov": ""}, {}])
    (tmp_path / "g1.png").unlink()
    (tmp_path / "o2.png").write_bytes((tmp_path / "o2.png").read_bytes()[:300])
    save(tmp_path / "g3.png", texture(80, 60))
    dataset = build(pairs, tmp_path)
    assert set(dataset.intersection_id) == {"g0.png", "g5.png"} and dataset.attrs["left_out"] == 4
    assert sorted(pd.read_csv(tmp_path / "dataset/problems.csv").problem) == [
        "g1.png: there is no such file",
        "g3.png: a picture of 80 x 60 is not equirectangular",
        "g4.png: as wide as a panorama, so give its fov",
        "o2.png: cut short, damaged or not a picture",
    ]


def test_shards_are_joined_and_only_licensed_pairs_are_exported(tmp_path, monkeypatch):
    monkeypatch.setattr("mapreason.m2sv.dataset.ROWS_AT_ONCE", 2)
    pairs = listed(tmp_path, [{"heading": 10 * n, "ground": str(tmp_path / f"g{n}.png")} for n in range(5)])
    assert sum(len(build(pairs, tmp_path, shard)) for shard in ("1/2", "2/2")) == 5
    assert build(pairs, tmp_path).attrs["drawn"] == 0
    export = (tmp_path / "blueprint.jsonl", tmp_path / "dataset", tmp_path / "export")
    assert not m2sv.export_dataset(*export) and not m2sv.may_share(tmp_path)
    assert {path.name for path in export[2].rglob("*")} == {"README.md", "blueprint.jsonl"}
    assert not any(str(tmp_path) in path.read_text() for path in export[2].iterdir())
    assert build(pairs.model_copy(update={"licence": "CC-BY-4.0"}), tmp_path).attrs["drawn"] == 0
    assert m2sv.export_dataset(*export) and m2sv.may_share(tmp_path)


def test_letters_and_directions_are_even_and_no_cap_per_place_applies(tmp_path):
    table = pd.DataFrame({"ground": [f"g{n}" for n in range(1200)], "overhead": [f"o{n // 2}" for n in range(1200)]})
    plan = m2sv.sample_pairs(names_only(tmp_path, table))
    assert plan.split.value_counts().to_dict() == {"train": 600, "test": 480, "validation": 120}
    assert plan.groupby("split").answer.value_counts().groupby("split").nunique().eq(1).all()
    assert np.histogram(plan.answer_heading, 8, (0, 360))[0].min() > 115
    assert plan.cluster.nunique() == 600 and plan.groupby("cluster").split.nunique().max() == 1
    assert m2sv.audit(plan).empty
    assert plan.equals(m2sv.sample_pairs(names_only(tmp_path, table[::-1])))


def test_close_pairs_are_clusters_that_do_not_chain_and_splits_keep_apart(tmp_path):
    names = [str(n) for n in range(200)]
    table = pd.DataFrame({"ground": names, "overhead": names, "lat": 50 + np.arange(200) * 2e-4, "lng": 8})
    with pytest.warns(UserWarning, match="given up to keep the splits apart"):
        plan = m2sv.sample_pairs(names_only(tmp_path, table)).sort_values("lat")
    assert 10 < plan.cluster.nunique() < 40
    assert plan.lat.diff()[plan.split != plan.split.shift()].min() * 111_000 > 160
    with pytest.warns(UserWarning, match="100 of 100 test pairs"):
        plan = m2sv.sample_pairs(names_only(tmp_path, table.assign(split=["Train", "test"] * 100)))
    assert len(plan) == 200 and plan.groupby("cluster").split.nunique().max() == 1


@pytest.mark.parametrize(
    ("row", "said"),
    [("b,c,north,360", "line 3: heading must"), ("b,,0,360", "line 3: overhead is empty"), ("a,c,0,360", "twice")],
)
def test_a_bad_row_is_named(tmp_path, row, said):
    (tmp_path / "pairs.csv").write_text(f"ground,overhead,heading,fov\na,b,0,360\n{row}\n")
    with pytest.raises(InputError, match=said):
        m2sv.read_pairs(m2sv.Pairs(path=tmp_path / "pairs.csv"))


def test_a_profile_takes_a_bare_path_and_no_extract_beside_it(tmp_path):
    path = str(listed(tmp_path, [{}]).path)
    assert params.load("mine", out=tmp_path, pairs=path).builds_benchmark
    with pytest.raises(InputError, match="brings its own images"):
        params.load("mine", out=tmp_path, pairs=path, extracts=[path])
    with pytest.raises(InputError, match="a folder needs `layout`"):
        params.load("mine", out=tmp_path, pairs=str(tmp_path))


def test_real_pairs_all_build(tmp_path):
    path = Path(os.environ.get("MAPREASON_TEST_DATA", tmp_path), "pairs/pairs.csv")
    if not path.is_file():
        pytest.skip("MAPREASON_TEST_DATA has no pairs/pairs.csv")
    dataset = build(m2sv.Pairs(path=path), tmp_path)
    assert set(dataset.intersection_id) == set(pd.read_csv(path).id)
    assert dataset.set_index("intersection_id").cluster[["london-0", "london-2"]].nunique() == 1
