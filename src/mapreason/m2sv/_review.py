"""A run of m2sv for those who read its results."""

from pathlib import Path
from typing import Any

import pandas as pd

from .._core import formats
from .._core.files import fingerprint
from .._core.review import TAG_COLUMNS, Review, listed
from ._dataset.card import credits_no_licence, holds_unlicensed, read_about, stored_rows
from ._locate.settings import FOLDER as LOCATE
from ._release.hub import copied_images
from ._scoring.scores import benchmark_version, combine, read_stages

TAGS, HUB_IMAGES, EXPERIMENTS = "failure_tags.parquet", "hub-images", "scores/experiments"
FURTHER_FILES = (TAGS, f"{HUB_IMAGES}/items.json", "scores")
QUESTION = "Along which arrow does the camera look?"
TASK = (
    "We evaluate on the m2sv task [@shin2026m2sv]: given a north-up map of a road junction with a lettered arrow along "
    "each road, and a street view from that junction, name the arrow along which the camera looks. Items that share a "
    "junction form one cluster, and chance is the mean of 1/K over items with K arrows."
)
WALLS = {
    "matched": " A building's walls have the colour of its roof on the map, so colour alone answers many items.",
    "unrelated": " The colour of a building's walls is unrelated to that of its roof on the map.",
}


def may_share(folder: Path) -> bool:
    """Whether all the imagery in a run's `folder` has a licence. The authors' is Google's, and has none."""
    # Notebook 14 has pictures of its own, and gives their licences in their credits.
    located = folder / LOCATE / "items.csv"
    if located.is_file() and credits_no_licence(located.read_text("utf-8", "replace")):
        return False
    return not (folder / HUB_IMAGES).exists() and not holds_unlicensed(folder / "dataset")


def review(folder: Path) -> Review:
    scores = _scores(folder)
    items = scores.drop_duplicates(["dataset", "id"]).reset_index(drop=True)
    rows = stored_rows(folder / "dataset")
    built, copied = {row["id"]: row for row in rows}, copied_images(folder / HUB_IMAGES)

    def pictured(item: Any) -> tuple[list[str], str]:
        if names := copied.get(item.dataset, {}).get(item.id):
            return [f"{folder / HUB_IMAGES}/{name}" for name in names], "Imagery from the m2sv authors' data set."
        if (row := built.get(item.id)) and row["answer"] == item.answer:
            return [row["image_map"], row["image_sv"]], row["credit"]
        return [], ""

    pictures = [pictured(item) for item in items[["dataset", "id", "answer"]].itertuples()]
    arrows = [
        {label: round(float(turn), 1) for label, turn in zip(labels, azimuths, strict=True)}
        if pd.api.types.is_list_like(azimuths)
        else {}
        for labels, azimuths in zip(items["labels"], items["azimuths"], strict=True)
    ]
    timed = scores.reindex(columns=["dataset", "id", "tertile"]).dropna().drop_duplicates(["dataset", "id"])
    thirds = items[["dataset", "id"]].merge(timed.astype("str"), how="left")["tertile"] + ", by people's time"
    items = items[["dataset", "id", "answer", "provenance"]].assign(
        question=QUESTION,
        images=[paths for paths, _ in pictures],
        credit=[credit for _, credit in pictures],
        arrows=arrows,
        identity=[f"{right} {sorted(each.items())}" for right, each in zip(items["answer"], arrows, strict=True)],
        Difficulty=listed(thirds, items["n_options"].map("{:.0f} arrows".format, na_action="ignore")),
        Place=listed(items["place"]),
    )
    names = ("Map, north at the top", "Street view")
    about = read_about(folder / "dataset", rows) if rows else {"settings": {}}
    task, facets = TASK + _origin(about, rows), ("Difficulty", "Place")
    built_with = {key: value for key, value in about["settings"].items() if key == "rendering"}
    return Review(scores, items, task, names, facets, _tags(folder, scores), built_with)


def _scores(folder: Path) -> pd.DataFrame:
    """With the runs that a notebook keeps off the leaderboard, by saving them as the stage experiments/NUMBER."""
    scores = read_stages(folder)
    for path in sorted((folder / EXPERIMENTS).glob("*.parquet")):
        further = formats.SCORES.read_table(path, f"run notebook {path.stem} again with --force")
        if further.attrs.get("benchmark") == benchmark_version(folder):
            scores = combine([scores, further[~further["run"].isin(scores["run"])].assign(notebook=path.stem)])
    return scores


def _origin(about: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    if not rows:
        return " The items are those that its authors released."
    places = sorted({row["place"] for row in rows})
    where = ", ".join(places) if len(places) <= 5 else len(places)
    settings = about["settings"]
    sources = [", ".join(sorted({row.get(column) or "" for row in rows})) for column in ("sv_source", "map_source")]
    details = {
        f"places: {where}": True,
        f"seed {settings.get('seed')}": "seed" in settings,
        "images of {size} px".format(size=settings.get("rendering", {}).get("size")): "rendering" in settings,
        "street views: {}; maps: {}".format(*sources): all(sources),
    }
    told = "; ".join(detail for detail, is_known in details.items() if is_known)
    walls = ""
    if any(row["source"] == "rendered" and (row.get("map_source") or "drawn") == "drawn" for row in rows):
        # A data set whose card names no cues has matched walls.
        walls = WALLS[settings.get("rendering", {}).get("cues", {}).get("wall_colours", "matched")]
    return (
        f" We built the data set {about['name']}, of {len(rows):,} items, from OpenStreetMap [@openstreetmap] "
        f"({told}). It is not the paper's data set, and scores on the two do not compare.{walls}"
    )


def _tags(folder: Path, scores: pd.DataFrame) -> pd.DataFrame:
    """Those that notebook 10 kept, less any whose run has since said something else."""
    if not (folder / TAGS).is_file():
        return pd.DataFrame(columns=TAG_COLUMNS)
    from ._explain.failure_modes import traces  # With the study's server behind it, which most runs are spared.

    tags = formats.SCORES.read_table(folder / TAGS, "run notebook 10 again with --force")
    said = tags.merge(scores[["dataset", "run", "id", "raw", "reasoning"]])
    return said.loc[traces(said).map(fingerprint) == said["trace"], TAG_COLUMNS].drop_duplicates()
