"""Sampling a blueprint of items from OpenStreetMap extracts."""

import heapq
import itertools
import json
import math
import string
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, fingerprint
from .._io.http import UnavailableError, concurrently
from .._io.journal import mark_incomplete
from .._migrations import as_built
from ..osm import Fetching, extract_digest
from .blueprint import COLUMNS, arm_id
from .cameras import screen_cameras
from .geometry import WGS84, spaced_out
from .imagery.base import Rendering
from .settings import Sampling
from .sites import MAP_WIDTH_M, assign_splits, screen

if TYPE_CHECKING:
    from .imagery.base import Camera, StreetSource
    from .imagery.photographs import Photographs


# Looking for a real panorama at the junctions that sampling considers.

CAMERA_FILTERS = ["no_panorama", "lookup_failed"]


class CameraSearch:
    """Marks the rows of `found` that have no panorama as `dropped`. `failures` says why look-ups failed."""

    def __init__(self, found: pd.DataFrame, street: "StreetSource", within_m: float, threads: int) -> None:
        self._found, self._street, self._within_m, self._threads = found, street, within_m, threads
        self._cameras: dict[Any, Camera] = {}
        self.failures: list[str] = []

    def has_camera(self, rows: list[Any]) -> list[bool]:
        new = [row for row in rows if row not in self._cameras]
        points = self._found.loc[new, ["lat", "lng"]].to_numpy().tolist()
        fates = []
        for row, reply in zip(
            new, concurrently(self._nearest, points, self._threads, "Finding panoramas"), strict=True
        ):
            if isinstance(reply, UnavailableError):
                self.failures.append(str(reply))
                fates.append("lookup_failed")
            elif reply is None:
                fates.append("no_panorama")
            else:
                self._cameras[row] = reply
                fates.append("")
        self._found.loc[new, "dropped"] = fates
        return [row in self._cameras for row in rows]

    def _nearest(self, point: list[float]) -> "Camera | None":
        return self._street.nearest(point[0], point[1], self._within_m)

    def placed(self, blueprint: pd.DataFrame) -> pd.DataFrame:
        """The blueprint with each item's camera where its junction's panorama was taken."""
        points = self._found.loc[list(self._cameras), ["lat", "lng"]].itertuples(index=False, name=None)
        at = dict(zip(points, self._cameras.values(), strict=True))
        junctions = list(zip(blueprint["lat"], blueprint["lng"], strict=True))
        return blueprint.assign(
            sv_pano_id=[at[each].id for each in junctions],
            sv_lat=[at[each].lat for each in junctions],
            sv_lng=[at[each].lng for each in junctions],
            sv_distance_m=[round(at[each].metres_from(*each), 3) for each in junctions],
        )


# Filling each place's share of a benchmark with junctions that have a panorama.

# Asking a few more than are lacking saves many short rounds where panoramas are rare.
FEWEST_TO_ASK = 8
# Many places together fill a round without that.
FULL_ROUND = 64


def share_out(total: int | None, available: Mapping[str, int]) -> dict[str, int]:
    """Equal shares of `total`, but none above what a place has. What one lacks goes to the others."""
    if total is None:
        return dict(available)
    turns = heapq.merge(*(zip(range(count), itertools.repeat(place)) for place, count in available.items()))
    shares = dict.fromkeys(available, 0)
    for _, place in itertools.islice(turns, total):
        shares[place] += 1
    return shares


