"""More training items for the matcher, anywhere along the training split's roads."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ..._core.errors import InputError
from ...osm._roads import is_tunnel, read_network
from .._blueprint import COLUMNS
from .._geometry import WGS84, compass, pairs_within_square
from .._sampling.splits import MARGIN

SPACING_M = 4
MAX_CAMERA_OFFSET_M = 5
CAMERA_SPREAD_DEG = 20


def road_poses(
    dataset: pd.DataFrame, extracts: Mapping[str, str | Path], views: int, map_width_m: float, seed: int
) -> pd.DataFrame:
    """A blueprint of at most `views` items, which look both ways from points on the roads.

    Each point lies within a map's width of a training item, and its map overlaps that of no other split.
    """
    train, held_out = dataset[dataset["split"] == "train"], dataset[dataset["split"] != "train"]
    places = sorted(set(train["place"]))
    if not places or views < 2:
        return pd.DataFrame(columns=COLUMNS)
    if unknown := [place for place in places if place not in extracts]:
        raise InputError(f"no extract for the place '{unknown[0]}' of the data set; run notebooks 01 and 02 again")
    points = pd.concat([_along_roads(Path(extracts[place])).assign(place=place) for place in places], ignore_index=True)
    usable = np.setdiff1d(
        pairs_within_square(points, train, map_width_m)[0],
        pairs_within_square(points, held_out, map_width_m * MARGIN)[0],
    )
    random = np.random.default_rng(seed)
    rows = []
    for point in points.iloc[random.permutation(usable)[: views // 2]].itertuples():
        azimuths = sorted(compass(point.bearing + turn) for turn in (0, 180))
        labels = random.permutation(["A", "B"]).tolist()
        for arm, heading in enumerate(azimuths):
            offset_m = random.uniform(0, MAX_CAMERA_OFFSET_M)
            bearing = random.choice(azimuths) + random.uniform(-CAMERA_SPREAD_DEG, CAMERA_SPREAD_DEG)
            sv_lng, sv_lat, _ = WGS84.fwd(point.lng, point.lat, bearing, offset_m)
            name = f"road{point.Index}"
            rows.append(
                {"id": f"{name}-{arm}", "uid": f"{point.place}|{name}-{arm}", "intersection_id": name, "cluster": name}
                | {"split": "train", "place": point.place, "lat": point.lat, "lng": point.lng}
                | {"azimuths": azimuths, "labels": labels, "answer": labels[arm], "answer_heading": heading}
                | {"sv_lat": sv_lat, "sv_lng": sv_lng, "sv_distance_m": offset_m}
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def _along_roads(extract: Path) -> pd.DataFrame:
    """Points about SPACING_M apart on the roads in the open air, each with its road's `bearing` in degrees."""
    network = read_network(extract)
    ends = [
        (*network.locations[a], *network.locations[b])
        for a, around in network.neighbours.items()
        for b, way in around.items()
        if a < b and a in network.locations and b in network.locations and not is_tunnel(way.tags)
    ]
    segments = np.array(ends).reshape(-1, 4)
    bearing, _, metres = WGS84.inv(*segments.T)
    reached = np.cumsum(metres)
    along = np.arange(SPACING_M / 2, metres.sum(), SPACING_M)
    on = np.searchsorted(reached, along)
    lng, lat, _ = WGS84.fwd(segments[on, 0], segments[on, 1], bearing[on], along - (reached - metres)[on])
    return pd.DataFrame({"lat": lat, "lng": lng, "bearing": bearing[on]})
