"""One figure style, and saving each figure with its numbers beside it."""

import io
import math
import textwrap
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython.display import Image as ShownImage
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator, NullFormatter
from PIL import Image, ImageOps

from ._files import write_whole
from ._tables import write_csv

__all__ = [
    "PALETTE",
    "Figures",
    "bars",
    "colours",
    "dots",
    "in_order",
    "panels",
    "plain_log_ticks",
    "rows",
    "side_by_side",
]

# Okabe and Ito's colours without the pale yellow, then four of Paul Tol's.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#117733"),
)
_MARKERS = "osD^vP"
_SOURCE_CAPTIONS = {
    "rendered": "Measured on views rendered from OpenStreetMap data, © OpenStreetMap contributors.",
    "photographs": "Measured on photographs.",
    "published": "As published; not measured here.",
}
_STYLE = {
    "font.family": "DejaVu Sans",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A dollar sign in a name is text.
}


class Figures:
    """The figures and tables of one notebook, saved in `folder` as PREFIX_NAME.

    Making one sets the style and removes that notebook's earlier files, so that none outlives its data.
    """

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder, self._prefix = folder, prefix
        for suffix in ("pdf", "png", "csv"):
            for earlier in folder.glob(f"{prefix}_*.{suffix}"):
                earlier.unlink()
        sns.set_theme("paper", "ticks", list(PALETTE), rc=_STYLE)
        pd.set_option("display.html.use_mathjax", False, "display.max_colwidth", 120, "display.precision", 3)
        pd.set_option("display.max_columns", 30, "display.max_rows", 100)

    def save(self, figure: Figure, name: str, table: pd.DataFrame, source: str | Iterable[str], note: str = "") -> None:
        """Caption `figure` with where its numbers come from, save it with `table`, and show it.

        `source` is "rendered", "photographs" or "published", or several of these.
        """
        sources = [source] if isinstance(source, str) else dict.fromkeys(source)
        caption = " ".join([*(_SOURCE_CAPTIONS[each] for each in sources), note])
        wrapped = textwrap.fill(caption, int(figure.get_figwidth() * 16.5))
        figure.set_figheight(figure.get_figheight() + 0.14 * (wrapped.count("\n") + 1))
        figure.supxlabel(wrapped, x=0.01, ha="left", fontsize=7.5, color="0.3")
        for axes in figure.axes:
            plain_log_ticks(axes)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
        figure.set_layout_engine("none")  # Laying it out again is half the cost of a save.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        plt.close(figure)
        write_whole(self._path(name, "pdf"), pdf.getvalue())
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(png.getvalue(), width=round(Image.open(png).width * 2 / 3), alt=name.replace("_", " ")))

    def table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Save `table` as CSV, and return it to be shown."""
        write_csv(table, self._path(name, "csv"))
        return table

    def leaderboard(self, board: pd.DataFrame) -> pd.DataFrame:
        """Save the profile's one leaderboard, which belongs to no single notebook, and return it."""
        write_csv(board, self._folder / "leaderboard.csv")
        return board

    def picture(self, image: Image.Image, name: str, table: pd.DataFrame) -> None:
        """Save a sheet of images with the `table` that lists them. It is shown as a JPEG, to keep notebooks small."""
        png, jpeg = io.BytesIO(), io.BytesIO()
        image.save(png, "PNG")
        image.convert("RGB").save(jpeg, "JPEG", quality=82)
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(jpeg.getvalue(), alt=name.replace("_", " ")))

    def _path(self, name: str, suffix: str) -> Path:
        return self._folder / f"{self._prefix}_{name}.{suffix}"


def colours(scores: pd.DataFrame, other_models: Iterable[str] = ()) -> dict[str, str]:
    """A colour for each run: one for each model, in order of appearance, with people black and baselines grey.

    `other_models` are names with no scores here, such as those of a published table. They get the next colours.
    """
    runs = scores.drop_duplicates("run")
    fixed = {"person": "#000000", "baseline": "#8C8C8C"}
    models = dict(zip(dict.fromkeys([*runs["model"][~runs["scoring"].isin(fixed)], *other_models]), cycle(PALETTE)))
    of_runs = {row.run: fixed.get(row.scoring) or models[row.model] for row in runs.itertuples()}
    return of_runs | {model: colour for model, colour in models.items() if model not in of_runs}


