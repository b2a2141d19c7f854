"""A data set simple enough to solve exactly, and scripted models that look only at its pixels.

On the map each arm has a dark patch on its left and another on its right. A view is those two colours side by side.
"""

import math
import random
from functools import cache, lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image, ImageColor, ImageDraw

from mapreason import m2sv
from mapreason.evaluation import Backend, Model, Reply
from mapreason.m2sv.imagery.arrows import _COLOURS

SIZE, ASIDE_DEG, REACH = 160, 17, 0.38
SHAPES = ([0, 90, 180], [0, 90, 180, 270], [0, 100, 230], [0, 150])


def patches(cluster, arm):
    draw = random.Random(f"{cluster} {arm}")
    return [tuple(draw.randrange(110) for _ in range(3)) for _ in "LR"]


def spot(azimuth):
    turn = math.radians(azimuth)
    return SIZE * (0.5 + REACH * math.sin(turn)), SIZE * (0.5 - REACH * math.cos(turn))


class ToyImagery:
    source = "photographs"
    settings = m2sv.Rendering(size=SIZE, workers=1)

    def overhead(self, item):
        image = Image.new("RGB", (SIZE, SIZE), "white")
        for arm, azimuth in enumerate(item["azimuths"]):
            for side, colour in zip((-1, 1), patches(item["cluster"], arm), strict=True):
                ImageDraw.Draw(image).circle(spot(azimuth + side * ASIDE_DEG), SIZE * 0.08, colour)
        return image

    def street_view(self, item):
        left, right = patches(item["cluster"], item["labels"].index(item["answer"]))
        image = Image.new("RGB", (SIZE, SIZE), left)
        image.paste(right, (SIZE // 2, 0, SIZE, SIZE))
        return image

    def fingerprint(self, item, view):
        return repr((view, item["cluster"], item["azimuths"], item["answer"] if view == "street" else ""))

    def credit(self, item):
        return "Made up"


def junction(number, azimuths, labels, answer, split="test"):
    where = {"place": "Toytown", "lat": 10 + number / 100, "lng": 20, "split": split, "sv_distance_m": number % 5}
    return {"intersection_id": str(number), "azimuths": azimuths, "labels": labels, "answer": answer, **where}


def build(folder, rows):
    m2sv.write_blueprint(pd.DataFrame(rows), folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", ToyImagery(), folder / "dataset")
    return m2sv.built_items(folder, seed=0)


def build_town(folder, test=60, train=0):
    """Build the data set of a run in `folder`, and return its test items."""
    draw, rows = random.Random(1), []
    for number in range(test + train):
        turn, shape = draw.uniform(0, 360), SHAPES[number % len(SHAPES)]
        labels = draw.sample("ABCD"[: len(shape)], len(shape))
        azimuths = sorted((azimuth + turn) % 360 for azimuth in shape)
        rows.append(junction(number, azimuths, labels, draw.choice(labels), "test" if number < test else "train"))
    return build(folder, rows)


@lru_cache(maxsize=64)
def pixels(path):
    return np.asarray(Image.open(path), np.int16)


@cache
def drawn_azimuth(path, letter):
    """Which way the arrow in this letter's colour points."""
    colour = ImageColor.getrgb(_COLOURS[ord(letter) - ord("A")][0])
    near = np.abs(pixels(path) - np.int16(colour)) < 22
    down, across = np.nonzero(near[..., 0] & near[..., 1] & near[..., 2])
    return math.degrees(math.atan2(across.mean() + 0.5 - SIZE / 2, SIZE / 2 - down.mean() - 0.5)) % 360


def mismatch(path, azimuth, sides):
    image = pixels(path)
    spots = [spot(azimuth + side * ASIDE_DEG) for side in (-1, 1)]
    return sum(np.abs(image[int(y), int(x)] - seen).sum() for (x, y), seen in zip(spots, sides, strict=True))


class Scripted(Model):
    fault: Literal["none", "always north", "left-right swapped", "always A", "cannot rotate", "silent"] = "none"

    def describe(self):
        return self._description(self.fault, "generate", "as stored")

    def open(self):
        return ScriptedBackend(self.fault)


class ScriptedBackend(Backend):
    batch_size = 100

    def __init__(self, fault):
        self.fault = fault

    def answer(self, requests):
        return [Reply("Hard to say." if self.fault == "silent" else self.choose(each)) for each in requests]

    def choose(self, request):
        *maps, view = request.images
        sides = [pixels(view)[SIZE // 2, across] for across in (SIZE // 4, 3 * SIZE // 4)]

        def cost(letter):
            path = maps[request.options.index(letter) if len(maps) > 1 else 0]
            azimuth = drawn_azimuth(path, letter)
            if self.fault == "always north":
                return min(azimuth, 360 - azimuth)
            if self.fault == "cannot rotate":
                # It compares the view with the top of the map alone. Left with a tie, it takes the darkest road.
                return mismatch(path, 0, sides), mismatch(path, azimuth, [0, 0])
            return mismatch(path, azimuth, sides[::-1] if self.fault == "left-right swapped" else sides)

        return "A" if self.fault == "always A" else min(request.options, key=cost)
