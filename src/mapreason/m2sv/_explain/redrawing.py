"""The items of a drawn benchmark, drawn again with a cue changed and all else held."""

from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from ..._core.errors import InputError
from ...osm._cues import Cues
from .._blueprint import read_blueprint
from .._dataset.images import Job, image_names
from .._dataset.stored import is_whole
from .._dataset.workers import Workers
from .._imagery.protocol import Item
from .._imagery.rendered import RenderedImagery
from .._matcher.model import EXTRA_BLUEPRINT, for_extra_views

IMAGES = Path("probes", "images")
# Fewer are drawn sooner than other processes could start.
_FEWEST_FOR_WORKERS = 500


def redraw(items: pd.DataFrame, imagery: RenderedImagery, folder: Path | str, **cues: Any) -> pd.DataFrame:
    """`items` of the run in `folder`, with the images that they have under other `cues`, such as `trees="map"`.

    `imagery` is what drew them, and its other cues stay. They are rows of `built_items` or `matcher_items`.
    Each image is drawn once, and one that the change leaves alone is the item's own file.
    """
    redrawing = Redrawing(imagery, Path(folder))
    if reason := redrawing.obstacle(items):
        raise InputError(f"these items cannot be drawn again: {reason}")
    images = [redrawing.add(row, cues, bare_map=True) for row in items.to_dict("records")]
    redrawing.make()
    return items.assign(**pd.DataFrame(images, items.index))


class Redrawing:
    """Collects the images that are wanted, so that `make` loads each place once."""

    def __init__(self, imagery: RenderedImagery, folder: Path) -> None:
        self._imagery, self._folder = imagery.as_built(folder / "dataset"), folder.absolute()
        self._cues = self._imagery.settings.cues
        self._jobs: dict[Path, Job] = {}

    @cached_property
    def _poses(self) -> dict[str, Any]:
        paths = [self._folder / name for name in (EXTRA_BLUEPRINT, "blueprint.jsonl")]
        return {row["id"]: row for path in paths if path.exists() for row in read_blueprint(path).to_dict("records")}

    def obstacle(self, items: pd.DataFrame) -> str:
        """Why the cues of these items cannot be changed, or nothing if they can."""
        if (items["source"] != "rendered").any() or (items.filter(["map_source"]) != "drawn").any(axis=None):
            return "only drawings have cues to change, and this data set holds photographs"
        for row in items.to_dict("records"):
            pose = self._poses.get(row["id"])
            if not pose or image_names(pose, self._drew(row))["image_sv"] != Path(row["image_sv"]).name:
                return "the data set was drawn from other `rendering` settings or extracts; run notebook 02 again"
        return ""

    def add(self, row: Item, changes: Mapping[str, Any], bare_map: bool = False) -> dict[str, Any]:
        """The path of each of an item's images under the `changes` of cues. Its `image_base` is made if `bare_map`."""
        imagery = self._drew(row).with_cues(Cues.model_validate(self._cues.model_dump() | dict(changes)))
        item = {**self._poses[row["id"]], "imagery": imagery}
        names = image_names(item, imagery)
        paths = {x: row[x] if name == Path(row[x]).name else self._folder / IMAGES / name for x, name in names.items()}
        base = paths["image_base"] if bare_map else paths.pop("image_base")
        self._jobs |= {path: Job(column, path, item, base) for column, path in paths.items()}
        return {"image_base": None} | paths

    def make(self) -> None:
        missing = [job for job in self._jobs.values() if not is_whole(job.path)]
        alone = {"workers": 1} if len(missing) < _FEWEST_FOR_WORKERS else {}
        with Workers(_EachItemsOwn(self._imagery.settings.model_copy(update=alone))) as workers:  # type: ignore[arg-type]
            for _, batch in groupby(sorted(missing, key=_place_and_map), _place_and_map):
                workers.submit(list(batch))
            workers.finish()

    def _drew(self, row: Item) -> RenderedImagery:
        return (
            self._imagery.with_settings(for_extra_views(self._imagery.settings)) if row.get("extra") else self._imagery
        )


def _place_and_map(job: Job) -> tuple[str, Path]:
    return job.item["place"], job.base


class _EachItemsOwn:
    """Draws each item with the imagery that it carries."""

    draws_both = True

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def overhead(self, item: Item) -> Image.Image:
        return item["imagery"].overhead(item)

    def street_view(self, item: Item) -> Image.Image:
        return item["imagery"].street_view(item)
