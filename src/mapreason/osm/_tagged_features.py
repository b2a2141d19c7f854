"""An extract's features with all their tags, names among them, and its points of interest."""

from pathlib import Path
from typing import Any

import osmium
import shapely

from ._extract import Box, snapshot
from ._scene.features import Feature, Features, _hidden, read_features


def read_tagged_features(extract: Path) -> tuple[Features, list[Box]]:
    """As `read_features`, with every tag and every tagged node; and the boxes that the file says it covers."""
    points, tags = [], {}
    with snapshot(extract) as opened:
        features = read_features(opened)
        entities: Any = osmium.FileProcessor(opened.file).with_filter(osmium.filter.EmptyTagFilter())
        for entity in entities:
            if not entity.is_node():
                if "name" in entity.tags:
                    tags[entity.type_str(), entity.id] = dict(entity.tags)
            elif entity.location.valid():
                points.append(Feature(entity.id, dict(entity.tags), shapely.Point(entity.lon, entity.lat)))

    def whole(feature: Feature, kinds: str) -> Feature:
        # A way and a relation may share a number, but hardly their tags as well.
        known = feature.tags.items() - {("area", "yes")}
        found = (tags.get((kind, feature.id), {}) for kind in kinds)
        return feature._replace(tags=next((each for each in found if known <= each.items()), {}) | feature.tags)

    points = sorted((point for point in points if not _hidden(point.tags)), key=lambda point: point.id)
    lines, areas = [whole(line, "w") for line in features.lines], [whole(area, "wr") for area in features.areas]
    return Features(points, lines, areas), opened.boxes
