"""The drawings that many notebooks share: runs, each in its colour, with their intervals.

An empty table gives None in place of a figure, which `Figures.save` takes as too little to draw.
"""

import math
import re
import textwrap
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import PercentFormatter

# Okabe and Ito's colours without the pale yellow, then four of Paul Tol's.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#117733"),
)
_MARKERS = "osD^vP"
OF_RUNS = "runs"
# The labels that Matplotlib gives to what has none.
_UNNAMED = re.compile(r"_nolegend_|_(child|container)\d+")
_CHANCE: dict[str, Any] = {"baseline": None, "color": "0.4", "linestyle": "--", "linewidth": 1}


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
    axes.set_yticks(range(len(categories)), categories)
    axes.set_ylim(-0.6, len(categories) - 0.4)
    axes.grid(axis="x", color="0.92")
    if legend:
        _legend(axes.figure)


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
    every = [drawn_in] if drawn_in else holder.axes if isinstance(holder, Figure) else [holder]
    drawn: list[Any] = [
        each for axes in every for each in (*axes.lines, *axes.patches, *axes.collections, *axes.containers)
    ]
    entries = {str(label): x for x in drawn if (label := x.get_label()) and not _UNNAMED.fullmatch(str(label))}
    holder.legend(list(entries.values()), list(entries), **options)


def _legend(figure: Any, scale: float = 1) -> None:
    """Give the figure one legend for all its panels so far, with its text at `scale` of the usual size."""
    entries = {bar.get_label(): bar for each in figure.axes for bar in each.containers}
    fit = int(figure.get_figwidth() / scale / (0.7 + 0.07 * max(len(str(label)) for label in entries)))
    size = FontProperties(size=plt.rcParams["legend.fontsize"]).get_size() * scale
    figure.legends.clear()
    options = {"loc": "outside upper center", "ncols": max(1, min(len(entries), fit)), "fontsize": size}
    figure.legend(entries.values(), entries, **options).set_gid(OF_RUNS)


def refit_legend(figure: Figure, scale: float) -> None:
    """Give the legend of `dots` or `bars` as many columns as the figure now has room for."""
    if [each.get_gid() for each in figure.legends] == [OF_RUNS]:
        before = figure.legends[0].texts
        _legend(figure, scale)
        for text, old in zip(figure.legends[0].texts, before, strict=False):
            text.set(text=old.get_text(), fontfamily=old.get_fontfamily())


def in_words(figure: Figure) -> tuple[str, str]:
    """What the figure plots, from its axes' labels, and then the names of its panels and series. Either may be ""."""
    across, up = (
        list(dict.fromkeys(" ".join(label.split()) for axes in figure.axes if (label := getattr(axes, get)())))
        for get in ("get_xlabel", "get_ylabel")
    )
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
    named = {kind: dict.fromkeys(" ".join(each.split()) for each in names if each) for kind, names in listed.items()}
    return plotted, " ".join(f"{kind}: {'; '.join(names)}." for kind, names in named.items() if names)
