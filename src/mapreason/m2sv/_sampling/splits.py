"""Train, validation and test splits between which no two maps overlap."""

import itertools
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..._core.errors import InputError
from ...osm._sphere import metres_per_degree, unwrap
from .._geometry import pairs_within_square
from .settings import Sampling

SPLITS = ("train", "validation", "test")
# With fewer places than this, whole places match the shares poorly and a split is one city's style.
PLACES_TO_SPLIT_BY_PLACE = 8
# Room for the difference between one map projection and another.
MARGIN = 1.01


def assign_splits(
    found: pd.DataFrame, settings: Sampling, seed: int, map_width_m: float, earlier: Mapping[str, str] | None = None
) -> np.ndarray:
    """The split of each junction (`place`, `lat`, `lng`), or "" for one that is given up to keep splits apart.

    If whole places are dealt, those in `earlier` keep the split that it gives them.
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
        rank = pd.Index(SPLITS).get_indexer(splits)
        splits[a[rank[a] < rank[b]]] = ""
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
    touching = coo_array((np.ones(len(overlaps[0])), (place[overlaps[0]], place[overlaps[1]])), (len(names),) * 2)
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
        best = max(cuts, key=lambda cut: (cut != "").sum())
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
