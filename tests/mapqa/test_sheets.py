"""Drawn sheets. Answers are worked out again from a toy town's plan in metres, and sizes from the pixels."""

import json
import math
import random
import re
import shutil
from collections import Counter
from itertools import combinations
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from osm_files import Town
from PIL import Image, ImageColor
from scipy import ndimage

from mapreason import InputError, mapqa
from mapreason.mapqa import Sheets, sheets
from mapreason.mapqa.sheet_ground import (
    MAP_HEIGHT,
    MAP_WIDTH,
    NEATLINE,
    SYMBOL_COLOURS,
    Ground,
    Thing,
    frames,
    label_text,
)
from mapreason.mapqa.sheet_layout import lay_out
from mapreason.mapqa.sheet_questions import WORDINGS, ask_about
from mapreason.mapqa.sheets import HEIGHT, MARGIN, TOP

AVENUES = {"Ash Avenue": 100, "Birch Avenue": 260, "Cedar Avenue": 420}
STREETS = {"Dock Street": 90, "Elm Street": 310}
WOOD = (120, 170, 240, 290)
TAGS = {"cafe": "amenity=cafe", "hotel": "tourism=hotel", "bank": "amenity=bank", "fountain": "amenity=fountain"}
TAGS |= {"post box": "amenity=post_box"}
# At most three of a kind, all far apart, so that every one is drawn.
PLACES = [
    ("cafe", "$5 <b>Mug</b> & $6", (130, 40)),
    ("cafe", "Kettle", (330, 200)),
    ("cafe", "Löffel", (45, 370)),
    ("hotel", "Grand", (470, 135)),
    ("hotel", "Station Inn", (200, 390)),
    ("hotel", "大飯店", (35, 150)),
    ("bank", "Thrift", (350, 70)),
    ("bank", "Mutual", (445, 365)),
    ("bank", "Penny", (80, 235)),
    ("post box", "", (280, 260)),
    ("post box", "", (215, 135)),
    ("fountain", "", (350, 350)),
]
ONE = Sheets(count=1, questions=50, separate_legends=0)


def save_town(path, copies=1, **where):
    town, nodes = Town(**where), []
    for shift in range(0, 505 * copies, 505):
        for name, x in AVENUES.items():
            town.road(*((x + shift, y) for y in (0, *STREETS.values(), 420)), name=name)
        for name, y in STREETS.items():
            town.road(*((x + shift, y) for x in (0, *AVENUES.values(), 505)), name=name)
        for kind, name, (x, y) in PLACES:
            tags = '<tag k="{}" v="{}"/>'.format(*TAGS[kind].split("=")) + f'<tag k="name" v={quoteattr(name)}/>'
            lng, lat = town.degrees(x + shift, y)
            nodes.append(f'<node id="{1000 + len(nodes)}" lon="{lng}" lat="{lat}">{tags}</node>')
    town.ways.append(([town.node(corner) for corner in shapely.box(*WOOD).exterior.coords], {"natural": "wood"}, ""))
    text = town.save(path).read_text(encoding="utf-8")
    path.write_text(text.replace("<way ", "\n".join(nodes) + "<way ", 1), encoding="utf-8")
    return path


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return save_town(tmp_path_factory.mktemp("town") / "town.osm")


@pytest.fixture(scope="module")
def drawn(town, tmp_path_factory):
    return mapqa.draw_sheets([town], tmp_path_factory.mktemp("sheets"), ONE, 0)


def towards(side, point):
    return {"north": point[1], "south": -point[1], "east": point[0], "west": -point[0]}[side]


def locate(words):
    if match := re.fullmatch("the junction of (.+) and (.+)", words):
        return AVENUES[match[1]], STREETS[match[2]]
    if match := re.fullmatch('the symbol labelled "(.+)"', words):
        return next(at for _, name, at in PLACES if name == match[1])
    side, kind = re.fullmatch(r"the (?:only|(\w+)ernmost) (.+) symbol", words).groups()
    found = [at for each, _, at in PLACES if each == kind]
    assert side or len(found) == 1
    return max(found, key=lambda at: towards(side or "north", at))


def parse(question):
    for form, wordings in WORDINGS.items():
        for wording in wordings:
            pattern = re.escape(wording).replace(r"\{other\}", r"(?: \(other than that symbol itself\))?")
            pattern = pattern.replace(r"\{side\}", "(?P<side>north|east|south|west)")
            if match := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+?)", pattern), question):
                return form, match.groupdict()
    raise AssertionError(question)