def in_order(table: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """`table` with its panels in the order that they have in `like`, and nothing else moved."""
    return table.sort_values("panel", key=lambda names: names.map(list(like["panel"]).index), kind="stable")


def panels(table: pd.DataFrame, by: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure for `dots`: a titled panel for each value of the column `by`, two abreast, each with its rows."""
    groups = list(table.groupby(by, sort=False))
    across = min(2, len(groups))
    down = math.ceil(len(groups) / across)
    size = (2.6 + 3.1 * across, 0.6 + 3 * down)
    figure, grid = plt.subplots(down, across, figsize=size, sharey=True, squeeze=False)
    for spare in grid.flat[len(groups) :]:
        spare.remove()
    return figure, _titled(grid.flat, groups)


def rows(table: pd.DataFrame, by: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure for `bars`: like `panels`, but stacked, and each as tall as its rows need."""
    groups = list(table.groupby(by, sort=False))
    heights = [0.2 + min(0.22 * len(part), 11) for _, part in groups]
    size = (7, sum(heights) + 0.55 * len(groups) + 0.4)
    figure, grid = plt.subplots(len(groups), figsize=size, sharex=True, height_ratios=heights, squeeze=False)
    return figure, _titled(grid.flat, groups)


def _titled(grid: Iterable[Axes], groups: list[tuple[Any, pd.DataFrame]]) -> list[tuple[Axes, pd.DataFrame]]:
    titled = []
    for axes, (title, part) in zip(grid, groups, strict=False):
        axes.set_title("\n".join(textwrap.fill(line, 52) for line in str(title).splitlines()))
        titled.append((axes, part))
    return titled


def dots(axes: Axes, table: pd.DataFrame, x: str, y: str, colours: dict[str, str]) -> None:
    """Draw each run's `y`, with its bar from `low` to `high`, above the categories of `x`.

    A run has the same colour and marker in every figure that is given the same `colours`.
    """
    categories = _draw(axes, table, x, y, colours, upright=True)
    axes.set_xticks(range(len(categories)), categories)
    axes.set_xlim(-0.5, len(categories) - 0.5)
    _legend(axes)


def bars(axes: Axes, table: pd.DataFrame, y: str, x: str, colours: dict[str, str], legend: bool = False) -> None:
    """`dots` on its side, for categories with long names. The table's first row is at the bottom."""
    categories = _draw(axes, table, y, x, colours, upright=False)
    axes.set_yticks(range(len(categories)), categories)
    axes.set_ylim(-0.6, len(categories) - 0.4)
    axes.grid(axis="x", color="0.92")
    if legend:
        _legend(axes)


def _draw(
    axes: Axes, table: pd.DataFrame, category: str, value: str, colours: dict[str, str], upright: bool
) -> list[str]:
    categories = list(dict.fromkeys(table[category]))
    runs = [run for run in colours if run in set(table["run"])]
    # Runs that share a category stand side by side within it.
    step = min(0.14, 0.7 / len(runs)) if table[category].duplicated().any() else 0
    for place, run in enumerate(runs):
        part = table[table["run"] == run]
        at = [categories.index(each) + (place - (len(runs) - 1) / 2) * step for each in part[category]]
        reach = [part[value] - part["low"], part["high"] - part[value]]
        # Markers differ with the colour, for print, and between the runs that share one.
        first_marker = PALETTE.index(colours[run]) if colours[run] in PALETTE else 0
        namesakes = [name for name, colour in colours.items() if colour == colours[run]]
        style: dict[str, Any] = {"color": colours[run], "label": run, "markersize": 4.5, "linewidth": 1.1}
        style["fmt"] = _MARKERS[(first_marker + namesakes.index(run)) % len(_MARKERS)]
        if upright:
            axes.errorbar(at, part[value], yerr=reach, **style)
        else:
            axes.errorbar(part[value], at, xerr=reach, **style)
    return categories


def _legend(axes: Axes) -> None:
    """Give the figure one legend for all its panels so far."""
    figure: Any = axes.figure
    entries = {bar.get_label(): bar for each in figure.axes for bar in each.containers}
    fit = int(figure.get_figwidth() / (0.7 + 0.07 * max(len(str(label)) for label in entries)))
    figure.legends.clear()
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=max(1, min(len(entries), fit)))


def plain_log_ticks(axes: Axes) -> None:
    """Give a logarithmic axis ordinary numbers. Matplotlib's own labels are mathtext, which the style turns off."""
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
            axis.set_major_formatter("{x:,g}")
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(NullFormatter())


def side_by_side(paths: Iterable[Path], height: int) -> Image.Image:
    """Stored images in one row, all `height` pixels tall."""
    images = [ImageOps.contain(Image.open(path).convert("RGB"), (10 * height, height)) for path in paths]
    sheet = Image.new("RGB", (sum(image.width + 8 for image in images) - 8, height), "white")
    for place, image in enumerate(images):
        sheet.paste(image, (sum(earlier.width + 8 for earlier in images[:place]), 0))
    return sheet
