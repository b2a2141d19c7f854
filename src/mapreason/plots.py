"""One figure style, the charts that notebooks share, and saving each figure with its numbers and caption.

A chart of an empty table is None, which `Figures.save` takes as too little to draw.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import cycle, pairwise, product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import Image as ShownImage
from IPython.display import display
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter, LogLocator, NullFormatter, PercentFormatter
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from ._io import journal
from ._io.display import About, say, title_and_number
from ._io.files import atomic_write
from ._io.journal import keep_last_leaderboard, mark_stale, with_lost_rows, write_headline
from ._io.latex import write_latex, write_leaderboard_latex
from ._io.pictures import jpeg, open_picture
from ._io.tables import write_csv
from .stats import caveat

__all__ = [
    "PALETTE",
    "Figures",
    "accuracies",
    "bars",
    "binned",
    "colours",
    "dots",
    "in_order",
    "legend",
    "panels",
    "plain_log_ticks",
    "provenance_caption",
    "rows",
    "show",
    "side_by_side",
]

# Okabe and Ito's colours without the pale yellow, then four of Paul Tol's.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#117733"),
)
_MARKERS = "osD^vP"
_OF_RUNS = "runs"
# The labels that Matplotlib gives to what has none.
_UNNAMED = re.compile(r"_nolegend_|_(child|container)\d+")
_CHANCE: dict[str, Any] = {"baseline": None, "color": "0.4", "linestyle": "--", "linewidth": 1}

# A column of a two-column paper, the column of a one-column paper, and both columns of the first.
WIDTHS_IN = (3.25, 5.5, 6.75)
# The style's smallest text is then over 6 points.
LEAST_SCALE = 0.72
NARROWEST_PANEL_IN = 1.1
# At a screen's resolution small letters snap to whole pixels, and measure narrower than a PDF sets them.
MEASURING_DPI = 300

DPI, MAX_ALT_CHARACTERS, NAME_CHARACTERS = 150, 500, 42
_SOURCE_CAPTIONS = {
    "rendered": "Measured on views rendered from OpenStreetMap data, © OpenStreetMap contributors.",
    "photographs": "Measured on photographs.",
    "scans": "Measured on scanned or supplied maps.",
    "supplied": "Measured on maps that the user supplied.",
    "published": "As published; not measured here.",
}
# Matplotlib draws a letter that its own font lacks with the first of these that is installed and has it.
FALLBACK_FONTS = (
    *("Noto Sans", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "WenQuanYi Micro Hei"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)
_STYLE = {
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

    Making one sets the style. An earlier file stays until its successor is saved.
    """

    def __init__(self, folder: Path | str, prefix: str) -> None:
        self._folder, self._prefix = Path(folder), prefix
        sns.set_theme("paper", "ticks", list(PALETTE), rc=_STYLE | {"font.family": _fonts()})
        pd.set_option("display.html.use_mathjax", False, "display.max_colwidth", 120, "display.precision", 3)
        pd.set_option("display.max_columns", 30, "display.max_rows", 100)

    def save(
        self,
        figure: Figure | None,
        name: str,
        table: pd.DataFrame,
        source: str | Iterable[str],
        note: str = "",
        otherwise: str = "There is too little to draw.",
        *,
        title: str = "",
        paper: str = "",
    ) -> None:
        """Save `figure` with `table` and a caption that says where its numbers come from, and show it.

        `source` is "rendered", "photographs", "scans", "supplied", "published" or your own words, or several.
        The caption says if rows have no interval. With no figure, it says `otherwise`, and saves any rows of `table`.
        The caption's `title` is by default read from the axes' labels or else from `name`. So is its number in the
        `paper`, from a name such as figure2_gain. The PNG has its source under it. The PDF has no caption, and fits a
        paper's column.
        """
        if figure is None:
            if len(table):
                self.table(table, name)
            if otherwise:
                say(otherwise)
            return
        sources = [source] if isinstance(source, str) else dict.fromkeys(source)
        stale = journal.current().caption
        sentences = [
            *(_SOURCE_CAPTIONS.get(each, f"Source: {each.rstrip('.')}.") for each in sources if each),
            note.strip(),
            caveat(table),
        ]
        for axes in figure.axes:
            plain_log_ticks(axes)
        plotted, named = _in_words(figure)
        shows = "imagery" if any(axes.images for axes in figure.axes) else "chart"
        seen = f"{plotted} {named}" if title else named
        about = self._describe(name, title or plotted, paper, shows, sentences, seen)

        wrapped = textwrap.fill(" ".join(filter(None, [stale, *sentences])), int(figure.get_figwidth() * 16.5))
        height = figure.get_figheight()
        figure.set_figheight(height + 0.14 * (wrapped.count("\n") + 1))
        under = figure.supxlabel(wrapped, x=0.01, ha="left", fontsize=7.5, color="firebrick" if stale else "0.3")
        # It stands on the lower edge, so it need not be laid out to be measured.
        caption_at = DPI * (figure.get_figheight() - under.get_window_extent().height / figure.dpi - 0.06)
        told = about._replace(caption_at=str(round(caption_at)))._asdict()
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None, **told})
        under.set(text="", in_layout=False)
        figure.set_figheight(height)
        atomic_write(self._path(name, "pdf"), _column_pdf(figure))
        plt.close(figure)
        atomic_write(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        self._show(png.getvalue(), name, about, width=round(Image.open(png).width * 2 / 3))

    def table(self, table: pd.DataFrame, name: str, otherwise: str = "") -> pd.DataFrame:
        """Save `table` as CSV and LaTeX, and return it to be shown. If it is empty, any `otherwise` is said instead."""
        if otherwise and table.empty:
            say(otherwise)
        else:
            write_csv(table, self._path(name, "csv"))
            write_latex(table, self._path(name, "tex"))
        return table

    def headline(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """As `table`, but without the notebook's number, for other programs to find."""
        write_headline(table, self._folder / f"{name}.csv")
        return table

    def leaderboard(self, board: pd.DataFrame) -> pd.DataFrame:
        """Save the profile's one leaderboard, which belongs to no single notebook, and return it.

        An empty one replaces nothing: the last one stays, with its rows marked as stale. So do the rows that are
        missing only because the release could not be downloaded.
        """
        path, told = self._folder / "leaderboard.csv", journal.current()
        if len(board) or not keep_last_leaderboard(path):
            marked = mark_stale(board, told.caption) if told.caption else board
            write_csv(with_lost_rows(marked, path, told.undone), path)
        write_leaderboard_latex(path)
        path.touch()  # The runner prints it once it has been saved, changed or not.
        return board

    def picture(self, image: Image.Image, name: str, table: pd.DataFrame, *, title: str = "", paper: str = "") -> None:
        """Save a sheet of images with the `table` that lists them. It is shown as a JPEG, to keep notebooks small.

        Its caption has the `title` and any `credit` in the table. `title` and `paper` are as in `save`.
        """
        credits = [
            f"{each.rstrip('.')}." for each in dict.fromkeys(table.get("credit", ())) if isinstance(each, str) and each
        ]
        about, text = self._describe(name, title, paper, "imagery", credits), PngInfo()
        for key, value in about._asdict().items():
            text.add_text(key, value)
        png = io.BytesIO()
        image.save(png, "PNG", pnginfo=text)
        atomic_write(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        self._show(jpeg(image.convert("RGB"), 82, subsampling="4:2:0"), name, about)

    def _describe(self, name: str, title: str, paper: str, shows: str, sentences: list[str], seen: str = "") -> About:
        """Write the figure's caption beside it. What is `seen` in it goes to those who cannot see it."""
        named, number = title_and_number(name)
        heading = f"{(title or named).rstrip('.')}."
        caption = " ".join(filter(None, [journal.current().caption, heading, *sentences]))
        atomic_write(self._path(name, "txt"), f"{caption}\n")
        return About(
            textwrap.shorten(f"{heading} {seen}", MAX_ALT_CHARACTERS, placeholder=" …"), paper or number, shows
        )

    def _path(self, name: str, suffix: str) -> Path:
        path = self._folder / f"{self._prefix}_{name}.{suffix}"
        journal.current().figures.add(str(path.absolute()))
        return path

    def _show(self, picture: bytes, name: str, about: About, width: int | None = None) -> None:
        told = {"figure": f"{self._prefix}_{name}", "shows": about.shows}
        display(ShownImage(picture, width=width, alt=about.alt), metadata={"mapreason": told})


def _fonts() -> list[str]:
    # Matplotlib's own list leaves out whatever was installed after its first start.
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(RuntimeError, OSError):  # Bitmap and damaged fonts.
            font_manager.fontManager.addfont(path)
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)]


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


def accuracies(table: pd.DataFrame, label: str, colours: dict[str, str], ranked: bool = True) -> Figure | None:
    """Each `panel` of an accuracy table as a list, with a row for each `label` and a dashed line at chance.

    Rows are in a leaderboard's order, by their lower limits, or if not `ranked` in the table's. A legend names the runs
    where the labels do not.
    """
    figure, stacked = rows(table, "panel")
    for axes, part in stacked:
        if ranked:
            means = part.groupby(label)[["low", "accuracy"]].transform("mean").reset_index(drop=True)
            part = part.iloc[means.sort_values(["low", "accuracy"], ascending=False).index]
        upwards = part[::-1]
        bars(axes, upwards, label, "accuracy", colours, legend=not all(map(str.startswith, part[label], part["run"])))
        chance = upwards.groupby(label, sort=False)["chance"].mean()
        axes.stairs(chance, np.arange(len(chance) + 1) - 0.5, orientation="horizontal", **_CHANCE)
        axes.set(xlim=(-0.015, 1.015), xlabel="Accuracy" if axes is stacked[-1][0] else "")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def binned(table: pd.DataFrame, y: str, colours: dict[str, str], xlabel: str, ylabel: str) -> Figure | None:
    """Each `panel` of `table` as `y` against `bin`, in the table's order, with each bin's n under it.

    With a `chance` column, `y` is shown in percent over a dashed line at chance. Without, the axis starts at zero.
    """
    figure, grid = panels(table, "panel")
    for place, (axes, part) in enumerate(grid):
        ticks = part["bin"].astype(str) + part.groupby("bin")["n"].transform("min").map("\nn = {:,}".format)
        dots(axes, part.assign(tick=ticks), "tick", y, colours)
        axes.set(xlabel=xlabel, ylabel="" if place % 2 else ylabel)
        if "chance" in part:
            chance = part.groupby("bin", sort=False)["chance"].mean()
            axes.stairs(chance, np.arange(len(chance) + 1) - 0.5, **_CHANCE)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        else:
            axes.set_ylim(0, table[[y, "high"]].max(axis=None) * 1.1)
    return figure


def panels(
    table: pd.DataFrame, by: str, across: int = 2, sharey: bool = True
) -> tuple[Figure | None, list[tuple[Axes, pd.DataFrame]]]:
    """A figure for `dots`: a titled panel for each value of the column `by`, `across` abreast, each with its rows."""
    groups = list(table.groupby(by, sort=False))
    if not groups:
        return None, []
    across = min(across, len(groups))
    down = math.ceil(len(groups) / across)
    size = (2.6 + 3.1 * across, 0.6 + 3 * down)
    figure, grid = plt.subplots(down, across, figsize=size, sharey=sharey, squeeze=False)
    for spare in grid.flat[len(groups) :]:
        spare.remove()
    return figure, _titled(grid.flat, groups)


def rows(table: pd.DataFrame, by: str) -> tuple[Figure | None, list[tuple[Axes, pd.DataFrame]]]:
    """A figure for `bars`: like `panels`, but stacked, and each as tall as its rows need."""
    groups = list(table.groupby(by, sort=False))
    if not groups:
        return None, []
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
    """Draw each run's `y`, with its bar from `low` to `high` if it has one, above the categories of `x`.

    A run has the same colour and marker in every figure that is given the same `colours`.
    """
    categories = _draw(axes, table, x, y, colours, upright=True)
    axes.set_xticks(range(len(categories)), categories)
    axes.set_xlim(-0.5, len(categories) - 0.5)
    _legend(axes.figure)


def bars(axes: Axes, table: pd.DataFrame, y: str, x: str, colours: dict[str, str], legend: bool = False) -> None:
    """`dots` on its side, for categories with long names. The table's first row is at the bottom."""
    categories = _draw(axes, table, y, x, colours, upright=False)
    labels = [_folded(category) for category in categories]
    axes.set_yticks(range(len(labels)), labels)
    further_lines = max((label.count("\n") for label in labels), default=0)
    figure: Any = axes.figure
    figure.set_figheight(figure.get_figheight() + 0.12 * further_lines * len(labels))
    axes.set_ylim(-0.6, len(categories) - 0.4)
    axes.grid(axis="x", color="0.92")
    if legend:
        _legend(axes.figure)


def _folded(name: object) -> str:
    """A long name on several lines, so that it leaves room for the panel and its title."""
    return "\n".join(textwrap.fill(line, NAME_CHARACTERS) for line in str(name).splitlines())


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
        # An interval of no width can miss its own value by a rounding error, which Matplotlib refuses.
        reach = np.round(np.array([part[value] - part["low"], part["high"] - part[value]], float), 9)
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


def legend(holder: Figure | Axes, drawn_in: Axes | None = None, **options: Any) -> None:
    """`holder.legend`, but with the names that start with an underscore, which Matplotlib leaves out.

    It names what is `drawn_in` those axes, or else in the `holder`.
    """
    holds = drawn_in or holder
    entries: dict[str, Any] = {}
    for axes in holds.axes if isinstance(holds, Figure) else [holds]:
        artists: list[Any] = [*axes.lines, *axes.patches, *axes.collections, *axes.containers]
        for drawn in artists:
            label = str(drawn.get_label() or "")
            if label and not _UNNAMED.fullmatch(label):
                entries[label] = drawn
    holder.legend(list(entries.values()), list(entries), **options)


def _legend(figure: Any, scale: float = 1) -> None:
    """Give the figure one legend for all its panels so far, with its text at `scale` of the usual size."""
    entries = {_folded(bar.get_label()): bar for each in figure.axes for bar in each.containers}
    fit = int(figure.get_figwidth() / scale / (0.7 + 0.07 * min(NAME_CHARACTERS, max(map(len, entries)))))
    size = FontProperties(size=plt.rcParams["legend.fontsize"]).get_size() * scale
    figure.legends.clear()
    options = {"loc": "outside upper center", "ncols": max(1, min(len(entries), fit)), "fontsize": size}
    figure.legend(entries.values(), entries, **options).set_gid(_OF_RUNS)


def plain_log_ticks(axes: Axes) -> None:
    """Give a logarithmic axis ordinary numbers. Matplotlib's own labels are mathtext, which the style turns off."""
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            roomy = high / low < 2000 and 3 * math.log10(high / low) <= max(axis.get_tick_space(), 6)
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if roomy else (1,)))
            axis.set_major_formatter("{x:,g}")
        if isinstance(axis.get_minor_formatter(), LogFormatter):
            axis.set_minor_formatter(NullFormatter())


