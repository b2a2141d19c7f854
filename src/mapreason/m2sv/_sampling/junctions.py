"""Finding the junctions of an extract and the directions of their arms."""

import math
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ...osm._roads import Network, is_tunnel, read_network
from ...osm._sphere import metres_per_degree, unwrap
from .._geometry import compass, gaps, pairs_within_square, spaced_out
from .settings import Sampling

ARM_LENGTH_M = 10
# Two streets that end in one node make a junction only if they turn by this much; else one street changes its name.
CORNER_TURN_DEG = 45
MAP_WIDTH_M = 160.0


def junctions(
    extract: str | Path, settings: Sampling | None = None, map_width_m: float = MAP_WIDTH_M
) -> gpd.GeoDataFrame:
    """The usable junctions of an OSM file: `intersection_id`, `lat`, `lng` and `azimuths`.

    An azimuth is the direction of an arm over its first 10 m, in degrees clockwise from true north, in [0, 360).
    They ascend. Every filter in `settings` applies but the cap per place.
    """
    found = screen(Path(extract), settings or Sampling(), map_width_m)
    kept = found[found["dropped"] == ""].drop(columns="dropped").reset_index(drop=True)
    return gpd.GeoDataFrame(kept, geometry=gpd.points_from_xy(kept["lng"], kept["lat"]), crs="EPSG:4326")


def screen(path: Path, settings: Sampling, map_width_m: float) -> pd.DataFrame:
    """Every junction of the file by node number. `dropped` names the first filter that it fails, or is empty."""
    network = read_network(path)
    rows = []
    for node in sorted(network.neighbours):
        if node in network.locations and _may_be_junction(network, node):
            arms = [_follow(network, node, first) for first in network.neighbours[node]]
            azimuths = sorted(azimuth for azimuth, _ in arms if azimuth is not None)
            if len(arms) == 2 and min(gaps(azimuths), default=360) > 180 - CORNER_TURN_DEG:
                continue
            narrowest = min(gaps(azimuths)) if len(azimuths) == len(arms) else 0
            if step := settings.round_to_deg:
                azimuths = sorted(float(round(azimuth / step) * step % 360) for azimuth in azimuths)
                narrowest = min([narrowest, *gaps(azimuths)])
            lng, lat = network.locations[node]
            rows.append((str(node), lat, lng, azimuths, len(arms), narrowest, any(tunnel for _, tunnel in arms)))
    columns = ["intersection_id", "lat", "lng", "azimuths", "arms", "narrowest", "tunnel"]
    found = pd.DataFrame(rows, columns=columns).astype({"intersection_id": str, "lat": float, "lng": float})
    failed = {
        "edge": _map_is_cut(network, found, map_width_m),
        "tunnel": found["tunnel"].to_numpy(bool),
        "arms": ~found["arms"].between(settings.min_arms, settings.max_arms).to_numpy(bool),
        "angle": (found["narrowest"] < settings.min_angle_deg).to_numpy(bool),
    }
    found["dropped"] = np.select(list(failed.values()), list(failed), "")
    # Of the several nodes where divided roads cross, the one with most arms stands for the crossing.
    ranked = found[found["dropped"] == ""].sort_values("arms", ascending=False, kind="stable")
    found.loc[ranked.index[~spaced_out(ranked, settings.min_spacing_m)], "dropped"] = "spacing"
    return found[[*columns[:4], "dropped"]]


def _may_be_junction(network: Network, node: int) -> bool:
    """Three or more arms, or two with different street names. A bend, or a way split for its tags, has one name."""
    ways = network.neighbours[node].values()
    if len(ways) == 2:
        a, b = (way.tags.get("name") for way in ways)
        return bool(a and b and a != b)
    return len(ways) > 2


def _follow(network: Network, junction: int, first: int) -> tuple[float | None, bool]:
    """The azimuth of the arm through node `first`, None if it has no length, and whether it is in a tunnel.

    The arm runs on through bends and way splits for `ARM_LENGTH_M`, or until the road forks or ends.
    """
    lng, lat = network.locations[junction]
    east_scale, north_scale = (float(scale) for scale in metres_per_degree(lat))
    east = north = 0.0
    left: float = ARM_LENGTH_M
    tunnel = False
    behind, ahead = junction, first
    while ahead in network.locations and ahead != junction:
        tunnel |= is_tunnel(network.neighbours[behind][ahead].tags)
        to_lng, to_lat = network.locations[ahead]
        step_east = math.remainder(to_lng - lng, 360) * east_scale - east
        step_north = (to_lat - lat) * north_scale - north
        length = math.hypot(step_east, step_north)
        part = left / length if length > left else 1
        east, north, left = east + part * step_east, north + part * step_north, left - length
        onward = network.neighbours[ahead].keys() - {behind}
        if left <= 0 or len(onward) != 1:
            break
        behind, ahead = ahead, onward.pop()
    return (compass(math.degrees(math.atan2(east, north))) if east or north else None), tunnel


def _map_is_cut(network: Network, found: pd.DataFrame, map_width_m: float) -> np.ndarray:
    """Whether each junction's map leaves the area that the file covers, or shows a road broken off by clipping."""
    missing = network.neighbours.keys() - network.locations.keys()
    ends = {end for node in missing for end in network.neighbours[node]} - missing
    broken = pd.DataFrame([network.locations[end] for end in ends], columns=["lng", "lat"])
    cut = np.zeros(len(found), bool)
    cut[pairs_within_square(found, broken, map_width_m / 2)[0]] = True
    if network.coverage is not None:
        west, _, east, _ = network.coverage.bounds
        lng, lat = unwrap(found["lng"].to_numpy(), (west + east) / 2), found["lat"].to_numpy()
        across, up = (map_width_m / 2 / scale for scale in metres_per_degree(lat))
        shapely.prepare(network.coverage)
        cut |= ~shapely.covers(network.coverage, shapely.box(lng - across, lat - up, lng + across, lat + up))
    return cut