def check(question, answer):
    """Answer from the plan alone, with the margin that a reader needs, and return the question's form."""
    form, words = parse(question)
    a, b = (locate(words[key]) if key in words else None for key in "ab")
    side, places = words.get("side"), [place for place in PLACES if place[0] == words.get("kind", place[0])]
    column = 1 if form.endswith("name") else 0
    if form in ("nearest name", "nearest symbol"):
        first, second, *_ = sorted((math.dist(a, place[2]), place[column]) for place in places if place[2] != a)
        assert answer == first[1] and second[0] > 1.35 * first[0]
    elif form.startswith("outermost"):
        first, second, *_ = sorted((-towards(side, place[2]), place[column]) for place in places)
        assert answer == first[1] and second[0] > first[0] + 15
    elif form == "nearest street":
        gaps = {name: abs(a[0] - x) for name, x in AVENUES.items()} | {n: abs(a[1] - y) for n, y in STREETS.items()}
        assert gaps.pop(answer) * 2 < min(gaps.values())
    elif form == "direction":
        heading = [sum(towards(part, unit) for part in answer.split("-")) for unit in ((1, 0), (0, 1))]
        assert abs(np.angle(complex(*np.subtract(b, a)) / complex(*heading), deg=True)) < 10.1
    elif form == "distance":
        assert float(answer.removesuffix(" m")) == pytest.approx(math.dist(a, b), rel=0.025)
    elif form == "cover":
        end = [a[axis] + int(words["metres"]) * towards(side, unit) for axis, unit in enumerate(((1, 0), (0, 1)))]
        assert answer == "woodland" and shapely.box(*WOOD).buffer(-8).contains(shapely.Point(end))
    else:
        assert int(answer) == sum(not a or towards(side, at) > towards(side, a) for _, _, at in places)
    return form


def test_answers_agree_with_the_plan(drawn):
    forms = {check(row["Question"], row["Label"]) for row in rows(drawn)}
    assert forms == WORDINGS.keys()
    assert len({row["Question Skill"] for row in rows(drawn)}) == 5
    assert not any(row["Label"] in row["Map Description"] for row in rows(drawn))


@pytest.mark.parametrize("where", [{"lat": -33.9, "lng": -70.6}, {"lat": 0.0, "lng": 179.998}])
def test_answers_hold_in_the_south_and_on_the_antimeridian(tmp_path, where):
    (frame,) = frames(Ground(save_town(tmp_path / "town.osm", **where)), 1)
    layout = lay_out(frame.things(), frame.metres_per_pixel, "city map", random.Random(1))
    asked = ask_about(layout, 30, random.Random(1), Counter())
    assert len([check(question, answer) for _, question, answer in asked]) == 30


@pytest.mark.slow
def test_symbols_lie_where_the_scale_bar_says(drawn):
    pixels = np.asarray(Image.open(drawn.with_name("sheet-01.png")))
    bar = np.flatnonzero(pixels[HEIGHT - 52, :600, 0] < 100)
    metres_per_pixel = 200 / (bar[-1] - bar[0])
    chart, found = pixels[TOP : TOP + MAP_HEIGHT, MARGIN : MARGIN + MAP_WIDTH], []
    for colour in SYMBOL_COLOURS:
        mask = ndimage.binary_opening((chart == ImageColor.getrgb(colour)).all(axis=2), np.ones((4, 4)))
        blobs, count = ndimage.label(ndimage.binary_dilation(mask, iterations=6))
        if count:
            centres = ndimage.center_of_mass(mask, blobs, range(1, count + 1))
            found.append(np.array(centres)[:, ::-1] * (1, -1) * metres_per_pixel)
    assert sorted(map(len, found)) == sorted(Counter(kind for kind, _, _ in PLACES).values())
    seen, planned = np.concatenate(found), np.array([at for _, _, at in PLACES])
    seen += planned.mean(axis=0) - seen.mean(axis=0)
    assert np.linalg.norm(seen[:, None] - planned, axis=2).min(axis=0).max() < 2


def test_names_stay_text_and_unprintable_ones_are_left_out(drawn):
    text = drawn.read_text(encoding="utf-8")
    assert "$5 <b>Mug</b> & $6" in text and "大飯店" not in text
    assert label_text({"name": "大飯店", "name:en": "Big Hotel"}) == "Big Hotel"
    assert label_text({"name": "רחוב הרצל"}) == label_text({"name": "Bell\x07"}) == ""


POINTS = st.tuples(st.integers(-600, 600), st.integers(-500, 500))
NAMES = st.text("abW ", min_size=3, max_size=30)


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["cafe", "bank"]), NAMES, POINTS), max_size=40),
    st.lists(st.tuples(NAMES, st.lists(POINTS, min_size=2, max_size=3, unique=True)), max_size=5),
)
def test_nothing_drawn_hides_anything_else(spots, streets):
    things = [Thing("spot", kind, name, shapely.Point(at)) for kind, name, at in spots]
    things += [Thing("line", "street", name, shapely.LineString(points)) for name, points in streets]
    layout = lay_out(things, 0.5, "city map", random.Random(0))
    inked = [label.box for label in layout.labels] + [symbol.at.buffer(12) for symbol in layout.symbols]
    assert all(NEATLINE.contains(shape) for shape in inked)
    assert not any(one.intersects(other) for one, other in combinations(inked, 2))
    assert max(Counter(symbol.kind for symbol in layout.symbols).values(), default=0) <= 8
    printed = Counter(label.text for label in layout.labels)
    assert all(printed[symbol.name] == 1 for symbol in layout.symbols if symbol.name)
    assert all(printed[name] for name in layout.streets)


