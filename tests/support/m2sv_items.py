"""Small m2sv items whose images are plain colours."""

import pandas as pd
from PIL import Image


def make_items(folder, answers):
    """One three-arrow item for each letter of `answers`. An item's question is its id, for a fake model to read."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, answer in enumerate(answers):
        images = {column: folder / f"{column}-{number}.jpg" for column in ("image_map", "image_sv")}
        for green, path in zip((0, 200), images.values(), strict=True):
            Image.new("RGB", (64, 64), (number * 37 % 256, green, 90)).save(path)
        item = f"item{number}"
        rows.append({"id": item, "cluster": item, "question": item, "answer": answer, **images})
    shared = {"dataset": "toy", "source": "rendered", "provenance": "", "place": "", "n_options": 3, "chance": 1 / 3}
    lists = {"options": list("ABC"), "labels": list("ABC"), "azimuths": [0, 90, 180]}
    return pd.DataFrame([row | shared | lists for row in rows])
