"""A project folder with two small finished data sets, under the names that the manual's examples use."""

import shutil
from pathlib import Path

import pandas as pd
from PIL import Image

from mapreason import m2sv, mapqa

EXTRACT = Path(__file__).parents[2] / "data/test.osm.pbf"
RENDERING = m2sv.Rendering(size=64, workers=1)


def build_arrows(folder):
    blueprint, _ = m2sv.sample({"test": EXTRACT}, m2sv.Sampling(total=24), seed=0)
    m2sv.write_blueprint(blueprint, folder / "blueprint.jsonl")
    imagery = m2sv.RenderedImagery({"test": EXTRACT}, RENDERING)
    m2sv.record_sights(m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset"), imagery, folder)
    return m2sv.built_items(folder, 0)


def write_questions(folder):
    """Six questions, each about a map of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(6):
        Image.effect_noise((90, 60), 40 + number).save(folder / f"map{number}.png")
    rows = [(f"What stands at corner {number}?", "mill", f"map{number}.png") for number in range(6)]
    pd.DataFrame(rows, columns=["question", "answer", "image"]).to_csv(folder / "mine.csv", index=False)
    return folder / "mine.csv"


def build_questions(folder, source):
    return mapqa.save_questions(mapqa.read_questions(write_questions(source)), folder, source)


def build_project(root):
    build_arrows(root / "data/quickstart")
    build_questions(root / "data/mapqa-quickstart", root)
    # A smaller extract stands in for Helsinki's.
    shutil.copy(EXTRACT, root / "data/Helsinki.osm.pbf")