def test_the_same_inputs_give_the_same_bytes_and_are_reused(town, drawn, tmp_path, monkeypatch):
    moved = shutil.copy(town, tmp_path / "renamed.osm")
    mapqa.draw_sheets([moved], tmp_path / "again", ONE, 0)
    assert contents(tmp_path / "again") == contents(drawn.parent)
    monkeypatch.setattr(sheets, "_draw", None)
    assert mapqa.draw_sheets([town], tmp_path / "again", ONE, 0).is_file()


@pytest.mark.slow
def test_a_damaged_or_outdated_set_is_replaced_whole(town, drawn, tmp_path):
    folder = shutil.copytree(drawn.parent, tmp_path / "sheets")
    (folder / "sheet-01.png").write_bytes(b"cut short")
    mapqa.draw_sheets([town], folder, ONE, 0)
    assert contents(folder) == contents(drawn.parent)

    wide = save_town(tmp_path / "wide.osm", copies=2)
    with pytest.warns(UserWarning, match="only 2 of 3 sheets"):
        path = mapqa.draw_sheets([wide], folder, Sheets(count=3, separate_legends=1), 0)
    questions = mapqa.read_questions(path)
    assert len(questions) == questions["id"].nunique() == 20 and questions["map"].nunique() == 2
    assert Counter(zip(questions["multi_map"], questions["images"].map(len), strict=True)) == {(0, 1): 10, (1, 2): 10}

    (folder / "sheet-99.png").write_bytes(b"somebody's own")
    mapqa.draw_sheets([town], folder, ONE, 1)
    assert contents(folder).keys() == {*contents(drawn.parent), "sheet-99.png"}
    assert contents(folder)["sheet-01.png"] != contents(drawn.parent)["sheet-01.png"]


@pytest.mark.slow
def test_an_interrupted_set_has_no_questions(town, drawn, tmp_path, monkeypatch):
    def full_disk(path, content, write=sheets.atomic_write):
        if path.suffix == ".png":
            raise OSError("no space left")
        write(path, content)

    folder = shutil.copytree(drawn.parent, tmp_path / "sheets")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(sheets, "atomic_write", full_disk)
        mapqa.draw_sheets([town], folder, ONE, 1)
    assert not (folder / "questions.jsonl").exists()
    mapqa.draw_sheets([town], folder, ONE, 0)
    assert contents(folder) == contents(drawn.parent)


def test_overlapping_extracts_give_the_ground_once(town, tmp_path):
    with pytest.warns(UserWarning, match="only 1 of 2 sheets"):
        mapqa.draw_sheets([town, save_town(tmp_path / "near.osm", lng=11.0005)], tmp_path, Sheets(count=2))


def test_refusals_name_the_file(town, tmp_path):
    (tmp_path / "cut.osm").write_bytes(town.read_bytes()[:900])
    with (tmp_path / "country.pbf").open("wb") as file:
        file.truncate(51 * 10**6)
    Town().grid(4, 4).save(tmp_path / "roads.osm")
    Town().save(tmp_path / "empty.osm")
    causes = {"roads.osm": "too bare", "empty.osm": "too bare", "cut.osm": "cannot be read"}
    for name, cause in (causes | {"country.pbf": "over 50 MB", "absent.osm": "no such file"}).items():
        with pytest.raises(InputError, match=f"{name}: {cause}"):
            mapqa.draw_sheets([tmp_path / name], tmp_path / "sheets")
    assert not (tmp_path / "sheets").exists()

    (tmp_path / "questions.jsonl").write_text("mine")
    with pytest.raises(InputError, match=r"questions\.jsonl"):
        mapqa.draw_sheets([town], tmp_path)
    assert (tmp_path / "questions.jsonl").read_text() == "mine"


@pytest.mark.slow
def test_hard_sheets_leave_the_standard_ones_alone_and_keep_their_level(tmp_path, monkeypatch):
    extract = save_town(tmp_path / "town.osm")
    plain = mapqa.draw_sheets([extract], tmp_path / "plain", Sheets(count=1, questions=4))
    with pytest.warns(UserWarning, match="only 1 of 2 hard sheets"):
        both = mapqa.draw_sheets([extract], tmp_path / "both", Sheets(count=1, questions=4, hard=2))
    assert contents(both.parent)["sheet-01.png"] == contents(plain.parent)["sheet-01.png"]
    assert rows(both)[:4] == [row | {"level": "standard"} for row in rows(plain)]

    saved = mapqa.save_questions(mapqa.read_questions(both), tmp_path / "run", both.parent)
    assert Counter(saved["level"]) == {"standard": 4, "hard": 4}
    mapqa.write_questions(saved, tmp_path / "again.jsonl")
    assert list(mapqa.read_questions(tmp_path / "again.jsonl")["level"]) == list(saved["level"])
    assert set(mapqa.save_questions(mapqa.read_questions(plain), tmp_path / "run", plain.parent)["level"]) == {""}
    assert "level" not in json.loads((tmp_path / "run/question_set.json").read_text())["questions"][0]

    monkeypatch.setattr(sheets, "_draw", None)
    with pytest.warns(UserWarning, match="only 1 of 2 hard sheets"):
        mapqa.draw_sheets([extract], both.parent, Sheets(count=1, questions=4, hard=2))
