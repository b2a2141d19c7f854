"""Small OSM files, laid out in metres east and north of an origin."""

import math
from xml.sax.saxutils import quoteattr

from pyproj import Geod

GEOD = Geod(ellps="WGS84")


def towards(azimuth, metres=100):
    return metres * math.sin(math.radians(azimuth)), metres * math.cos(math.radians(azimuth))


class Town:
    """Roads that share a point share a node. The first point mentioned is node `first_id`."""

    def __init__(self, lat=48.0, lng=11.0, first_id=1, step=1):
        self.lat, self.lng, self.first_id, self.step = lat, lng, first_id, step
        self.nodes, self.ways = {}, []

    def degrees(self, east, north):
        lng, lat, _ = GEOD.fwd(self.lng, self.lat, math.degrees(math.atan2(east, north)), math.hypot(east, north))
        return round(lng, 7), round(lat, 7)

    def node(self, point):
        return self.nodes.setdefault(point, self.first_id + self.step * len(self.nodes))

    def road(self, *points, attributes="", **tags):
        self.ways.append(([self.node(point) for point in points], {"highway": "residential"} | tags, attributes))
        return self

    def star(self, *azimuths):
        for azimuth in azimuths:
            self.road((0, 0), towards(azimuth))
        return self

    def grid(self, columns, rows, block=100, overhang=50):
        """`columns` by `rows` crossings, from the origin to the north-east."""
        xs, ys = ([-overhang, *range(0, n * block, block), (n - 1) * block + overhang] for n in (columns, rows))
        for x in xs[1:-1]:
            self.road(*((x, y) for y in ys))
        for y in ys[1:-1]:
            self.road(*((x, y) for x in xs))
        return self

    def save(self, path, boxes=(), without=(), backwards=False):
        """`boxes` are (west, south, east, north) in metres; `without` are points whose nodes were clipped away."""
        header = [
            '<bounds minlon="{}" minlat="{}" maxlon="{}" maxlat="{}"/>'.format(*self.degrees(w, s), *self.degrees(e, n))
            for w, s, e, n in boxes
        ]
        body = [
            '<node id="{}" lon="{}" lat="{}"/>'.format(node, *self.degrees(*point))
            for point, node in self.nodes.items()
            if point not in without
        ]
        for number, (nodes, tags, attributes) in enumerate(self.ways, start=1):
            children = [f'<nd ref="{node}"/>' for node in nodes]
            children += [f'<tag k="{key}" v={quoteattr(value)}/>' for key, value in tags.items()]
            body.append(f'<way id="{number * self.step}" {attributes}>{"".join(children)}</way>')
        lines = ['<osm version="0.6">', *header, *(reversed(body) if backwards else body), "</osm>"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    def elements(self):
        """The town as Overpass sends it."""
        nodes = [
            {"type": "node", "id": node} | dict(zip(("lon", "lat"), self.degrees(*point), strict=True))
            for point, node in self.nodes.items()
        ]
        ways = [{"type": "way", "id": i, "nodes": way[0], "tags": way[1]} for i, way in enumerate(self.ways, start=1)]
        return nodes + ways
