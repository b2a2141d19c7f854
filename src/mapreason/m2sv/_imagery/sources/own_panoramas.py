"""A folder of the user's own geotagged 360° photographs."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ...._core.errors import InputError
from ...._core.files import file_digest
from ...._core.pictures import UNREADABLE, doubts
from ..._geometry import angle_between
from ..panorama_views import cut_view, panorama_header
from ..protocol import Item
from ..rendering_settings import Rendering
from ..source import MAX_PIXELS, MAX_TILT_DEG, Camera, StreetSource, box_around
from .open_streets import HEADINGS_AGREE_DEG
from .own_panoramas_settings import Folder

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff")
GPS = ExifTags.GPS


class _UnusableError(Exception):
    """The message says what the photograph lacks."""


class FolderViews(StreetSource):
    def __init__(self, settings: Folder, rendering: Rendering) -> None:
        self._settings, self._rendering = settings, rendering
        self._cameras: list[Camera] = []
        self._tops: dict[str, float | None] = {}
        self._digests: dict[str, str] = {}
        self._editions: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        for path in sorted(settings.path.rglob("*")):
            name = path.relative_to(settings.path).as_posix()
            if any(part.startswith(".") for part in name.split("/")) or (path.is_dir() and not path.is_symlink()):
                continue
            try:
                self._add(path, name)
            except _UnusableError as problem:
                self.skipped[name] = str(problem)
            except Image.DecompressionBombError:
                self.skipped[name] = f"over {MAX_PIXELS / 1e6:g} megapixels; scale it down"
            except (*UNREADABLE, TypeError, ArithmeticError):
                self.skipped[name] = "the picture or its tags cannot be read"
        if not self._cameras:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(self.skipped.items())[:5])
            raise InputError(f"{settings.path}: holds no usable 360° photograph ({', '.join(SUFFIXES)}){reasons}")
        self._points = np.array([(camera.lng, camera.lat) for camera in self._cameras])

    def _add(self, path: Path, name: str) -> None:
        if path.is_dir():
            raise _UnusableError("a link to a folder, which is not followed")
        if path.suffix.lower() not in SUFFIXES:
            raise _UnusableError("not a JPEG, PNG, WebP or TIFF file; if it is a panorama, convert it with its tags")
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            exif, xmp = image.getexif(), dict(_leaves(image.getxmp()))
            gps, header = exif.get_ifd(ExifTags.IFD.GPSInfo), panorama_header(path)
            corrected = header.edition or header.turn > 1 or image.has_transparency_data
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
        top = _top(xmp, *header.size)
        tilt = (math.remainder(float(xmp.get(f"Pose{axis}Degrees", 0)), 360) for axis in ("Pitch", "Roll"))
        if math.hypot(*tilt) > MAX_TILT_DEG:
            raise _UnusableError(f"tilted by over {MAX_TILT_DEG}°; level it first")
        lat, lng = _degrees(gps, GPS.GPSLatitude, "S"), _degrees(gps, GPS.GPSLongitude, "W")
        if not (abs(lat) <= 90 and abs(lng) <= 180 and (lat or lng)):
            raise _UnusableError("no GPS position")
        credit, date = self._settings.credit or "own photographs", str(taken)[:7].replace(":", "-")
        self._cameras.append(Camera(name, lat, lng, credit, self._settings.licence, date, self._heading(gps, xmp)))
        self._tops[name] = top
        self._editions[name] = "-seen" if corrected else ""  # Views cut from its pixels as stored are not reused.
        for doubt in doubts(header, None):
            warnings.warn(f"the panorama {name} is used, but look at it: {doubt}", stacklevel=2)

    def _heading(self, gps: dict[int, Any], xmp: dict[str, str]) -> float:
        """Of the centre column, in degrees clockwise from true north."""
        given = {"xmp": xmp.get("PoseHeadingDegrees"), "exif": gps.get(GPS.GPSImgDirection)}
        headings = {tag: float(value) for tag, value in given.items() if value is not None}
        choice = self._settings.heading_from
        # Cameras write 0 for unknown, so it counts only from a tag that the user vouches for.
        headings = {
            tag: value
            for tag, value in headings.items()
            if math.isfinite(value) and (tag == choice or (choice == "auto" and value != 0))
        }
        if "exif" in headings and _letter(gps.get(GPS.GPSImgDirectionRef)) == "M":
            if self._settings.declination_deg is not None:
                headings["exif"] += self._settings.declination_deg
            elif "xmp" in headings:
                del headings["exif"]
            else:
                raise _UnusableError("its heading is magnetic; set imagery.street.declination_deg")
        if not headings:
            raise _UnusableError("no heading in EXIF or XMP; if 0 does mean north, set imagery.street.heading_from")
        if len(headings) == 2 and angle_between(headings["xmp"], headings["exif"]) > HEADINGS_AGREE_DEG:
            raise _UnusableError("its EXIF and XMP headings disagree; choose with imagery.street.heading_from")
        return next(iter(headings.values())) % 360

    def near(self, lat: float, lng: float, within_m: float, gone: Sequence[str]) -> list[Camera]:
        box = box_around(lat, lng, within_m + 1)
        inside = ((self._points >= box[:2]) & (self._points <= box[2:])).all(axis=1)
        return [self._cameras[number] for number in np.flatnonzero(inside)]

    def identity(self, item: Item) -> object:
        name = item["camera"].id
        if name not in self._digests:
            self._digests[name] = file_digest(self._settings.path / name) + self._editions[name]
        turn = round((item["answer_heading"] - item["camera"].heading) % 360, 3)
        return [self._digests[name], turn, self._rendering.fov]

    def image(self, item: Item) -> Image.Image:
        camera = item["camera"]
        turn = item["answer_heading"] - camera.heading
        return cut_view(self._settings.path / camera.id, turn, self._rendering, self._tops[camera.id])


def _leaves(tree: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _leaves(branch, key)
    elif isinstance(tree, list):
        for branch in tree:
            yield from _leaves(branch, name)
    elif tree is not None:
        yield name, tree


def _letter(reference: object) -> str:
    return str(reference or "").strip("\0 ").upper()[:1]


def _degrees(gps: dict[int, Any], tag: int, negative: str) -> float:
    """Signed degrees from a GPS tag, whose hemisphere is in the tag before it."""
    if tag not in gps or not (hemisphere := _letter(gps.get(tag - 1))):
        raise _UnusableError("no GPS position")
    degrees = sum(float(part) / 60**place for place, part in enumerate(gps[tag]))
    return -degrees if hemisphere == negative else degrees


def _top(xmp: dict[str, str], width: int, height: int) -> float | None:
    """The share of the sphere's height that is cut off above the picture, if its tags say."""
    full_width = float(xmp.get("FullPanoWidthPixels", 0))
    if full_width and float(xmp.get("CroppedAreaImageWidthPixels", full_width)) < 0.995 * full_width:
        raise _UnusableError("a partial panorama, of less than 360°")
    if full_width and abs(float(xmp.get("CroppedAreaLeftPixels", 0))) > 0.005 * full_width:
        raise _UnusableError("its GPano tags shift it sideways, so its heading is in doubt")
    tagged_width, tagged_height = (float(xmp.get(f"CroppedAreaImage{side}Pixels", 0)) for side in ("Width", "Height"))
    if tagged_width and tagged_height and not math.isclose(tagged_width / tagged_height, width / height, rel_tol=0.02):
        raise _UnusableError("cropped since its GPano tags were written")
    equirectangular = xmp.get("ProjectionType", "equirectangular").lower() == "equirectangular"
    if not equirectangular or width < 1.98 * height or (not full_width and width > 2.02 * height):
        raise _UnusableError(f"not an equirectangular 360° picture ({width} x {height})")
    return (
        float(xmp["CroppedAreaTopPixels"]) / (full_width / 2) if full_width and "CroppedAreaTopPixels" in xmp else None
    )
