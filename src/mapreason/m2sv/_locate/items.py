"""An item is one camera on a map of one width. A camera has the same view at every width."""

import io
import random
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from .._sampling.sample import MIN_MAPPED_SHARE
from .cameras import Camera, along_roads, held_out, in_turn, placed, read_photographs
from .ground import Square, outline, square_for
from .pictures import PANORAMA_REACH_M, Picture, Pictures
from .settings import Locating


def choose_cameras(
    roads: Mapping[str, pd.DataFrame],
    blueprint: pd.DataFrame | None,
    map_width_m: float,
    settings: Locating,
    pictures: Pictures,
    seed: int,
) -> list[Camera]:
    if settings.photographs:
        listed = placed(read_photographs(settings.photographs), roads)
        if len(listed) > settings.cameras:
            left = f"only the first {settings.cameras:,} of its {len(listed):,} photographs are used"
            warnings.warn(f"{settings.photographs.name}: {left}; raise locate.cameras", stacklevel=3)
        return listed[: settings.cameras]
    spots = {place: held_out(points, blueprint, map_width_m) for place, points in roads.items()}
    turn, settle, patience = settings.max_turn_deg, pictures.settle, pictures.patience
    cameras = in_turn({x: along_roads(x, spots[x], turn, seed, settle, patience) for x in spots}, settings.cameras)
    if len(cameras) < settings.cameras:
        needs = f"{settings.min_buildings} buildings in sight (locate.min_buildings)"
        needs = needs if pictures.source == "rendered" else f"a panorama within {PANORAMA_REACH_M} m"
        problem = f"only {len(cameras):,} of {settings.cameras:,} cameras were found on a test road with {needs}"
        if not cameras:
            raise InputError(f"locate: {problem}")
        warnings.warn(problem, stacklevel=3)
    return cameras


def make_items(
    cameras: list[Camera],
    roads: Mapping[str, pd.DataFrame],
    settings: Locating,
    pictures: Pictures,
    folder: Path,
    seed: int,
) -> pd.DataFrame:
    """Make the pictures, and return the items camera by camera. Those whose pictures cannot be had are left out.

    So are those whose drawn map would be largely blank, past the edge of its extract.
    A camera takes the first map that shows it, so that a wide map is drawn, or bought, once for many cameras.
    """
    views = [pictures.view(camera) for camera in cameras]
    squares: dict[tuple[str, int], list[Square]] = {}
    maps: dict[Square, Picture] = {}
    outlines = {place: outline(roads[place]) for place in {camera["place"] for camera in cameras}}
    mapped: dict[Square, float] = {}
    pairs, blank = [], Counter[int]()
    for camera, view in zip(cameras, views, strict=True):
        for width in settings.widths_m:
            earlier = squares.setdefault((camera["place"], width), [])
            if not (square := next((each for each in earlier if each.shows(camera)), None)):
                chance = random.Random(f"square {seed} {camera['name']} {width}")
                earlier.append(square := square_for(camera, width, roads[camera["place"]], chance))
                maps[square] = pictures.map(square, camera)
                mapped[square] = square.mapped_share(outlines[camera["place"]])
            if maps[square].source is None and mapped[square] < MIN_MAPPED_SHARE:
                blank[width] += 1
            else:
                pairs.append((camera, view, square))
    if blank:
        counts = ", ".join(f"{count:,} at {width:,} m" for width, count in sorted(blank.items()))
        problem = f"over {1 - MIN_MAPPED_SHARE:.0%} of their map would lie past the edge of the extract ({counts})"
        if not pairs:
            raise InputError(f"locate: no items, as {problem}; lower locate.widths_m, or use a larger extract")
        warnings.warn(f"Some items are left out, as {problem}. A larger extract would hold them.", stacklevel=3)
    pictures.approve([picture for _, view, square in pairs for picture in (view, maps[square])])

    failed: dict[Path, str] = {}
    # Place by place, from the one whose scene is still in memory. No map is bought for a view that cannot be had.
    for place in reversed(list(roads)):
        here = [(view, maps[square]) for camera, view, square in pairs if camera["place"] == place]
        failed |= pictures.make([view for view, _ in here])
        failed |= pictures.make([sheet for view, sheet in here if view.path not in failed])

    rows, lost, grounds = [], Counter[str](), {}
    for camera, view, square in pairs:
        if square not in grounds:
            grounds[square] = _stored(square.roads(roads[camera["place"]]), folder)
        stored, sheet = grounds[square], maps[square]
        if cause := failed.get(view.path) or failed.get(sheet.path) or (not stored and "its map has no public road"):
            lost[cause] += 1
            continue
        name, width, (x, y) = camera["name"], square.width_m, square.xy(camera["lat"], camera["lng"]).round(2)
        rows.append(
            {"id": f"{name}/{width}", "camera": name, "width_m": width, "cluster": sheet.path.stem}
            | {"place": camera["place"], "source": pictures.source, "x": x, "y": y, "heading": camera["answer_heading"]}
            | {"lat": camera["lat"], "lng": camera["lng"], "fov": camera.get("fov", pictures.fov)}
            | {"side": pictures.side(width), "mapped": round(mapped[square], 3)}
            | {"image_map": sheet.path, "image_sv": view.path}
            | {"roads": stored, "credit": " ".join(dict.fromkeys([view.credit, sheet.credit]))}
        )
    for cause, count in lost.most_common(5):
        if not rows:
            raise InputError(f"locate: no item could be made; {count:,} of {len(pairs):,} fail with: {cause}")
        warnings.warn(f"{count:,} of {len(pairs):,} items are left out: {cause}", stacklevel=3)
    return pd.DataFrame(rows)


def _stored(roads: np.ndarray, folder: Path) -> str:
    """The name of a file of road points, or "" if there are none."""
    if not len(roads):
        return ""
    np.save(encoded := io.BytesIO(), roads := roads.round(1))
    write_whole(folder / (name := f"{fingerprint(roads.tolist())}.npy"), encoded.getvalue())
    return name
