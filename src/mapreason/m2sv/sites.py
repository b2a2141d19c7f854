"""The junctions at which items can be made, and the split that each belongs to."""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._io.errors import InputError
from ..osm import NEAR_M, Network, Scene, is_tunnel, metres_per_degree, read_network, unwrap
from .geometry import compass, gaps, pairs_within_square, spaced_out
from .settings import Sampling

# Finding the junctions of an extract and the directions of their arms.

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
    found["dropped"] = first_failed(network, found, settings, map_width_m)
    # Of the several nodes where divided roads cross, the one with most arms stands for the crossing.
    ranked = found[found["dropped"] == ""].sort_values("arms", ascending=False, kind="stable")
    found.loc[ranked.index[~spaced_out(ranked, settings.min_spacing_m)], "dropped"] = "spacing"
    return found[[*columns[:4], "dropped"]]


def first_failed(network: Network, found: pd.DataFrame, settings: Sampling, map_width_m: float) -> np.ndarray:
    """The first filter that each row fails, or "". Rows have `lat`, `lng`, `tunnel`, `arms` and `narrowest`."""
    failed = {
        "edge": _map_is_cut(network, found, map_width_m),
        "tunnel": found["tunnel"].to_numpy(bool),
        "arms": ~found["arms"].between(settings.min_arms, settings.max_arms).to_numpy(bool),
        "angle": (found["narrowest"] < settings.min_angle_deg).to_numpy(bool),
    }
    return np.select(list(failed.values()), list(failed), "")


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


# Whether the drawings of a junction would show something to go by.

_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def mapped_shares(scene: Scene, centres: Iterable[tuple[float, float]], width_m: float) -> np.ndarray:
    """For each (lat, lng), the share of its map that lies within the outline of the scene's roads and buildings."""
    shapes = [*(road.geometry for road in scene.highways), *scene.buildings.footprints.geometries]
    outline = shapely.convex_hull(shapely.geometrycollections(shapes))
    maps = [scene.frame(lat, lng).region(_SQUARE * width_m / 2) for lat, lng in centres]
    return shapely.area(shapely.intersection(maps, outline)) / shapely.area(maps)


def building_shares(
    scene: Scene, cameras: Iterable[tuple[float, float, Sequence[float]]], fov: float, within_m: float
) -> np.ndarray:
    """For each (lat, lng, azimuths), the share of its views that have a building within `within_m` metres.

    A view spans `fov` degrees about an azimuth, clockwise from true north. As in the drawing, a building that holds
    the camera does not count.
    """
    shares = []
    bearings = np.radians(fov) * np.linspace(-0.5, 0.5, 25)
    for lat, lng, azimuths in cameras:
        frame, ahead = scene.frame(lat, lng), np.radians(azimuths)[:, None]
        turns, reach = np.hstack([ahead, ahead + bearings]), np.append(NEAR_M, np.full(len(bearings), within_m))
        sectors = frame.region(np.stack([np.sin(turns) * reach, np.cos(turns) * reach], axis=-1))
        arm, building = scene.buildings.footprints.query(sectors, predicate="intersects")
        shares.append(len(set(arm[~np.isin(building, scene.buildings_over(frame))])) / len(azimuths))
    return np.array(shares, float)


# Train, validation and test splits between which no two maps overlap.

SPLITS = ("train", "validation", "test")
# With fewer places than this, whole places match the shares poorly and a split is one city's style.
PLACES_TO_SPLIT_BY_PLACE = 8
# Room for the difference between one map projection and another.
MARGIN = 1.01


def assign_splits(
    found: pd.DataFrame, settings: Sampling, seed: int, map_width_m: float, earlier: Mapping[str, str] | None = None
) -> np.ndarray:
    """The split of each junction (`place`, `lat`, `lng`), or "" for one that is given up to keep splits apart.

    If whole places are dealt, those in `earlier` keep the split that it gives them. Rows that name the same `cluster`
    are never in two splits.
    """
    shares, gap_m = settings.shares, map_width_m * MARGIN
    if len(shares) == 1:
        return np.full(len(found), next(iter(shares)), object)
    a, b = pairs_within_square(found, found, gap_m)
    n_places = found["place"].nunique()
    methods: list[str] = [settings.split_by]
    if settings.split_by == "auto":
        methods = ["place", "strips"] if n_places >= PLACES_TO_SPLIT_BY_PLACE else ["strips", "place"]
    for method in methods:
        if method == "place":
            splits = _by_place(found, settings, seed, earlier or {})
        else:
            splits = _by_strips(found, (a, b), shares, gap_m)
        # Where maps of two splits still overlap, as at the border of two places, the earlier split gives way.
        rank = pd.Index(SPLITS).get_indexer(splits).astype(np.int8)
        splits[a[rank[a] < rank[b]]] = ""
        splits = _clusters_whole(splits, found)
        if set(splits) >= set(shares):
            return splits
    problem = (
        f"{len(found)} junction(s) in {n_places} place(s) cannot fill the splits {', '.join(shares)} "
        f"with maps {map_width_m:g} m wide that do not overlap"
    )
    if settings.split_by != "auto":
        raise InputError(f"sampling.split_by is '{settings.split_by}', but {problem}. Add places, or set it to 'auto'.")
    only = list(shares)[-1]
    warnings.warn(f"{problem}, so every item is in {only}. Add a larger extract to get the others.", stacklevel=3)
    return np.full(len(found), only, object)


