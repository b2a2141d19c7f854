"""A new question about the drawn street views of a run, with exact answers, and a function that answers it.

To put it to a profile's models, add this to the profile. params/quickstart.yml shows how to ask `measure` instead.

tasks:
  - {name: nearest building, function: "examples/nearest_building.py:task"}
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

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


def measure(request, fov=120, camera_m=2.5):
    """A model for that task. On level ground, the lower a wall's foot is in the picture, the nearer the wall.

    A wall stands on both sides of the horizon and the ground only below it. So in each column of pixels, the wall goes
    down as far as the colours that are also seen just above the horizon.
    """
    if not request.images:
        return "I cannot tell without the picture."
    view = np.asarray(Image.open(request.images[0]).convert("RGB"), np.int16)
    middle = len(view) // 2
    left = view[:, :middle].transpose(2, 0, 1).copy()  # By colour, row and column.
    above, below = left[:, middle - middle // 16 : middle], left[:, middle : middle + middle // 3]
    is_wall = (abs(below[:, :, None] - above[:, None]).max(axis=0) < 8).any(axis=1)
    rows = is_wall.sum(axis=0) + 1  # The last row is blurred into the ground.
    rows = np.median(sliding_window_view(rows, 9), axis=1)  # A lone column is a tree's trunk, or an error.
    focal, sideways = middle / np.tan(np.radians(fov / 2)), middle - 4 - np.arange(len(rows))
    return f"{(camera_m * np.hypot(focal, sideways) / rows).min():.1f} m"
