"""What a map sheet can show, and where an extract has enough of it."""

import functools
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import shapely
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from ..osm import Features, geometries, metres_per_degree, read_tagged_features, unwrap

# What a sheet can show, by OpenStreetMap tag, and how each thing looks.

MAP_WIDTH, MAP_HEIGHT = 1160, 960
HARD_ZOOM = 2.5  # A hard sheet has this many times the pixels a side, and symbols and lettering no larger.
SYMBOL_RADIUS = 12
MAX_NAME_CHARACTERS = 34
INK, PAPER, LAND, BUILDING = "#1d1d1d", "#ffffff", "#f6f3ec", "#dcd5cb"

URBAN, NATURAL = "Urban", "Natural World"
# No legend entry is a word of another, so that a judge who compares text cannot confuse two.
KINDS = {
    "bus stop": "highway=bus_stop",
    "tram stop": "railway=tram_stop",
    "metro entrance": "railway=subway_entrance",
    "taxi rank": "amenity=taxi",
    "parking": "amenity=parking",
    "bicycle hire": "amenity=bicycle_rental",
    "fuel station": "amenity=fuel",
    "pedestrian crossing": "highway=crossing",
    "turning circle": "highway=turning_circle",
    "cafe": "amenity=cafe",
    "restaurant": "amenity=restaurant",
    "pub": "amenity=pub amenity=bar",
    "hotel": "tourism=hotel tourism=hostel",
    "bank": "amenity=bank",
    "pharmacy": "amenity=pharmacy",
    "grocery": "shop=supermarket shop=convenience",
    "post box": "amenity=post_box",
    "school": "amenity=school amenity=kindergarten amenity=childcare building=school",
    "library": "amenity=library",
    "museum": "tourism=museum tourism=gallery",
    "theatre": "amenity=theatre",
    "place of worship": "amenity=place_of_worship",
    "monument": "historic=memorial historic=monument",
    "artwork": "tourism=artwork",
    "fountain": "amenity=fountain",
    "playground": "leisure=playground",
    "sports pitch": "leisure=pitch",
    "viewpoint": "tourism=viewpoint",
    "summit": "natural=peak",
    "boulder": "natural=stone",
    "bench": "amenity=bench",
    "toilets": "amenity=toilets",
}
OUTDOORS = tuple(KINDS)[tuple(KINDS).index("monument") :]
TRANSPORT = tuple(KINDS)[: tuple(KINDS).index("cafe")]
# In drawing order: (tags, colour).
COVERS = {
    "industry": ("landuse=industrial", "#e3d3ea"),
    "farmland": ("landuse=farmland landuse=vineyard landuse=orchard landuse=greenhouse_horticulture", "#f7e59b"),
    "parkland": ("leisure=park leisure=garden leisure=dog_park landuse=grass landuse=meadow", "#cdebb0"),
    "cemetery": ("landuse=cemetery", "#a9cfc6"),
    "scrub": ("natural=scrub natural=heath", "#c9c27f"),
    "woodland": ("natural=wood landuse=forest", "#86bb7d"),
    "water": ("natural=water waterway=riverbank waterway=dock landuse=reservoir landuse=basin", "#9ccbee"),
}
# In drawing order: (tags, colour, width in pixels, colour of the edges).
LINES = {
    "stream": ("waterway=stream waterway=river waterway=canal", "#4f9bd6", 3, None),
    "path": ("highway=footway highway=path highway=cycleway highway=track highway=service", "#bfae9a", 1.2, None),
    "railway": ("railway=rail", "#7d7d85", 1.6, None),
    "street": (
        "highway=residential highway=unclassified highway=living_street highway=pedestrian",
        *("#ffffff", 11, "#9a938a"),
    ),
    "main road": (
        " ".join(
            f"highway={rank} highway={rank}_link" for rank in ("motorway", "trunk", "primary", "secondary", "tertiary")
        ),
        *("#fcd9a4", 14, "#b08d57"),
    ),
}
ROADS = ("street", "main road")
SYMBOL_COLOURS = ("#d7191c", "#1f5fd0", "#00843d", "#ff8c00", "#8e2bb5", "#222222", "#f5d800", "#00b7c7")


def _star(radii: list[float], corners: int) -> shapely.Polygon:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return shapely.Polygon(np.column_stack([np.sin(angles), np.cos(angles)]) * np.resize(radii, corners)[:, None])


# Shape alone tells symbols apart, for readers who do not see colour. Each fits a circle of about unit radius; y is up.
SYMBOL_SHAPES = {
    "circle": _star([0.85], 48),
    "square": shapely.box(-0.75, -0.75, 0.75, 0.75),
    "triangle": _star([1.1], 3),
    "diamond": _star([1.1, 0.75], 4),
    "star": _star([1.15, 0.5], 10),
    "cross": shapely.box(-0.95, -0.33, 0.95, 0.33) | shapely.box(-0.33, -0.95, 0.33, 0.95),
    "hourglass": shapely.Polygon([(-0.8, 0.8), (0.8, 0.8), (0.15, 0), (0.8, -0.8), (-0.8, -0.8), (-0.15, 0)]),
}

