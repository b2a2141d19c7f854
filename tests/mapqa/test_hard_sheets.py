"""Hard sheets. Answers are worked out again from the questions' words and a town's plan, and print from the pixels."""

import math
import random
import re
from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw

from mapreason.evaluation import rule_verdict
from mapreason.mapqa.sheet_ground import Thing, font
from mapreason.mapqa.sheet_layout import lay_out_hard
from mapreason.mapqa.sheet_questions import HARD_WORDINGS, Roads, ask_hard
from mapreason.mapqa.sheets import MARGIN, TOP, draw_sheet

METRES_PER_PIXEL = 0.3
AVENUES = {"Ash Avenue": -1200, "Birch Avenue": -400, "Cedar Avenue": 400, "Damson Avenue": 1200}
# Each street's y, and the first and last avenue that it reaches. The gaps force detours.
STREETS = {
    "Dock Street": (-900, 0, 3),
    "Elm Street": (-300, 0, 1),
    "Fir Street": (300, 2, 3),
    "Gum Street": (900, 0, 1),
}
SIDES = {"north": 1j, "south": -1j, "east": 1, "west": -1}


def street(name, *points):
    return Thing("line", "street", name, shapely.LineString(points))


def town(seed):
    """A layout, and its roads as a graph of their own, with points as complex numbers."""
    rng, graph, xs = random.Random(seed), nx.Graph(), list(AVENUES.values())
    lines = {name: [(x, y) for y in (-1100, -900, -300, 300, 900, 1100)] for name, x in AVENUES.items()}
    lines |= {name: [(x, y) for x in xs[first : last + 1]] for name, (y, first, last) in STREETS.items()}
    for name, points in lines.items():
        for a, b in pairwise(complex(*point) for point in points):
            graph.add_edge(a, b, weight=abs(a - b), name=name)
    things = [street(name, *points) for name, points in lines.items()]
    for number in range(70):
        at = shapely.Point(rng.uniform(-1400, 1400), rng.uniform(-1150, 1150))
        things.append(
            Thing("spot", rng.choice(["cafe", "bank", "hotel", "pub"]), f"Place {'XYZ'[number % 3]}{number}", at)
        )
    return lay_out_hard(things, METRES_PER_PIXEL, rng), graph


def check(question, answer, layout, graph):
    form, words = next(
        (form, match.groupdict())
        for form, (wording,) in HARD_WORDINGS.items()
        if (match := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.+?)", re.escape(wording)), question))
    )
    symbols = {complex(symbol.at.x, symbol.at.y): symbol for symbol in layout.symbols}

    def find(text):
        if match := re.fullmatch("the junction of (.+) and (.+)", text):
            avenue, road = sorted(match.groups(), key=STREETS.__contains__)
            return complex(AVENUES[avenue], STREETS[road][0])
        (at,) = (at for at, symbol in symbols.items() if symbol.name == text.split(" ", 3)[3].strip('"'))
        return at

    def nearest(kind, point):
        first, second, *_ = sorted((at for at in symbols if symbols[at].kind == kind), key=lambda at: abs(at - point))
        assert abs(second - point) > 1.35 * abs(first - point)
        return first

    def pixels(text):
        return float(text.removesuffix(" m")) / METRES_PER_PIXEL

    a, b = (find(words[key]) if key in words else None for key in "ab")
    of_kind = np.array([at for at in symbols if symbols[at].kind == words.get("kind")])
    if form == "walk":
        a += SIDES[words["side"]] * pixels(words["metres"]) + SIDES[words["turn"]] * pixels(words["further"])
    if form in ("walk", "small print"):
        assert answer == symbols[nearest(words["kind"], a)].name and answer.isdigit() == (words["print"] != "name")
    elif form == "chain":
        assert pixels(answer) == pytest.approx(abs(nearest(words["other"], nearest(words["kind"], a)) - b), rel=0.025)
    elif form == "route length":
        assert pixels(answer) == pytest.approx(nx.dijkstra_path_length(graph, a, b), rel=0.025)
        assert not rule_verdict(question, answer, f"{abs(a - b) * METRES_PER_PIXEL:.0f} m")
    elif form == "route street":
        routes = nx.all_shortest_paths(graph, a, b, "weight")
        assert all(answer in {graph.edges[step]["name"] for step in pairwise(route)} for route in routes)
    elif form == "count in circle":
        assert all(int(answer) == (abs(of_kind - a) < slip * pixels(words["metres"])).sum() for slip in (0.95, 1.05))
    elif form == "count in rectangle":
        gap, half = of_kind - (a + b) / 2, (a - b) / 2
        for slip in (-25, 25):
            assert (
                int(answer) == ((abs(gap.real) < abs(half.real) + slip) & (abs(gap.imag) < abs(half.imag) + slip)).sum()
            )
    else:
        assert answer == symbols[a].kind
    assert rule_verdict(question, answer, f"{answer}.")
    if answer.isdigit():
        assert not rule_verdict(question, answer, str(int(answer) + 1))
    return form


@pytest.mark.slow
def test_answers_agree_with_the_plan():
    layout, graph = town(1)
    asked = ask_hard(layout, 40, random.Random(1), Counter())
    assert {check(question, answer, layout, graph) for _, question, answer in asked} == HARD_WORDINGS.keys()
    assert len(set(layout.marks.values())) == len(layout.marks) == 2 * len({mark[:2] for mark in layout.marks.values()})


@pytest.mark.parametrize(
    ("link", "pixels"),
    [
        ([(0, 0), (0, 600)], 600),  # joined in the data too
        ([(0, 0), (0, 500)], 2600),  # plainly a dead end
        ([(0, 0), (0, 590)], None),  # stops just short
        ([(3, -100), (3, 700)], None),  # a bridge
    ],
)
def test_a_route_is_asked_only_if_the_drawing_and_the_data_agree(link, pixels):
    things = [street("Long Way", (-50, 0), (0, 0), (1000, 0), (1000, 600), (0, 600), (-50, 600)), street("Link", *link)]
    route = Roads(lay_out_hard(things, 1, random.Random(0))).route(shapely.Point(0, 0), shapely.Point(0, 600))
    assert (route and round(route.pixels)) == pixels


@pytest.mark.slow
def test_small_print_can_be_read_at_full_size_and_not_from_a_small_image():
    layout, _ = town(0)
    (sheet,) = draw_sheet(layout, "Sheet", False)
    shrunk = sheet.resize((900, 900 * sheet.height // sheet.width), Image.Resampling.LANCZOS).resize(sheet.size)
    templates = []
    for number in range(100, 1000):
        ImageDraw.Draw(image := Image.new("L", (40, 20), 255)).text((20, 10), str(number), 0, font(18), "mm")
        templates.append(np.asarray(image.reduce(2), float)[1:-1, 1:-1].ravel())
    templates = np.array(templates) - np.mean(templates, axis=1, keepdims=True)
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)

    def read(image, label):
        x, y = math.floor(MARGIN + 1450 + label.x), math.floor(TOP + 1200 - label.y)
        around = np.asarray(image.crop((x - 11, y - 6, x + 12, y + 7)).convert("L"), float)
        seen = np.lib.stride_tricks.sliding_window_view(around, (8, 18)).reshape(-1, 8 * 18)
        return str(100 + (seen @ templates.T).max(axis=0).argmax())

    numbers = [label for label in layout.labels if label.text.isdigit()]
    assert len(numbers) > 20 and all(read(sheet, label) == label.text for label in numbers)
    assert sum(read(shrunk, label) == label.text for label in numbers) < len(numbers) / 4
