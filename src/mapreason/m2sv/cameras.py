"""Sampling at cameras: the panoramas that stand on a road, and the ways that lead from each."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from .._io.errors import InputError, progress
from .._io.files import fingerprint
from .._io.http import UnavailableError, concurrently
from .._io.journal import mark_incomplete
from ..osm import is_street, is_tunnel, metres_per_degree, read_network, unwrap
from .geometry import WGS84, angle_between, compass, gaps
from .settings import Sampling
from .sites import first_failed

if TYPE_CHECKING:
    from .imagery.base import Camera, StreetSource
    from .imagery.photographs import Photographs

# An arrow points at where its road is after ARROW_M. The arms of a junction within NEAR_M have arrows too.
ARROW_M, NEAR_M = 20, 10
# A service is asked at points this far apart along the roads, and at this many between two counts of what it has.
SEARCH_STEP_M, SEARCHES_AT_ONCE = 20, 64
_COLUMNS = [
    *("intersection_id", "cluster", "lat", "lng", "azimuths", "arms", "narrowest", "tunnel"),
    *("sv_pano_id", "sv_lat", "sv_lng", "sv_distance_m"),
]


def screen_cameras(
    extracts: Mapping[str, str | Path],
    photographs: "Photographs | None",
    settings: Sampling,
    map_width_m: float,
    seed: int,
) -> pd.DataFrame:
    """Each panorama once, as `sites.screen` gives a junction, with its `place`, its street as `cluster`, and `sv_*`.

    `lat` and `lng` are the nearest point of its road, where the map is centred and the arrows start.
    """
    if not (photographs and photographs.street):
        raise InputError("sampling.at is 'cameras', so name a source of panoramas in imagery.street")
    parts = []
    for place in progress(sorted(extracts), description="Placing cameras", unit="place"):
        roads = Roads(Path(extracts[place]))
        cameras = photographs.street.listed()
        if cameras is None:
            cameras = _search(roads, photographs.street, settings, photographs.sources.concurrency, seed)
        found = pd.DataFrame([roads.site(camera, settings, place) for camera in cameras], columns=_COLUMNS)
        found["dropped"] = first_failed(roads.network, found, settings, map_width_m)
        found.loc[found["sv_distance_m"] > settings.max_camera_offset_m, "dropped"] = "off_road"
        parts.append(found.assign(place=place))
    found = pd.concat(parts, ignore_index=True)
    if found.empty:
        raise InputError(f"imagery.street has no usable panorama on the roads of {', '.join(sorted(extracts))}")
    # Every place was offered the whole of a folder, and extracts may overlap.
    found = found.assign(is_dropped=found["dropped"] != "").sort_values(["is_dropped", "sv_distance_m", "place"])
    return found.drop_duplicates("intersection_id").sort_values(["place", "intersection_id"], ignore_index=True)


def _search(roads: "Roads", street: "StreetSource", settings: Sampling, threads: int, seed: int) -> list["Camera"]:
    """The panoramas round some random points of the roads, until there are enough for the caps."""
    caps = [cap for cap in (settings.max_per_place, settings.total) if cap]
    enough = 2 * min(caps, default=math.inf)  # The filters and the gaps between splits take some.
    reach_m = math.hypot(SEARCH_STEP_M / 2, settings.max_camera_offset_m)
    points = np.random.default_rng(seed).permutation(roads.points(SEARCH_STEP_M)).tolist()
    cameras: dict[str, Camera] = {}
    failures = []

    def near(point: list[float]) -> list["Camera"]:
        return street.near(point[0], point[1], reach_m, ())

    for start in range(0, len(points), SEARCHES_AT_ONCE):
        for reply in concurrently(near, points[start : start + SEARCHES_AT_ONCE], threads, "Finding panoramas"):
            if isinstance(reply, UnavailableError):
                failures.append(str(reply))
            else:
                cameras |= {camera.id: camera for camera in reply}
        if len(cameras) >= enough or (failures and not cameras):
            break
    if failures and not cameras:
        raise InputError(f"look-ups of panoramas failed; run again to retry them: {failures[0]}")
    if failures:
        mark_incomplete("some look-ups of panoramas failed")
        warnings.warn(f"{len(failures):,} look-ups failed; the next run tries them again. {failures[0]}", stacklevel=2)
    return list(cameras.values())


class Roads:
    """The streets of an OSM file as straight pieces, in metres east and north of one of their nodes."""

    def __init__(self, extract: Path) -> None:
        self.network = read_network(extract, is_street)
        located, neighbours = self.network.locations, self.network.neighbours
        pieces = [(a, b) for a in sorted(neighbours) for b in neighbours[a] if a < b and a in located and b in located]
        self._pieces = [(a, b) for a, b in pieces if located[a] != located[b]]
        if not self._pieces:
            raise InputError(f"{extract}: holds no public road; choose an extract that holds streets")
        ends = np.array([(located[a], located[b]) for a, b in self._pieces])
        self._origin = ends[np.argsort(ends[:, 0, 1])[len(ends) // 2], 0]
        self._scale = np.array(metres_per_degree(self._origin[1]), float)
        self._lines = shapely.linestrings(self._metres(ends))
        self._tree = shapely.STRtree(self._lines)

    def _metres(self, lng_lat: Any) -> np.ndarray:
        lng, lat = np.moveaxis(np.asarray(lng_lat, float), -1, 0)
        return (np.stack([unwrap(lng, self._origin[0]), lat], axis=-1) - self._origin) * self._scale

    def _lat_lng(self, metres: np.ndarray) -> tuple[float, float]:
        lng, lat = (metres / self._scale + self._origin).tolist()
        return round(lat, 9), round(math.remainder(lng, 360), 9)

    def points(self, step_m: float) -> list[tuple[float, float]]:
        """The latitude and longitude of one point of road in each square, `step_m` wide, that has any."""
        metres = shapely.get_coordinates(shapely.segmentize(self._lines, step_m / 2))
        _, first = np.unique(metres // step_m, axis=0, return_index=True)
        return [self._lat_lng(point) for point in metres[first]]

    def site(self, camera: "Camera", settings: Sampling, place: str) -> dict[str, Any]:
        """The camera's row: its street, the nearest point of that, and the azimuths of the ways from there."""
        spot = shapely.Point(self._metres((camera.lng, camera.lat)))
        near = self._tree.query(spot, "dwithin", settings.max_camera_offset_m).tolist() or [self._tree.nearest(spot)]
        # A road in the open is likelier than the tunnel beneath it.
        piece = min(near, key=lambda each: (is_tunnel(self._way(each).tags), self._lines[each].distance(spot), each))
        line, way = self._lines[piece], self._way(piece)
        foot = shapely.get_coordinates(line.interpolate(line.project(spot)))[0]
        lat, lng = self._lat_lng(foot)

        a, b = self._pieces[piece]
        onward = [list(self._azimuths(foot, *ends)) for ends in ((a, b), (b, a))]
        azimuths: list[float] = []
        # Of two ways too close to tell apart, the straighter keeps its arrow.
        for azimuth in [onward[0][0], onward[1][0], *onward[0][1:], *onward[1][1:]]:
            if step := settings.round_to_deg:
                azimuth = float(round(azimuth / step) * step % 360)
            if all(angle_between(azimuth, other) >= settings.min_angle_deg for other in azimuths):
                azimuths.append(azimuth)
        return {
            "intersection_id": f"camera{fingerprint(camera.id, camera.lat, camera.lng)[:10]}",
            "cluster": f"{way.tags.get('name') or f'way {way.id}'}, {place}",
            **{"lat": lat, "lng": lng, "azimuths": sorted(azimuths), "tunnel": is_tunnel(way.tags)},
            **{"arms": len(azimuths), "narrowest": min(gaps(azimuths))},
            **{"sv_pano_id": camera.id, "sv_lat": camera.lat, "sv_lng": camera.lng},
            "sv_distance_m": round(camera.metres_from(lat, lng), 3),
        }

    def _way(self, piece: int) -> Any:
        a, b = self._pieces[piece]
        return self.network.neighbours[a][b]

    def _azimuths(self, foot: np.ndarray, behind: int, ahead: int) -> Iterator[float]:
        """Degrees clockwise from true north of each way from `foot` through the node `ahead`, the straightest first."""
        located = self.network.locations
        along = compass(WGS84.inv(*located[behind], *located[ahead])[0])
        lat, lng = self._lat_lng(foot)
        found = []
        for end in self._ends(foot, ahead, 0, {behind}):
            azimuth, _, metres = WGS84.inv(lng, lat, *self._lat_lng(end)[::-1])
            found.append(compass(azimuth) if metres > 1 else along)  # The camera may stand at a dead end.
        for azimuth in sorted(found, key=lambda each: angle_between(each, along)):
            yield compass(round(azimuth, 3))

    def _ends(self, here: np.ndarray, node: int, walked_m: float, passed: set[int]) -> Iterator[np.ndarray]:
        """Where each walk from `here` through `node` ends: after ARROW_M, or at a dead end or a far junction."""
        there = self._metres(self.network.locations[node])
        step_m = math.dist(here, there)
        if walked_m + step_m > ARROW_M:
            yield here + (there - here) * (ARROW_M - walked_m) / step_m
            return
        walked_m += step_m
        onward = [each for each in self.network.neighbours[node] if each in self.network.locations]
        onward = [each for each in onward if each not in passed]
        if not onward or (len(onward) > 1 and walked_m > NEAR_M):
            yield there
            return
        for each in onward:
            yield from self._ends(there, each, walked_m, passed | {node})