_BY_TAG = {
    group: {tuple(tag.split("=")): name for name, tags in table.items() for tag in tags.split()}
    for group, table in {
        "kind": KINDS,
        "cover": {name: style[0] for name, style in COVERS.items()},
        "line": {name: style[0] for name, style in LINES.items()},
    }.items()
}


def classify(tags: dict[str, str], group: str) -> str | None:
    """The legend entry for these tags among those of a `group`: kind, cover or line."""
    return next((_BY_TAG[group][tag] for tag in sorted(tags.items()) if tag in _BY_TAG[group]), None)


def _font_file(face: str) -> str:
    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVuSans{face}.ttf"))


@functools.cache
def font(pixels: int, face: str = "") -> ImageFont.FreeTypeFont:
    """DejaVu Sans; `face` is "", "-Bold" or "-Oblique". The basic layout is the one that every Pillow has."""
    return ImageFont.truetype(_font_file(face), pixels, layout_engine=ImageFont.Layout.BASIC)


@functools.cache
def _letters() -> frozenset[str]:
    """What all three faces can draw, less right-to-left scripts, which the basic layout would write backwards."""
    codes = set.intersection(*(set(FT2Font(_font_file(face)).get_charmap()) for face in ("", "-Bold", "-Oblique")))
    letters = (letter for letter in map(chr, codes) if letter.isprintable())
    return frozenset(letter for letter in letters if unicodedata.bidirectional(letter) not in ("R", "AL"))


def label_text(tags: dict[str, str]) -> str:
    """The local name if a sheet can print it, else the English one, else nothing."""
    for key in ("name", "name:en"):
        name = unicodedata.normalize("NFC", " ".join(tags.get(key, "").split()))
        if 2 < len(name) <= MAX_NAME_CHARACTERS and _letters().issuperset(name) and any(map(str.isalpha, name)):
            return name
    return ""


# What an extract holds for a sheet, and the rectangles of it that are worth one.

# In order of preference: the first suits a city centre, and sparser places need wider sheets.
WIDTHS_M = (500, 700, 1000, 1400, 2000, 350)
HARD_WIDTHS_M = (1000, 700, 1400, 2000, 500)
MIN_STREETS, MIN_SPOTS, MIN_KINDS = 3, 12, 4
NEATLINE = shapely.box(-MAP_WIDTH / 2, -MAP_HEIGHT / 2, MAP_WIDTH / 2, MAP_HEIGHT / 2)
_DISTRICTS = ("suburb", "quarter", "neighbourhood", "village", "hamlet", "town")


def neatline(zoom: float) -> shapely.Polygon:
    """The edge of a map that has `zoom` times the usual pixels a side."""
    return shapely.transform(NEATLINE, lambda at: at * zoom)


class Thing(NamedTuple):
    layer: str  # spot, district, cover, building or line
    entry: str  # what the legend calls it
    name: str
    shape: Any


class Ground:
    """The things of one extract, in degrees."""

    def __init__(self, extract: Path) -> None:
        features, boxes = read_tagged_features(extract)
        things = _things(features)
        shapes = np.array([thing.shape for thing in things], dtype=object)
        self.lng = float(shapely.get_coordinates(shapes[0])[0, 0]) if things else 0.0
        shapes = shapely.transform(shapes, lambda at: np.column_stack([unwrap(at[:, 0], self.lng), at[:, 1]]))
        self.things = [thing._replace(shape=shape) for thing, shape in zip(things, shapes, strict=True)]
        self.index = shapely.STRtree(shapes)
        self.covered = shapely.box(*shapely.total_bounds(shapes)) if things else shapely.Polygon()
        stated = [shapely.box(unwrap(w, self.lng), s, unwrap(e, self.lng), n) for w, s, e, n in boxes]
        if (both := shapely.union_all(stated) & self.covered).area:
            self.covered = both


@dataclass(frozen=True)
class Frame:
    """The ground under one sheet. Its pixels count from the centre, x to the east and y to the north."""

    ground: Ground
    lng: float
    lat: float
    width_m: int
    zoom: float = 1

    @property
    def metres_per_pixel(self) -> float:
        return self.width_m / (MAP_WIDTH * self.zoom)

    @property
    def _pixels_per_degree(self) -> np.ndarray:
        return np.array(metres_per_degree(self.lat)) / self.metres_per_pixel

    @property
    def box(self) -> shapely.Polygon:
        return shapely.transform(neatline(self.zoom), lambda at: at / self._pixels_per_degree + (self.lng, self.lat))

    def things(self) -> list[Thing]:
        """What lies in the frame, in pixels, cut off a little beyond its edge."""
        found = [self.ground.things[row] for row in sorted(self.ground.index.query(self.box))]
        shapes = shapely.transform(
            np.array([thing.shape for thing in found], dtype=object),
            lambda at: (at - (self.lng, self.lat)) * self._pixels_per_degree,
        )
        shapes = shapely.intersection(shapely.make_valid(shapes), neatline(self.zoom).buffer(20, join_style="mitre"))
        return [thing._replace(shape=shape) for thing, shape in zip(found, shapes, strict=True) if shape]

    def district(self) -> str:
        """The nearest named district within a sheet's width, else the coordinates."""
        centre, reach = shapely.Point(self.lng, self.lat), self.width_m / metres_per_degree(self.lat)[0]
        near = (self.ground.things[row] for row in sorted(self.ground.index.query(centre.buffer(reach))))
        if districts := [thing for thing in near if thing.layer == "district"]:
            return min(districts, key=lambda thing: thing.shape.distance(centre)).name
        lng = unwrap(self.lng, 0)
        return f"{abs(self.lat):.3f}°{'S' if self.lat < 0 else 'N'} {abs(lng):.3f}°{'W' if lng < 0 else 'E'}"


