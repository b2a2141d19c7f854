"""A run's items and answers in one form for all benchmarks, as the viewer, `compare` and `methods` take them."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

TAG_COLUMNS = ["dataset", "run", "id", "mode", "tagger", "kind", "quote"]


@dataclass(frozen=True)
class Review:
    """`scores` is the score table, with the number of the `notebook` that made each row.

    `items` has a row for each `dataset` and `id` in it, with `question`, `answer`, `credit`, the paths of any `images`,
    and `identity`: a text that is equal for the same question anywhere, whatever its pictures. It may have `arrows`,
    from each letter to its degrees clockwise from the first image's top. `facets` are its columns to filter by, of
    which each cell is a list of texts. `tags` are failure modes, in TAG_COLUMNS. `task` tells it all in a sentence or
    two, which cite as [@key] the BibTeX entries of `_run/static/references.bib`. `built_with` has the profile's
    keys as the items were made, where the records of the notebooks may say otherwise.
    """

    scores: pd.DataFrame
    items: pd.DataFrame
    task: str = ""
    image_names: tuple[str, ...] = ()
    facets: tuple[str, ...] = ()
    tags: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=TAG_COLUMNS))
    built_with: dict[str, Any] = field(default_factory=dict)


def listed(*columns: pd.Series) -> list[list[str]]:
    """A facet's cells: for each row, those of its values in `columns` that are not blank."""
    return [[text for text in row if isinstance(text, str) and text] for row in zip(*map(list, columns), strict=True)]
