"""One figure style, and saving each figure with its numbers and caption beside it."""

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
from PIL.PngImagePlugin import PngInfo

from .._core import journal
from .._core.captions import About, title_and_number
from .._core.display import say
from .._core.files import write_whole
from .._core.headline_table import write_headline
from .._core.jpeg import jpeg
from .._core.last_leaderboard import with_lost_rows
from .._core.latex import write_latex, write_leaderboard_latex
from .._core.pictures import open_picture
from .._core.stale_tables import keep_last_leaderboard, mark_stale
from .._core.tables import write_csv
from ..stats import caveat
from ._charts import PALETTE, accuracies, bars, binned, colours, dots, in_order, in_words, legend, panels, rows
from ._column import column_pdf
from ._fonts import FAMILY, cover_scripts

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
    "rows",
    "show",
    "side_by_side",
    "standing",
]

DPI, MAX_ALT_CHARACTERS = 150, 500
_SOURCE_CAPTIONS = {
    "rendered": "Measured on views rendered from OpenStreetMap data, © OpenStreetMap contributors.",
    "photographs": "Measured on photographs.",
    "scans": "Measured on scanned or supplied maps.",
    "supplied": "Measured on maps that the user supplied.",
    "published": "As published; not measured here.",
}
_STYLE = {
    "font.family": FAMILY,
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
        *,
        title: str = "",
        paper: str = "",
    ) -> None:
        """Save `figure` with `table` and a caption that says where its numbers come from, and show it.

        `source` is "rendered", "photographs", "scans", "supplied" or "published", or several of these.
        The caption says if rows have no interval. With no figure, it says `otherwise`, and saves any rows of `table`.
        The caption's `title` is by default read from the axes' labels or else from `name`. So is its number in the
        `paper`, from a name such as figure2_gain. The PNG has its source under it. The PDF has no caption, and fits a
        paper's column.
        """
        if figure is None:
            if len(table):
                self.table(table, name)
            say(otherwise)
            return
        sources = [source] if isinstance(source, str) else dict.fromkeys(source)
        stale = journal.current().caption
        sentences = [*(_SOURCE_CAPTIONS[each] for each in sources), note.strip(), caveat(table)]
        for axes in figure.axes:
            plain_log_ticks(axes)
        plotted, named = in_words(figure)
        shows = "imagery" if any(axes.images for axes in figure.axes) else "chart"
        about = self._describe(name, title or plotted, paper, shows, sentences, f"{plotted * bool(title)} {named}")

        wrapped = textwrap.fill(" ".join(filter(None, [stale, *sentences])), int(figure.get_figwidth() * 16.5))
        height = figure.get_figheight()
        figure.set_figheight(height + 0.14 * (wrapped.count("\n") + 1))
        under = figure.supxlabel(wrapped, x=0.01, ha="left", fontsize=7.5, color="firebrick" if stale else "0.3")
        cover_scripts(figure)
        # It stands on the lower edge, so it need not be laid out to be measured.
        caption_at = DPI * (figure.get_figheight() - under.get_window_extent().height / figure.dpi - 0.06)
        told = about._replace(caption_at=str(round(caption_at)))._asdict()
        figure.savefig(png := io.BytesIO(), format="png", dpi=DPI, metadata={"Software": None, **told})
        under.set(text="", in_layout=False)
        figure.set_figheight(height)
        write_whole(self._path(name, "pdf"), column_pdf(figure))
        plt.close(figure)
        write_whole(self._path(name, "png"), png.getvalue())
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
        image.save(png := io.BytesIO(), "PNG", pnginfo=text)
        write_whole(self._path(name, "png"), png.getvalue())
        self.table(table, name)
        self._show(jpeg(image.convert("RGB"), 82, subsampling="4:2:0"), name, about)

    def _describe(self, name: str, title: str, paper: str, shows: str, sentences: list[str], seen: str = "") -> About:
        """Write the figure's caption beside it. What is `seen` in it goes to those who cannot see it."""
        named, number = title_and_number(name)
        heading = f"{(title or named).rstrip('.')}."
        caption = " ".join(filter(None, [journal.current().caption, heading, *sentences]))
        write_whole(self._path(name, "txt"), f"{caption}\n")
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