def _things(features: Features) -> list[Thing]:
    things = []
    for feature in (*features.points, *features.areas):
        if kind := classify(feature.tags, "kind"):
            things.append(Thing("spot", kind, label_text(feature.tags), feature.geometry.point_on_surface()))
        elif feature.tags.get("place") in _DISTRICTS and (name := label_text(feature.tags)):
            things.append(Thing("district", "", name, feature.geometry.point_on_surface()))
    for area in features.areas:
        if "building" in area.tags:
            things.append(Thing("building", "building", "", area.geometry))
        elif cover := classify(area.tags, "cover"):
            things.append(Thing("cover", cover, label_text(area.tags), area.geometry))
    for line in features.lines:
        if entry := classify(line.tags, "line"):
            things.append(Thing("line", entry, label_text(line.tags) if entry in ROADS else "", line.geometry))
    if coast := [line for line in features.lines if line.tags.get("natural") == "coastline"]:
        from ..osm import sea_polygons

        lng, lat = coast[0].geometry.coords[0]
        scale = np.array(metres_per_degree(lat))

        def in_metres(at: np.ndarray) -> np.ndarray:
            return np.column_stack([unwrap(at[:, 0], lng) - lng, at[:, 1] - lat]) * scale

        roads = [line for line in features.lines if "highway" in line.tags]
        sea = sea_polygons(*(shapely.transform(geometries(lines), in_metres) for lines in (coast, roads)))
        triangles = shapely.polygons(sea / scale + (lng, lat))
        things += [Thing("cover", "water", "", triangle) for triangle in triangles]
    return things


def frames(ground: Ground, wanted: int, widths_m: tuple[int, ...] = WIDTHS_M) -> list[Frame]:
    """Frames that do not overlap and hold enough to ask about, best first, at the first scale that gives `wanted`."""
    most: list[Frame] = []
    for width in widths_m if ground.covered.area else ():
        most = max(most, *(_grid(ground, width, shift) for shift in (0.5, 0, 1)), key=len)
        if len(most) >= wanted:
            break
    return most


def _grid(ground: Ground, width_m: int, shift: float) -> list[Frame]:
    """The good cells of a grid that leaves the share `shift` of its spare room to the south-west."""
    low, high = np.reshape(ground.covered.bounds, (2, 2))
    cell = np.array([width_m, width_m * MAP_HEIGHT / MAP_WIDTH]) / metres_per_degree((low[1] + high[1]) / 2)
    origin = low + (high - low - np.maximum((high - low) // cell, 1) * cell) * shift
    spots = shapely.get_coordinates([thing.shape for thing in ground.things if thing.layer == "spot"])
    cells, counts = np.unique((spots - origin) // cell, axis=0, return_counts=True)
    scored = []
    for lng, lat in origin + (cells[counts >= MIN_SPOTS] + 0.5) * cell:
        frame = Frame(ground, float(lng), float(lat), width_m)
        if (frame.box & ground.covered).area > 0.85 * frame.box.area and (score := _interest(frame)):
            scored.append((score, frame))
    return [frame for _, frame in sorted(scored, key=lambda pair: -pair[0])]


def _interest(frame: Frame) -> float:
    """Higher for more streets, kinds of place and land cover; 0 for too few."""
    box, entries, streets, green = frame.box, defaultdict(set), set(), 0.0
    for row in sorted(frame.ground.index.query(box, predicate="intersects")):
        thing = frame.ground.things[row]
        entries[thing.layer].add(thing.entry)
        if thing.layer == "line" and thing.name:
            streets.add(thing.name)
        elif is_green(thing):
            green += shapely.clip_by_rect(thing.shape, *box.bounds).area / box.area
    if len(streets) < MIN_STREETS or len(entries["spot"]) < MIN_KINDS:
        return 0
    return min(len(streets), 15) + min(len(entries["spot"]), 10) + 30 * min(green, 0.3)


def is_green(thing: Thing) -> bool:
    return thing.layer == "cover" and thing.entry in COVERS.keys() - {"industry"}
