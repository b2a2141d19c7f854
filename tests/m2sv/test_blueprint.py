import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapreason import InputError, m2sv

ROW = {
    "intersection_id": "7",
    "place": "Tromsø, Norway",
    "lat": 69.65,
    "lng": 18.96,
    "azimuths": [90, 180, 360],
    "labels": ["A", "B", "C"],
    "answer": "B",
    "answer_heading": 180,
}


def saved(folder, *rows, name="blueprint.jsonl"):
    (folder / name).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return folder / name


@pytest.fixture(scope="module")
def released(outside_data):
    return m2sv.read_blueprint(outside_data / "m2sv-release/blueprints/train-1k.jsonl")


@pytest.mark.parametrize(
    ("name", "split"), [("train-1k.jsonl", "train"), ("Validation.jsonl", "validation"), ("restraint.jsonl", "test")]
)
def test_the_authors_rows_gain_our_keys(tmp_path, name, split):
    row = m2sv.read_blueprint(str(saved(tmp_path, ROW, name=name))).iloc[0]
    assert row[["id", "cluster", "split", "sv_lat", "sv_lng"]].tolist() == ["7", "7", split, 69.65, 18.96]


def test_a_file_as_other_tools_save_it_reads_the_same(tmp_path):
    clean = m2sv.read_blueprint(saved(tmp_path, ROW))
    loose = ROW | {"intersection_id": 7.0, "lat": "69.65", "answer": " b", "split": "Test", "sv_lat": float("nan")}
    (tmp_path / "loose.jsonl").write_bytes(b"\xef\xbb\xbf\r\n" + json.dumps(loose).encode() + b"\r\n\r\n")
    pd.testing.assert_frame_equal(m2sv.read_blueprint(tmp_path / "loose.jsonl"), clean)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lat": 91}, "lat"),
        ({"lng": float("nan")}, "lng"),
        ({"intersection_id": ""}, "intersection_id"),
        ({"azimuths": [90]}, "azimuths"),
        ({"labels": ["A", "B"]}, "labels"),
        ({"labels": ["A", "B", "B"]}, "labels"),
        ({"answer": "D"}, "answer"),
        ({"split": "holdout"}, "split"),
        ({"sv_lat": 69.65}, "sv_lat and sv_lng"),
        ({"format_version": 2}, "format_version"),
    ],
)
def test_a_bad_row_is_named_by_line_and_key(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"blueprint.jsonl, line 2: {cause}"):
        m2sv.read_blueprint(saved(tmp_path, ROW, ROW | change))


@pytest.mark.parametrize(("text", "cause"), [("", "no rows"), ('{"lat": 1', "line 1"), ("[{}]", "JSON Lines")])
def test_a_file_that_is_no_blueprint_is_refused(tmp_path, text, cause):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(InputError, match=cause):
        m2sv.read_blueprint(tmp_path / "a.jsonl")


@pytest.mark.slow
@given(place=st.text(), lat=st.floats(-90, 90), heading=st.floats(0, 360))
def test_writing_and_reading_lose_nothing(tmp_path_factory, place, lat, heading):
    folder = tmp_path_factory.getbasetemp()
    row = ROW | {"place": place, "lat": lat, "azimuths": [heading, 1, 2], "note": "mine"}
    first = m2sv.read_blueprint(saved(folder, row))
    m2sv.write_blueprint(first, folder / "again.jsonl")
    again = m2sv.read_blueprint(folder / "again.jsonl")
    pd.testing.assert_frame_equal(again, first)
    assert {key: again.loc[0, key] for key in row} == row


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([{}], None),
        ([{"answer": "C", "answer_heading": 0}], None),
        ([{"id": "7-1"}, {"id": "7-0", "answer": "A", "answer_heading": 90}], None),
        ([{"azimuths": [0, 180, 360]}], "duplicate arms"),
        ([{"azimuths": [5, 180, 355]}], "too close: 10.0"),
        ([{"answer_heading": 90}], "points to 180°, but its heading is 90°"),
        ([{"labels": ["B", "A", "C"]}], "points to 90°"),
        ([{}, {}], "repeated item"),
        ([{"id": "a"}, {"id": "b"}], "repeated item"),
        ([{"id": "a"}, {"id": "b", "answer": "A", "answer_heading": 90, "split": "train"}], "another split"),
        ([{"intersection_id": "8"}, {}], "position of junction 8"),
    ],
)
def test_audit(tmp_path, rows, problem):
    found = m2sv.audit(m2sv.read_blueprint(saved(tmp_path, *(ROW | row for row in rows))))
    assert found["intersection_id"].tolist() == (["7"] if problem else [])
    assert all(problem in each for each in found["problem"])


def test_released_options_and_camera_offsets(released):
    options = released["azimuths"].map(len)
    assert options.value_counts().to_dict() == {2: 34, 3: 701, 4: 261, 5: 4}
    assert (1 / options).mean() == pytest.approx(0.31672, abs=5e-6)
    assert released["sv_distance_m"].agg(["median", "max"]).tolist() == pytest.approx([2.055, 4.978], abs=6e-4)
    assert (released["sv_pano_id"].str.len() != 22).sum() == 14
    assert set(released["split"]) == {"train"}


def test_released_rows_that_list_north_twice_are_the_only_faults(released):
    assert sorted(m2sv.audit(released)["intersection_id"]) == ["2051570421", "257843701", "262399953"]


def test_released_letters_follow_the_compass(released):
    arms = released.assign(last=released["labels"].str[-1]).explode(["azimuths", "labels"])
    northward = arms[(arms["azimuths"] + 45) % 360 < 90]
    assert len(northward) == 791
    assert ((northward["labels"] == "A") | (northward["labels"] == northward["last"])).sum() == 786


def test_released_symmetry_is_heavily_tied(released):
    symmetry = released["azimuths"].map(m2sv.symmetry)
    assert [(symmetry == 1).sum(), (symmetry == 2).sum(), symmetry.isna().sum()] == [216, 484, 3]
