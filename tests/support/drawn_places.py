"""Small towns with things to see, and their two pictures."""

import math

import numpy as np
from osm_files import Town

from mapreason import m2sv

SIZE = 320


class Place(Town):
    """A town with more than roads. `turn` turns all of it clockwise about its origin."""

    def __init__(self, *where, turn=0, **numbering):
        super().__init__(*where, **numbering)
        self.turn, self.extra = math.radians(turn), []

    def degrees(self, east, north):
        cos, sin = math.cos(self.turn), math.sin(self.turn)
        return super().degrees(east * cos + north * sin, north * cos - east * sin)

    def way(self, *points, attributes="", **tags):
        self.ways.append(([self.node(point) for point in points], tags, attributes))
        return self

    def box(self, west, south, east, north, **tags):
        return self.way((west, south), (east, south), (east, north), (west, north), (west, south), **tags)

    def mark(self, point, key, value):
        lng, lat = self.degrees(*point)
        tag = f'<tag k="{key}" v="{value}"/>'
        self.extra.append(f'<node id="{9000 + len(self.extra)}" lon="{lng}" lat="{lat}">{tag}</node>')
        return self

    def building_of_ways(self, *numbers):
        members = "".join(f'<member type="way" ref="{number}" role=""/>' for number in numbers)
        tags = '<tag k="type" v="multipolygon"/><tag k="building" v="yes"/>'
        self.extra.append(f'<relation id="1">{members}{tags}</relation>')
        return self

    def pictures(self, folder, heading=0, at=(0, 0), width_m=160, cues=None, **saving):
        """The map and the street view, as arrays."""
        path = self.save(folder / "town.osm", **saving)
        path.write_text(path.read_text().replace("</osm>", "\n".join([*self.extra, "</osm>"])))
        imagery = m2sv.RenderedImagery(
            {"town": path}, m2sv.Rendering(size=SIZE, map_width_m=width_m, cues=cues or {"wall_colours": "matched"})
        )
        lng, lat = self.degrees(*at)
        item = {"place": "town", "lat": lat, "lng": lng, "sv_lat": lat, "sv_lng": lng, "answer_heading": heading}
        self.imagery, self.item, self.in_sight = imagery, item, imagery.in_sight(item)
        return np.asarray(imagery.overhead(item), int), np.asarray(imagery.street_view(item), int)


def crossroads(*where, **options):
    return Place(*where, **options).star(0, 90, 180, 270)


def changed(a, b, by=12):
    return np.abs(a - b).max(axis=2) > by


def busy(turn):
    town = Place(turn=turn).star(0, 75, 200).road((-60, 45), (80, 52), highway="primary", lanes="4")
    town.box(8, 12, 30, 36, building="yes").box(-22, 8, -10, 19, building="house").box(
        -40, 60, 9, 80, building="office"
    )
    town.way((-70, 20), (-28, 24), (-30, 38), (-55, 36), (-70, 20), natural="wood")
    town.way((-7, 22), (-7, 39), natural="tree_row").way((40, 140), (45, -100), natural="coastline")
    return town.mark((6, 9), "natural", "tree").mark((0, 10), "highway", "crossing")