def _clusters_whole(splits: np.ndarray, found: pd.DataFrame) -> np.ndarray:
    """A cluster that runs through several splits stays in the one that has most of it, and is given up elsewhere."""
    if "cluster" not in found:
        return splits
    cluster, names = pd.factorize(found["cluster"])
    order = np.array(SPLITS[::-1], object)  # Ties go to test.
    counts = [np.bincount(cluster[splits == split], minlength=len(names)) for split in order]
    return np.where(splits == order[np.argmax(counts, axis=0)][cluster], splits, "")


def _by_place(found: pd.DataFrame, settings: Sampling, seed: int, earlier: Mapping[str, str]) -> np.ndarray:
    """Deal whole places, largest first, each to the split that is furthest short of its share."""
    sizes = found.groupby("place").size().clip(upper=settings.max_per_place)
    sizes = sizes.sample(frac=1, random_state=np.random.default_rng(seed)).sort_values(ascending=False, kind="stable")
    short = {split: share * sizes.sum() for split, share in settings.shares.items()}
    dealt = {place: split for place, split in earlier.items() if place in sizes}
    if set(dealt.values()) != set(short):  # Too few places to fill the splits are no deal to keep.
        dealt = {}
    for place, split in dealt.items():
        short[split] -= sizes[place]
    for place, size in sizes.drop(list(dealt)).items():
        empty = [split for split in short if split not in dealt.values()]
        choices = empty if len(empty) >= len(sizes) - len(dealt) else list(short)
        dealt[place] = max(choices, key=short.__getitem__)
        short[dealt[place]] -= size
    return found["place"].map(dealt).to_numpy(object, copy=True)


def _by_strips(
    found: pd.DataFrame, overlaps: tuple[np.ndarray, np.ndarray], shares: dict[str, float], gap_m: float
) -> np.ndarray:
    """Cut each place in strips, in the direction and order that lose fewest junctions to the gaps."""
    place, names = pd.factorize(found["place"], sort=True)
    # Places that touch are cut as one, or a strip of one would run into another split of the other.
    first, second = (place.astype(np.int32)[rows] for rows in overlaps)
    differ = first != second
    touching = coo_array((np.ones(differ.sum()), (first[differ], second[differ])), (len(names),) * 2)
    region = connected_components(touching, directed=False)[1][place]
    splits = np.full(len(found), "", object)
    for rows in found.groupby(region).indices.values():
        lng, lat = found[["lng", "lat"]].to_numpy(float)[rows].T
        # The smallest scale in the region, so that no gap is narrower on the ground than it is here.
        east_scale, north_scale = (scale.min() for scale in metres_per_degree(lat))
        cuts = [
            _cut(metres, {split: shares[split] for split in order}, gap_m)
            for metres in (unwrap(lng, lng[0]) * east_scale, lat * north_scale)
            for order in itertools.permutations(shares)
        ]
        cuts = [_clusters_whole(cut, found.iloc[rows]) for cut in cuts]
        best = max(cuts, key=lambda cut: (len(set(cut) - {""}), (cut != "").sum()))
        splits[rows] = best if (best != "").any() else list(shares)[-1]
    return splits


def _cut(metres: np.ndarray, shares: dict[str, float], gap_m: float) -> np.ndarray:
    """The fullest strips along one axis that keep these shares, in this order. All "" if none fit."""
    order = np.argsort(metres, kind="stable")
    along = metres[order]
    splits = np.full(len(along), "", object)
    for total in range(len(along), 0, -1):
        starts, start = [], 0
        for share in shares.values():
            end = start + max(1, round(share * total))
            if end > len(along):
                break
            starts.append((start, end))
            start = int(np.searchsorted(along, along[end - 1] + gap_m, side="right"))
        else:
            # The last strip takes whatever is left.
            starts[-1] = (starts[-1][0], len(along))
            for split, (start, end) in zip(shares, starts, strict=True):
                splits[order[start:end]] = split
            break
    return splits