def show(table: pd.DataFrame) -> None:
    """Show `table` if it has rows. An empty one would be a bare line of column names."""
    if len(table):
        display(table)


def provenance_caption(scores: pd.DataFrame) -> str:
    """For a caption: whether each data set in `scores` is a paper's own or a substitute. Empty for one built here."""
    told = scores[["dataset", "provenance"]].dropna().drop_duplicates().query("provenance != ''")
    return " ".join(f"{row.dataset}. {row.provenance}." for row in told.itertuples())


def side_by_side(paths: Iterable[Path], height: int) -> Image.Image:
    """Stored images in one row, all `height` pixels tall."""
    images = [ImageOps.contain(open_picture(Path(path)), (10 * height, height)) for path in paths]
    sheet = Image.new("RGB", (sum(image.width + 8 for image in images) - 8, height), "white")
    for place, image in enumerate(images):
        sheet.paste(image, (sum(earlier.width + 8 for earlier in images[:place]), 0))
    return sheet


def _in_words(figure: Figure) -> tuple[str, str]:
    """What the figure plots, from its axes' labels, and then the names of its panels and series. Either may be ""."""
    across = _distinct(axes.get_xlabel() for axes in figure.axes)
    up = _distinct(axes.get_ylabel() for axes in figure.axes)
    # Several labels belong to several panels, which no one sentence describes.
    plotted = f"{up[0]} against {across[0][0].lower()}{across[0][1:]}." if len(up) == len(across) == 1 else ""
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    rows = [label for axes in figure.axes if not axes.get_ylabel() for label in axes.get_yticklabels()]
    listed = {
        "Axes": [] if plotted else [*across, *up],
        "Panels": [axes.get_title("left") or axes.get_title() for axes in figure.axes],
        "Series": [text.get_text() for each in legends for text in each.texts],
        "Rows": [label.get_text() for label in rows if any(map(str.isalpha, label.get_text()))],
    }
    named = [f"{kind}: {'; '.join(_distinct(names))}." for kind, names in listed.items() if any(names)]
    return plotted, " ".join(named)


