"""Looking through a run's items and answers."""

import math
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .._io import formats
from .._io.files import fingerprint
from ..evaluation import TAG_COLUMNS, Results
from .dataset import QUESTION_ANYWHERE
from .dataset_card import credits_no_licence, holds_unlicensed, read_about, stored_rows
from .failures import traces
from .release import copied_images
from .settings import LOCATE_FOLDER as LOCATE
from .tasks.arrows import ITEM_COLUMNS, ArrowTask, benchmark_version, combine, read_stages

# A run of m2sv for those who read its results.

TAGS, HUB_IMAGES, EXPERIMENTS = "failure_tags.parquet", "hub-images", "scores/experiments"
FURTHER_FILES = (TAGS, f"{HUB_IMAGES}/items.json", "scores")
FACETS = {"Difficulty": "difficulty", "Place": "place"}
SUMMARY_ANYWHERE = (
    "We evaluate on the m2sv task [@shin2026m2sv], at cameras that need not stand at a junction: given a north-up "
    "overhead view with lettered arrows, and a view from the ground, name the arrow along which the camera looks. "
    "Items of one street, or that lie close, form one cluster, and chance is the mean of 1/K over items with K arrows."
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


def saved_results(folder: Path | str) -> list[Results]:
    """The scores in a run's `folder` with their items, for each notebook that made some."""
    folder = Path(folder)
    scores = read_stages(folder).assign(on_leaderboard=True)
    for path in sorted((folder / EXPERIMENTS).glob("*.parquet")):
        further = formats.SCORES.read_table(path, f"run notebook {path.stem} again with --force")
        if further.attrs.get("benchmark") == benchmark_version(folder):
            further = further[~further["run"].isin(scores["run"])]
            scores = combine([scores, further.assign(notebook=path.stem, on_leaderboard=False)])
    if scores.empty:
        return []

    rows = stored_rows(folder / "dataset")
    about = read_about(folder / "dataset", rows) if rows else {"settings": {}}
    task = ArrowTask(_items(folder, scores, rows))
    if rows and rows[0]["question"].startswith(QUESTION_ANYWHERE):
        task.summary = SUMMARY_ANYWHERE
    task.summary, task.facets = task.summary + _origin(about, rows), FACETS
    built_with = {key: value for key, value in about["settings"].items() if key == "rendering"}
    found = []
    for (notebook, on_leaderboard), part in scores.groupby(["notebook", "on_leaderboard"], sort=False):
        part = part.drop(columns=["notebook", "on_leaderboard"]).reset_index(drop=True)
        found.append(Results(task, part, notebook, bool(on_leaderboard), _tags(folder, part), built_with))
    return found


def _items(folder: Path, scores: pd.DataFrame, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The items of `scores`, with the pictures that are at hand: the authors', or those of the data set's `rows`."""
    built, copied = {row["id"]: row for row in rows}, copied_images(folder / HUB_IMAGES)
    timed = scores.reindex(columns=["dataset", "id", "tertile"]).dropna()
    thirds = {(row.dataset, row.id): row.tertile for row in timed.itertuples()}
    items = scores.drop_duplicates(["dataset", "id"])[ITEM_COLUMNS].to_dict("records")
    for item in items:
        item |= {"images": [], "credit": "", "difficulty": []}
        # A study of earlier items showed other pictures under the same ids.
        row = None if item["dataset"].endswith("earlier items)") else built.get(item["id"])
        if names := copied.get(item["dataset"], {}).get(item["id"]):
            item["images"] = [folder / HUB_IMAGES / name for name in names]
            item["credit"] = "Imagery from the m2sv authors' data set."
        elif row and row["answer"] == item["answer"]:
            item["images"], item["credit"] = [Path(row["image_map"]), Path(row["image_sv"])], row["credit"]
        if third := thirds.get((item["dataset"], item["id"])):
            item["difficulty"].append(f"{third}, by people's time")
        if pd.notna(item["n_options"]):
            item["difficulty"].append(f"{item['n_options']:.0f} arrows")
    return pd.DataFrame(items)


def _origin(about: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    if not rows:
        return " The items are those that its authors released."
    places = sorted({row["place"] for row in rows})
    where = ", ".join(places) if len(places) <= 5 else len(places)
    settings = about["settings"]
    sources = [", ".join(sorted({row.get(column) or "" for row in rows})) for column in ("sv_source", "map_source")]
    details = [f"places: {where}"]
    if "seed" in settings:
        details.append(f"seed {settings['seed']}")
    if "rendering" in settings:
        details.append(f"images of {settings['rendering'].get('size')} px")
    if all(sources):
        details.append(f"street views: {sources[0]}; maps: {sources[1]}")
    told = "; ".join(details)
    walls = ""
    if any(row["source"] == "rendered" and (row.get("map_source") or "drawn") == "drawn" for row in rows):
        # A data set whose card names no cues has matched walls.
        walls = WALLS[settings.get("rendering", {}).get("cues", {}).get("wall_colours", "matched")]
    origin = "pairs of ground and overhead images" if sources[0] == "pairs" else "OpenStreetMap [@openstreetmap]"
    return (
        f" We built the data set {about['name']}, of {len(rows):,} items, from {origin} "
        f"({told}). It is not the paper's data set, and scores on the two do not compare.{walls}"
    )


def _tags(folder: Path, scores: pd.DataFrame) -> pd.DataFrame:
    """Those that notebook 10 kept, less any whose run has since said something else."""
    if not (folder / TAGS).is_file():
        return pd.DataFrame(columns=TAG_COLUMNS)

    tags = formats.SCORES.read_table(folder / TAGS, "run notebook 10 again with --force")
    said = tags.merge(scores[["dataset", "run", "id", "raw", "reasoning"]])
    return said.loc[traces(said).map(fingerprint) == said["trace"], TAG_COLUMNS].drop_duplicates()


# Looking at answers one by one: a sheet of them for readers.

ANY = "any"
RIGHT_COLOUR, CHOSEN_COLOUR = "#0072B2", "#D55E00"
_SIDE, _GAP, _TEXT_WIDTH, _LINE = 300, 10, 400, 19
_LETTERS, _BOLD_LETTERS = 50, 44  # In a line.


class Gallery:
    """The answers in `scores` whose images are in `items`, with any verdicts in `tags`.

    `cases` has a row for each, with its `outcome`, `trace`, and `tags`: a list of (mode, tagger, kind, quote).
    """

    def __init__(self, scores: pd.DataFrame, items: pd.DataFrame | None, tags: pd.DataFrame | None = None) -> None:
        pictured = pd.DataFrame(items).reindex(columns=["dataset", "id", "image_map", "image_sv", "credit"])
        cases = scores[scores["status"] != "error"].merge(pictured.astype({"dataset": "str", "id": "str"}))
        given: dict[tuple[str, str, str], list[tuple[str, ...]]] = {}
        for row in pd.DataFrame(tags).itertuples():
            listed = given.setdefault((row.dataset, row.run, row.id), [])
            listed += [(mode, row.tagger, row.kind, quote) for mode, quote in row.tags.items()]
        said = scores.assign(trace=traces(scores))[["dataset", "run", "id", "trace"]]
        self._tagged = [
            (row.dataset, row.run, row.id, fingerprint(row.trace), *tag)
            for row in (said.itertuples() if given else ())
            for tag in given.get((row.dataset, row.run, row.id), [])
            if tag[-1] in row.trace
        ]
        outcome = (cases["pred"] == cases["answer"]).map({True: "right", False: "wrong"})
        self.cases = cases.assign(
            outcome=outcome.where(cases["pred"].notna(), "no letter"),
            trace=traces(cases),
            tags=[given.get((row.dataset, row.run, row.id), []) for row in cases.itertuples()],
        )

    def save_tags(self, folder: Path | str) -> None:
        """Keep the tags in the run's `folder` for the item viewer, each tied to the words that it was given for."""
        columns = ["dataset", "run", "id", "trace", "mode", "tagger", "kind", "quote"]
        formats.SCORES.write_table(pd.DataFrame(self._tagged, columns=columns, dtype="str"), Path(folder) / TAGS)

    def select(self, run: str = ANY, outcome: str = ANY, tag: str = ANY) -> pd.DataFrame:
        """The cases of one run, outcome and failure mode. With a mode, each keeps only its tags of that mode."""
        cases = self.cases
        for column, wanted in (("run", run), ("outcome", outcome)):
            if wanted != ANY:
                cases = cases[cases[column] == wanted]
        if tag == ANY:
            return cases
        cases = cases.assign(tags=[[each for each in tags if each[0] == tag] for tags in cases["tags"]])
        return cases[cases["tags"].map(len).astype(bool)]

    def sheet(self, cases: pd.DataFrame) -> Image.Image:
        """A row for each case: the map with the right and chosen arrows marked, the view, and any tags."""
        sheet = Image.new("RGB", (2 * (_SIDE + _GAP) + _TEXT_WIDTH, len(cases) * (_SIDE + _GAP) - _GAP), "white")
        pen = ImageDraw.Draw(sheet)
        for place, case in enumerate(cases.itertuples()):
            top = place * (_SIDE + _GAP)
            sheet.paste(_pair(case, _SIDE), (0, top))
            lines = []
            for text, bold in _caption(case):
                lines += [(line, bold) for line in textwrap.wrap(text, _BOLD_LETTERS if bold else _LETTERS)]
            if len(lines) > (fit := _SIDE // _LINE):
                lines[fit - 1 :] = [("…", False)]
            for number, (line, bold) in enumerate(lines):
                pen.text((2 * (_SIDE + _GAP), top + number * _LINE), line, "#222222", _font(14, bold))
        return sheet


@cache
def _font(pixels: int, bold: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        str(findfont(FontProperties(family="DejaVu Sans", weight="bold" if bold else "normal"))), pixels
    )


def _caption(case: Any) -> list[tuple[str, bool]]:
    chosen = "gave no letter" if pd.isna(case.pred) else f"chose {case.pred}"
    lines = [(case.run, True), (f"Item {case.id}: {case.answer} is correct; it {chosen}.", False)]
    for mode, tagger, kind, quote in case.tags:
        said = f"Tagged by {tagger} ({kind})"
        if quote:
            said += f": “{quote}”"
        lines += [(mode, True), (said, False)]
    return lines


def _pair(case: Any, side: int) -> Image.Image:
    pair = Image.new("RGB", (2 * side + _GAP, side), "white")
    for place, path in enumerate((case.image_map, case.image_sv)):
        with Image.open(path) as image:
            pair.paste(ImageOps.pad(image.convert("RGB"), (side, side), color="white"), (place * (side + _GAP), 0))
    if pd.api.types.is_list_like(case.azimuths):
        azimuths, pen = dict(zip(case.labels, case.azimuths, strict=True)), ImageDraw.Draw(pair)
        # Marks go near the rim, since the letters of a map with its arrows burnt in could be anywhere.
        marks = {case.pred: ("chosen", CHOSEN_COLOUR), case.answer: ("correct", RIGHT_COLOUR)}
        for letter, (word, colour) in marks.items():
            if letter in azimuths:
                turn = math.radians(azimuths[letter])
                at = (side * (0.5 + 0.4 * math.sin(turn)), side * (0.5 - 0.4 * math.cos(turn)))
                left, top, right, bottom = pen.textbbox(at, word, _font(side // 25, True), "mm")
                pen.rounded_rectangle((left - 4, top - 4, right + 4, bottom + 4), 4, colour, "white")
                pen.text(at, word, "white", _font(side // 25, True), "mm")
    return pair
