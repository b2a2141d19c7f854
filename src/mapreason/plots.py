"""One figure style, and saving each figure with its numbers beside it."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython.display import Image as ShownImage
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ._files import write_whole
from ._tables import write_csv

__all__ = ["PALETTE", "Figures", "colours", "dots", "panels"]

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
        wrapped = textwrap.fill(caption, int(figure.get_figwidth() * 17))
        figure.text(0.005, -0.01, wrapped, va="top", fontsize=7.5, color="0.3")
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=150, bbox_inches="tight", metadata={"Software": None})
        figure.savefig(pdf, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
        plt.close(figure)
        write_whole(self._path(name, "pdf"), pdf.getvalue())
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(png.getvalue(), width=round(Image.open(png).width * 2 / 3), alt=name.replace("_", " ")))

    def table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Save `table` as CSV, and return it to be shown."""
        write_csv(table, self._path(name, "csv"))
        return table

    def picture(self, image: Image.Image, name: str, table: pd.DataFrame) -> None:
        """Save a sheet of images with the `table` that lists them, and show it as a JPEG, which keeps notebooks small."""
        png, jpeg = io.BytesIO(), io.BytesIO()
        image.save(png, "PNG")
        image.convert("RGB").save(jpeg, "JPEG", quality=82)
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(jpeg.getvalue(), alt=name.replace("_", " ")))

    def _path(self, name: str, suffix: str) -> Path:
        return self._folder / f"{self._prefix}_{name}.{suffix}"


def colours(scores: pd.DataFrame) -> dict[str, str]:
    """A colour for each run: one for each model, in order of appearance, with people black and baselines grey."""
    runs = scores.drop_duplicates("run")
    fixed = {"person": "#000000", "baseline": "#8C8C8C"}
    models = list(dict.fromkeys(runs["model"][~runs["scoring"].isin(fixed)]))
    return {row.run: fixed.get(row.scoring) or PALETTE[models.index(row.model) % len(PALETTE)] for row in runs.itertuples()}


def panels(table: pd.DataFrame, by: str, size: tuple[float, float] = (4.2, 3.0)) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure with one titled panel for each value of the column `by`, two to a row, each with its rows of `table`."""
    groups = list(table.groupby(by, sort=False, observed=True))
    columns = min(2, len(groups))
    rows = math.ceil(len(groups) / columns)
    width = size[0] * columns if columns > 1 else size[0] * 1.4
    figure, grid = plt.subplots(rows, columns, figsize=(width, size[1] * rows), sharey=True, squeeze=False)
    for spare in grid.flat[len(groups) :]:
        spare.remove()
    for axes, (title, _) in zip(grid.flat, groups, strict=False):
        axes.set_title("\n".join(textwrap.fill(line, 52) for line in str(title).splitlines()))
    return figure, [(axes, part) for axes, (_, part) in zip(grid.flat, groups, strict=False)]


def dots(axes: Axes, table: pd.DataFrame, x: str, y: str, colours: dict[str, str], order: Sequence[object] = ()) -> None:
    """Draw `y` with its `low` to `high` bar for each `run`, side by side within each category of `x`.

    A run has the same colour and marker in every figure that is given the same `colours`. The legend is the figure's.
    """
    categories = list(order) or list(dict.fromkeys(table[x]))
    runs = list(table.groupby("run", sort=False))
    for place, (run, rows) in enumerate(runs):
        shift = (place - (len(runs) - 1) / 2) * min(0.14, 0.7 / len(runs))
        axes.errorbar(
            [categories.index(category) + shift for category in rows[x]],
            rows[y],
            yerr=[rows[y] - rows["low"], rows["high"] - rows[y]],
            fmt=_MARKERS[list(colours).index(str(run)) % len(_MARKERS)],
            color=colours[str(run)],
            label=run,
            markersize=4.5,
            linewidth=1.1,
        )
    axes.set_xticks(range(len(categories)), [str(category) for category in categories])
    axes.set_xlim(-0.5, len(categories) - 0.5)
    figure = axes.figure
    entries = {label: handle for each in figure.axes for handle, label in zip(*each.get_legend_handles_labels(), strict=True)}
    figure.legends.clear()
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(len(entries), len(figure.axes[:2]) + 1))