def _distinct(labels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(" ".join(label.split()) for label in labels if label))


def _column_pdf(figure: Figure) -> bytes:
    """`figure` as a PDF of the first of WIDTHS_IN at which nothing is cut off or crowded. It is changed for good."""
    figure.set_dpi(MEASURING_DPI)
    width, height = figure.get_size_inches()
    abreast = len({round(axes.get_position().x1, 1) for axes in figure.axes}) > 1
    sizes = {text: text.get_fontsize() for text in figure.findobj(Text)}
    legend_height = _legend_height(figure)
    for column in WIDTHS_IN[1:] if abreast else WIDTHS_IN:
        is_last = column == WIDTHS_IN[-1]
        # Shrinking the text as much as the page keeps the layout that the notebook showed.
        scale = min(1, max(column / width, 0 if is_last else LEAST_SCALE))
        figure.set_size_inches(column, height * scale)
        for text, size in sizes.items():
            text.set_fontsize(float(size) * scale)
        if [each.get_gid() for each in figure.legends] == [_OF_RUNS]:
            _legend(figure, scale)  # With as many columns as there is now room for.
        figure.set_figheight((height - legend_height) * scale + _legend_height(figure))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A layout that collapses does not fit.
            if engine := figure.get_layout_engine():
                engine.execute(figure)
        if is_last or _fits(figure):
            break
    # Laying it out again is half the cost of a save, and even the engine "none" costs a trial drawing.
    with plt.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure.set_layout_engine(None)
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    return pdf.getvalue()


