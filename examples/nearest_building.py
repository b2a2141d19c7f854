"""A new question about the drawn street views of a run, with exact answers. To ask it, add this to a profile:

tasks:
  - {name: nearest building, function: "examples/nearest_building.py:task"}
"""

import pandas as pd

import mapreason
from mapreason import m2sv

QUESTION = (
    "How many metres to the nearest building on the left? Measure along the ground, from the camera to the nearest "
    "point of any wall in the left half of this street view. The camera is 2.5 m up, and a floor is about 3 m high."
)


def task(folder):
    """`folder` is the run's, such as data/quickstart. Views with no building on the left within 80 m are left out."""
    world, rows = m2sv.DrawnWorld(folder), []
    for item in world.items[world.items["split"] == "test"].to_dict("records"):
        metres = world.sight(item).buildings(to_deg=0)["distance_m"].min()
        if metres < 80:
            about = {name: item[name] for name in ("id", "cluster", "place", "credit")}
            rows.append(about | {"question": QUESTION, "images": [item["image_sv"]], "answer": round(metres, 1)})
    return mapreason.Task("nearest building", pd.DataFrame(rows), tolerance=0.25, unit="m", source="rendered")
