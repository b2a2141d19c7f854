"""One figure style, and saving each figure with its numbers beside it."""

import io
import math
import textwrap
from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython.display import Image as ShownImage
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator, NullFormatter
from PIL import Image, ImageOps

from .._core import journal
from .._core.display import say
from .._core.files import write_whole
from .._core.jpeg import jpeg
from .._core.pictures import open_picture
from .._core.stale_tables import keep_last_leaderboard, mark_stale
from .._core.tables import write_csv
from ._charts import PALETTE, accuracies, bars, binned, caveat, colours, dots, in_order, panels, rows

__all__ = [
    "PALETTE",
    "Figures",
    "accuracies",
    "bars",
    "binned",
    "colours",
    "dots",
    "in_order",
    "panels",
    "plain_log_ticks",
    "rows",
    "show",
    "side_by_side",
    "standing",
]

_SOURCE_CAPTIONS = {
    "rendered": "Measured on views rendered from OpenStreetMap data, © OpenStreetMap contributors.",
    "photographs": "Measured on photographs.",
    "scans": "Measured on scanned or supplied maps.",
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

    Making one sets the style. An earlier file stays until its successor is saved.
    """

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder, self._prefix = folder, prefix
        sns.set_theme("paper", "ticks", list(PALETTE), rc=_STYLE)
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
    ) -> None:
        """Caption `figure` with where its numbers come from, save it with `table`, and show it.

        `source` is "rendered", "photographs", "scans" or "published", or several of these. Intervals that rest on too
        few clusters are named as such. With no figure, it says `otherwise`, and saves `table` if that has rows.
        """
        if figure is None:
            if len(table):
                self.table(table, name)
            say(otherwise)
            return
        sources = [source] if isinstance(source, str) else dict.fromkeys(source)
        stale = journal.current().caption
        sentences = [stale, *(_SOURCE_CAPTIONS[each] for each in sources), note.strip(), caveat(figure, table)]
        caption = " ".join(filter(None, sentences))
        wrapped = textwrap.fill(caption, int(figure.get_figwidth() * 16.5))
        figure.set_figheight(figure.get_figheight() + 0.14 * (wrapped.count("\n") + 1))
        figure.supxlabel(wrapped, x=0.01, ha="left", fontsize=7.5, color="firebrick" if stale else "0.3")
        for axes in figure.axes:
            plain_log_ticks(axes)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
        # Laying it out again is half the cost of a save, and even the engine "none" costs a trial drawing.
        with plt.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
            figure.set_layout_engine(None)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        plt.close(figure)
        write_whole(self._path(name, "pdf"), pdf.getvalue())
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(png.getvalue(), width=round(Image.open(png).width * 2 / 3), alt=name.replace("_", " ")))

    def table(self, table: pd.DataFrame, name: str, otherwise: str = "") -> pd.DataFrame:
        """Save `table` as CSV, and return it to be shown. If it is empty, any `otherwise` is said instead of saving."""
        if otherwise and table.empty:
            say(otherwise)
        else:
            write_csv(table, self._path(name, "csv"))
        return table

    def leaderboard(self, board: pd.DataFrame) -> pd.DataFrame:
        """Save the profile's one leaderboard, which belongs to no single notebook, and return it.

        An empty one replaces nothing: the last one stays, with its rows marked as stale.
        """
        path = self._folder / "leaderboard.csv"
        if len(board) or not keep_last_leaderboard(path):
            write_csv(mark_stale(board, stale) if (stale := journal.current().caption) else board, path)
        path.touch()  # The runner prints it once it has been saved, changed or not.
        return board

    def picture(self, image: Image.Image, name: str, table: pd.DataFrame) -> None:
        """Save a sheet of images with the `table` that lists them. It is shown as a JPEG, to keep notebooks small."""
        image.save(png := io.BytesIO(), "PNG")
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        display(ShownImage(jpeg(image.convert("RGB"), 82, subsampling="4:2:0"), alt=name.replace("_", " ")))

    def _path(self, name: str, suffix: str) -> Path:
        path = self._folder / f"{self._prefix}_{name}.{suffix}"
        journal.current().figures.add(str(path.absolute()))
        return path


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


def standing(scores: pd.DataFrame) -> str:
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