def _legend_height(figure: Figure) -> float:
    """In inches. A narrower legend has more rows, which must not come out of the panels."""
    return sum(each.get_window_extent().height for each in figure.legends if each.get_gid() == _OF_RUNS) / figure.dpi


def _fits(figure: Figure) -> bool:
    ink, width = figure.get_tightbbox(), figure.get_figwidth()
    widest = max((axes.get_position().width * width for axes in figure.axes), default=width)
    titles = [text.get_window_extent() for axes in figure.axes for text in _titles(axes)]
    neighbours = [*pairwise(titles), *product(titles, (each.get_window_extent() for each in figure.legends))]
    crowded = any(map(_ticks_collide, figure.axes)) or any(one.overlaps(other) for one, other in neighbours)
    return ink.x0 > -0.02 and ink.x1 < width + 0.02 and widest >= NARROWEST_PANEL_IN and not crowded


def _titles(axes: Axes) -> list[Text]:
    titles = {axes.get_title(side) for side in ("left", "center")} - {""}
    return [each for each in axes.get_children() if isinstance(each, Text) and each.get_text() in titles]


def _ticks_collide(axes: Axes) -> bool:
    low, high = sorted(axes.get_xlim())
    shown = [each for each in axes.get_xticklabels() if each.get_text() and low <= each.get_position()[0] <= high]
    boxes = [each.get_window_extent().padded(1) for each in shown if not each.get_rotation()]
    return axes.axison and any(one.overlaps(other) for one, other in pairwise(boxes))