def fill_quotas(
    queues: Mapping[str, Sequence[Hashable]], total: int | None, cap: int | None, usable: Callable[[list], list[bool]]
) -> list[Hashable]:
    """The first usable entries of each place's queue, up to its share. `usable` is asked about few past those."""
    passed: dict[str, list[Hashable]] = {place: [] for place in queues}
    asked = dict.fromkeys(queues, 0)
    while True:
        hoped = {place: len(passed[place]) + len(queue) - asked[place] for place, queue in queues.items()}
        shares = share_out(total, {place: min(count, cap or count) for place, count in hoped.items()})
        lacking = {place: count for place in queues if (count := shares[place] - len(passed[place])) > 0}
        if not lacking:
            return [entry for place in queues for entry in passed[place][: shares[place]]]
        fewest = min(FEWEST_TO_ASK, FULL_ROUND // len(lacking))
        wave = [
            (place, entry)
            for place, count in lacking.items()
            for entry in queues[place][asked[place] : asked[place] + max(count, fewest)]
        ]
        for (place, entry), good in zip(wave, usable([entry for _, entry in wave]), strict=True):
            asked[place] += 1
            passed[place] += [entry] if good else []


# Dealing answers evenly, and keeping an earlier deal when a place that had failed joins the others.


def assign_answers(earlier: np.ndarray, options: int, random: np.random.Generator) -> np.ndarray:
    """Answers from 0 to `options` - 1 whose counts differ by one at most. As many as can be are those in `earlier`.

    `earlier` has -1 for a junction that had none.
    """
    letters = random.permutation(options)
    if (earlier < 0).all():
        return random.permutation(np.resize(letters, len(earlier)))
    had = np.bincount(earlier[earlier >= 0], minlength=options)
    # If the count does not divide, the letters that were commonest get the extra turns.
    room = np.bincount(np.resize(letters[np.argsort(-had[letters], kind="stable")], len(earlier)), minlength=options)
    answers = np.full(len(earlier), -1)
    for row in random.permutation(len(earlier)):
        if earlier[row] >= 0 and room[earlier[row]]:
            answers[row] = earlier[row]
            room[earlier[row]] -= 1
    answers[answers < 0] = random.permutation(np.repeat(np.arange(options), room))
    return answers


def positions(junctions: pd.DataFrame) -> list[str]:
    """A name for each junction that does not depend on the other places, as its id can."""
    return [f"{lat!r},{lng!r}" for lat, lng in junctions[["lat", "lng"]].to_numpy(float).tolist()]


class LastDealtAnswers:
    """The `answers` by position, and the `splits` of whole places, that the run in `folder` last sampled.

    Both are empty unless a data set has been started, the settings and whatever else is in `shaped_by` are the same,
    and every extract of that time is among `extracts`, unchanged.
    """

    def __init__(self, folder: Path | None, extracts: Mapping[str, str | Path], settings: Sampling, *shaped_by: object):
        self.answers: dict[str, int] = {}
        self.splits: dict[str, str] = {}
        # How a place was fetched shows in its file. A share of 0 is no filter.
        neutral = {*Fetching.model_fields, "numbered_arms"}
        if settings.at == "junctions":
            neutral.add("at")
        if not settings.min_building_share:
            neutral.add("min_building_share")
        key = fingerprint(settings.model_dump(mode="json", exclude=neutral), *map(str, shaped_by))
        self.path = folder and folder / "deals" / f"{key}.json"
        self._extracts = {place: extract_digest(Path(path)) for place, path in extracts.items()} if folder else {}
        if not (folder and self.path and self.path.is_file() and (folder / "dataset").is_dir()):
            return
        stored = formats.DEAL.read_json(self.path, ["extracts", "answers", "splits"], "delete it to deal afresh")
        if stored["extracts"].items() <= self._extracts.items():
            self.answers, self.splits = stored["answers"], stored["splits"]

    def save(self, found: pd.DataFrame, answers: pd.Series) -> None:
        """`found` has every junction that was given a `split`, and `answers` those of its rows that are kept."""
        if self.path:
            splits = found.groupby("place")["split"].unique()
            content = formats.DEAL.stamp(
                extracts=self._extracts,
                splits={place: names[0] for place, names in splits.items() if len(names) == 1},
                answers=dict(zip(positions(found.loc[answers.index]), answers.tolist(), strict=True)),
            )
            atomic_write(self.path, json.dumps(content, sort_keys=True) + "\n")


# From extracts to a blueprint: which junctions, which letters, which answer, and where the camera stands.

FILTERS = ["edge", "tunnel", "arms", "angle", "spacing", "split_gap", "cap"]
# Below this many usable junctions in all, "auto" asks about every arm.
FEW_JUNCTIONS = 300
# The camera stands on an arm, as a survey car would, up to this far off its centre line.
CAMERA_SPREAD_DEG = 20
ZOOM_0_METRES_PER_PIXEL = 156_543.034
# Less of a drawn map than this within its extract would leave it largely blank.
MIN_MAPPED_SHARE = 0.75
_SHARE_SLACK = 0.005  # So that 0.67 means two arms of three.
_NO_BUILDINGS = (
    "no junction has a mapped building in view along enough of its arms, so drawn views would show nothing to go by. "
    "Use a place whose buildings are mapped, or lower sampling.min_building_share (0 keeps every junction)"
)


def sample(
    extracts: Mapping[str, str | Path],
    settings: Sampling | None = None,
    seed: int = 0,
    map_width_m: float = MAP_WIDTH_M,
    photographs: "Photographs | None" = None,
    folder: str | Path | None = None,
    fov: float = 120,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A blueprint drawn from one OSM file per place, and its funnel.

    The funnel has a row per place: the junctions `found`, how many each filter removed, those `kept`, and their
    `items`. The result depends on the seed, but not on the order of `extracts`. With `photographs` of the street, a
    junction needs a real panorama, and the camera stands where that was taken. Looking for them is free.
    With `settings.at` "cameras", each panorama on a road takes the place of a junction, and its street is its cluster.
    `fov`, the street view's degrees from side to side, matters only to `min_building_share`.

    With the run's `folder`, a place that joins after its data set was started leaves the others' answers and splits
    as they were, as far as an even deal allows, so that their street views are not paid for again.
    """
    settings = settings or Sampling()
    drawing = Rendering()
    if folder:
        settings = as_built(settings, "sampling", Path(folder, "dataset"))
        drawing = as_built(drawing, "rendering", Path(folder, "dataset"))
    street = photographs.sources.street.source if photographs else "drawn"
    least_mapped = 0.0
    if settings.min_building_share is None and street == "drawn" and not settings.roads_only:
        settings, least_mapped = settings.model_copy(update={"min_building_share": 1.0}), MIN_MAPPED_SHARE
    if not extracts:
        raise InputError("there is nothing to sample: set `extracts` or `places`")
    if photographs and photographs.street and photographs.within_m < settings.max_camera_offset_m:
        raise InputError("Photographs' `within_m` is under max_camera_offset_m, so it would refuse the cameras sampled")
    places = sorted(extracts)
    at_cameras = settings.at == "cameras"
    if at_cameras:
        found = screen_cameras(extracts, photographs, settings, map_width_m, seed)
    else:
        screened = [
            screen(Path(extracts[place]), settings, map_width_m).assign(place=place)
            for place in progress(places, description="Finding junctions", unit="place")
        ]
        found = pd.concat(screened, ignore_index=True)

    def usable() -> pd.DataFrame:
        return found[found["dropped"] == ""]

    # Again over all places, since extracts may overlap.
    found.loc[usable().index[~spaced_out(usable(), settings.min_spacing_m)], "dropped"] = "spacing"
    filters = ["off_road", *FILTERS] if at_cameras else list(FILTERS)
    if settings.min_building_share:
        from ..osm import Scene
        from .sites import building_shares, mapped_shares

        filters.insert(filters.index("split_gap"), "buildings")
        for place, rows in usable().groupby("place"):
            scene = Scene(Path(extracts[str(place)]), drawing.kept_underground)
            cameras = [(*_junction_draws(each, settings, seed)[1:3], each.azimuths) for each in rows.itertuples()]
            shares = building_shares(scene, cameras, fov, map_width_m / 2)
            found.loc[rows.index[shares < settings.min_building_share - _SHARE_SLACK], "dropped"] = "buildings"
            mapped = mapped_shares(scene, zip(rows["lat"], rows["lng"], strict=True), map_width_m)
            found.loc[rows.index[mapped < least_mapped], "dropped"] = "edge"
        bare = set(found.loc[found["dropped"] == "buildings", "place"]) - set(usable()["place"])
        if bare and not usable().empty:
            warnings.warn(f"No item for {'; '.join(sorted(bare))}: {_NO_BUILDINGS}.", stacklevel=2)
    search = None
    if photographs and photographs.street and not at_cameras:
        search = CameraSearch(found, photographs.street, settings.max_camera_offset_m, photographs.sources.concurrency)
        if not photographs.street.images:  # A folder covers a few streets, so only those are split.
            search.has_camera(list(usable().index))
    if usable().empty:
        raise InputError(_why_nothing(found, extracts))
    mode = settings.items_per_junction
    every_arm = mode == "every_arm" or (mode == "auto" and len(usable()) < FEW_JUNCTIONS)
    earlier = LastDealtAnswers(Path(folder) if folder else None, extracts, settings, seed, float(map_width_m), street)
    splits = assign_splits(usable(), settings, _seed(seed), map_width_m, earlier.splits)
    found["split"] = pd.Series(splits, usable().index)
    found.loc[found["split"] == "", "dropped"] = "split_gap"
    _keep_shares(found, places, settings, seed, search)
    if usable().empty:
        raise InputError(search.failures[0] if search and search.failures else _why_nothing(found, extracts))

    unreached = set(found.loc[found["dropped"] == "lookup_failed", "place"]) - set(usable()["place"])
    if search and unreached and not settings.allow_missing_places:
        raise InputError(
            f"no item for {'; '.join(sorted(unreached))}, because look-ups of panoramas failed: {search.failures[0]}\n"
            "Run again to retry them. To go on without, pass --set sampling.allow_missing_places=true."
        )

    answers = _balanced_answers(usable(), seed, earlier.answers)
    if earlier.answers and not answers.equals(_balanced_answers(usable(), seed, {})):
        warnings.warn(
            "Places or panoramas have joined since the data set was started. The earlier junctions keep their answers "
            "and splits, so that their images are reused; a fresh run of this profile would deal them differently. "
            "To do that here, delete the folder 'deals' beside the blueprint.",
            stacklevel=2,
        )
    earlier.save(found[found["split"].fillna("") != ""], answers)
    items = _items(_distinct_ids(usable()), answers, every_arm, settings, seed, map_width_m)
    blueprint = pd.DataFrame(items, columns=COLUMNS)
    if at_cameras:
        cameras = usable().set_index("intersection_id").loc[blueprint["intersection_id"]].reset_index()
        own = cameras[["cluster", "sv_pano_id", "sv_lat", "sv_lng", "sv_distance_m"]]
        blueprint = blueprint.assign(**own, at="cameras")
    if search:
        return search.placed(blueprint), _funnel(found, blueprint, places, filters + CAMERA_FILTERS)
    return blueprint, _funnel(found, blueprint, places, filters)


def _keep_shares(
    found: pd.DataFrame, places: list[str], settings: Sampling, seed: int, search: CameraSearch | None
) -> None:
    """Drop what is over each place's share, and warn of whatever falls short."""
    before = found[found["dropped"] == ""]
    has_camera = search.has_camera if search else lambda rows: [True] * len(rows)
    chosen = fill_quotas(_queues(before, seed), settings.total, settings.max_per_place, has_camera)
    found.loc[(found["dropped"] == "") & ~found.index.isin(chosen), "dropped"] = "cap"
    kept = found[found["dropped"] == ""]
    if kept.empty:
        return
    if emptied := set(before["split"]) - set(kept["split"]):
        cause = "The search for panoramas" if search else f"sampling.{'total' if settings.total else 'max_per_place'}"
        warnings.warn(f"{cause} leaves no item for {' or '.join(sorted(emptied))}.", stacklevel=3)
    if search and (failures := search.failures):
        mark_incomplete("some look-ups of panoramas failed")
        warnings.warn(f"{len(failures):,} look-ups failed; the next run tries them again. {failures[0]}", stacklevel=3)
    if settings.total and (shortfall := _shortfall(kept["place"], places, settings.total)):
        warnings.warn(shortfall, stacklevel=3)


def _seed(*parts: object) -> int:
    return int(fingerprint(*(str(part) for part in parts)), 16)


def _why_nothing(found: pd.DataFrame, extracts: Mapping[str, str | Path]) -> str:
    files = ", ".join(str(path) for path in extracts.values())
    if found.empty:
        return f"{files}: no public roads meet here; choose an extract that holds streets"
    removed = ", ".join(f"{name} {count}" for name, count in found["dropped"].value_counts().items())
    if (found["dropped"] == "buildings").any() and not found["dropped"].isin(["split_gap", *CAMERA_FILTERS]).any():
        return f"{files}: {_NO_BUILDINGS}. The filters removed: {removed}"
    if (found["dropped"] == "off_road").all():
        return f"{files}: no panorama is within sampling.max_camera_offset_m of a public road; is this their town?"
    return f"{files}: the filters removed every junction ({removed}); use a larger extract or relax `sampling`"


def _shortfall(kept: pd.Series, places: list[str], total: int) -> str:
    """Which places have less than an equal share of `total`, and whether the others made up for it."""
    counts, shares = kept.value_counts(), share_out(total, dict.fromkeys(places, total))
    short = [f"{place} ({counts.get(place, 0):,} of {n:,})" for place, n in shares.items() if counts.get(place, 0) < n]
    if not short:
        return ""
    ending = "The other places make up for it."
    if len(kept) < total:
        ending = f"That leaves {len(kept):,} of {total:,} junctions; add places, or raise sampling.max_per_place."
    return f"Short of an equal share: {'; '.join(short)}. {ending}"


def _queues(usable: pd.DataFrame, seed: int) -> dict[str, list[Any]]:
    """The rows of each place in a random order, any start of which takes from its splits in proportion."""
    shuffled = usable.assign(lot=[_seed(seed, "cap", node) for node in usable["intersection_id"]]).sort_values("lot")
    strips = shuffled.groupby(["place", "split"])
    depth = strips.cumcount() / strips["lot"].transform("size")
    # Ties go to test, the split that every use needs.
    queue = shuffled.assign(depth=depth).sort_values(["depth", "split"])
    return {place: list(rows.index) for place, rows in queue.groupby("place")}


def _distinct_ids(kept: pd.DataFrame) -> pd.DataFrame:
    """Files drawn in an editor reuse node numbers. Such junctions take a suffix that stands for their place."""
    nodes = kept["intersection_id"]
    suffixed = nodes + "_" + kept["place"].map(lambda place: fingerprint(place)[:6])
    return kept.assign(intersection_id=nodes.mask(nodes.duplicated(keep=False), suffixed))


def _balanced_answers(kept: pd.DataFrame, seed: int, earlier: Mapping[str, int]) -> pd.Series:
    """For each junction the position of its answer in the alphabet, dealt evenly within a split and option count."""
    answers = pd.Series([earlier.get(each, -1) for each in positions(kept)], kept.index)
    for (split, options), rows in kept.groupby(["split", kept["azimuths"].map(len)]).groups.items():
        random = np.random.default_rng(_seed(seed, "answers", split, options))
        answers[rows] = assign_answers(answers[rows].to_numpy(), options, random)
    return answers


def _junction_draws(junction: Any, settings: Sampling, seed: int) -> tuple[list[int], float, float, float]:
    """Each arm's place in the alphabet, and the camera's latitude, longitude and metres from the junction."""
    random = np.random.default_rng(_seed(seed, "junction", junction.intersection_id))
    # A uniform shuffle makes the arm that carries the answer's letter uniform too.
    letters = random.permutation(len(junction.azimuths)).tolist()
    # One camera for the junction, drawn without regard to the answer, so it cannot hint at it.
    offset_m = math.floor(random.uniform(0, settings.max_camera_offset_m) * 1000) / 1000
    bearing = random.choice(junction.azimuths) + random.uniform(-CAMERA_SPREAD_DEG, CAMERA_SPREAD_DEG)
    lng, lat, _ = WGS84.fwd(junction.lng, junction.lat, bearing, offset_m)
    return letters, lat, lng, offset_m


def _items(
    kept: pd.DataFrame, answers: pd.Series, every_arm: bool, settings: Sampling, seed: int, map_width_m: float
) -> Iterator[dict[str, Any]]:
    for junction, answer in zip(kept.itertuples(), answers, strict=True):
        node, azimuths = junction.intersection_id, junction.azimuths
        letters, sv_lat, sv_lng, offset_m = _junction_draws(junction, settings, seed)
        zoom = math.log2(ZOOM_0_METRES_PER_PIXEL * math.cos(math.radians(junction.lat)) * 640 / map_width_m)
        if not every_arm:
            arms = {node: letters.index(answer)}
        elif settings.numbered_arms:
            arms = {f"{node}-{arm}": arm for arm in range(len(azimuths))}
        else:  # In the order of their ids, which tells as little as those do.
            arms = dict(sorted((arm_id(node, azimuth), arm) for arm, azimuth in enumerate(azimuths)))
        for item, arm in arms.items():
            yield {
                "id": item,
                "uid": f"{junction.place}|{item}",
                "intersection_id": node,
                "cluster": node,
                "split": junction.split,
                "place": junction.place,
                "lat": junction.lat,
                "lng": junction.lng,
                "azimuths": list(azimuths),
                "labels": [string.ascii_uppercase[letter] for letter in letters],
                "answer": string.ascii_uppercase[letters[arm]],
                "answer_heading": azimuths[arm],
                "sv_pano_id": None,
                "sv_lat": round(sv_lat, 9),
                "sv_lng": round(sv_lng, 9),
                "sv_distance_m": offset_m,
                # The authors' tools fetch photographs with these.
                "params": {
                    "map_zoom": round(zoom),
                    "map_type": "satellite",
                    "map_size": "640x640",
                    "sv_fov": 120.0,
                    "sv_pitch": 0.0,
                },
            }


def _funnel(found: pd.DataFrame, blueprint: pd.DataFrame, places: list[str], filters: list[str]) -> pd.DataFrame:
    fates = pd.crosstab(found["place"], found["dropped"].replace("", "kept"))
    funnel = fates.reindex(index=places, columns=[*filters, "kept"], fill_value=0)
    funnel.insert(0, "found", funnel.sum(axis="columns"))
    funnel["items"] = blueprint["place"].value_counts().reindex(places, fill_value=0)
    return funnel.rename_axis(index="place", columns=None).reset_index()
