"""People's answers to m2sv items, as notebooks show them."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .._io.files import atomic_write
from ..evaluation import pool_people
from .tasks.arrows import combine

LEFT_OUT = "scores/left_out.csv"
RIGHT_COLOUR, OTHER_COLOUR = "#0072B2", "0.45"


def in_groups(scores: pd.DataFrame, expert: str) -> pd.DataFrame:
    """People's `scores` with the authors' participants pooled as one run, and your own volunteers as another.

    The run called `expert` stays as it is, and so does a crowd, which is pooled already.
    """
    kinds = scores["run"].str.extract(r"^(Participant|Volunteer) ", expand=False).mask(scores["run"] == expert)
    runs = [scores[kinds.isna()]]
    for (_, kind), rows in scores.assign(person=scores["run"]).groupby(["dataset", kinds]):
        people = rows["person"].nunique()
        name = f"1 {kind}" if people == 1 else f"{people} {kind}s"
        runs.append(pool_people(rows, name.lower()))
    return combine(runs)


def latest_study(scores: pd.DataFrame) -> pd.DataFrame:
    """People's `scores` of the same data set and provenance as the last. Your own studies come after the authors'."""
    last = scores.iloc[-1]
    return scores[(scores["dataset"] == last["dataset"]) & (scores["provenance"] == last["provenance"])]


def save_left_out(people: pd.DataFrame, folder: Path | str) -> None:
    """Keep the table of who does not count, by pseudonym, beside the scores in a run's `folder`."""
    atomic_write(Path(folder) / LEFT_OUT, people.to_csv(index_label="run"))


def read_left_out(folder: Path | str) -> pd.DataFrame:
    path = Path(folder) / LEFT_OUT
    return pd.read_csv(path, index_col="run") if path.exists() else pd.DataFrame()


def sketch(answers: pd.DataFrame) -> Figure:
    """One item's arrows, north up, with the runs that chose each. `answers` are its rows of a score table.

    It uses none of the item's imagery, so it may be shown where that has no licence.
    """
    import matplotlib.pyplot as plt

    item = answers.iloc[0]
    figure, axes = plt.subplots(figsize=(5.5, 2.9))
    for letter, azimuth in sorted(zip(item["labels"], item["azimuths"], strict=True)):
        east, north = np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))
        is_right = letter == item["answer"]
        colour = RIGHT_COLOUR if is_right else OTHER_COLOUR
        axes.arrow(0, 0, 0.8 * east, 0.8 * north, width=0.04, length_includes_head=True, color=colour)
        axes.text(east, north, letter, color=colour, size=13, ha="center", va="center")
        choosers = answers["run"][answers["pred"] == letter].value_counts(sort=False)
        names = [name if count == 1 else f"{name} × {count}" for name, count in choosers.items()]
        heading = f"{letter} (correct)" if is_right else letter
        label = textwrap.fill(f"{heading}: {', '.join(names) or 'nobody'}", 36, max_lines=4, break_on_hyphens=False)
        axes.plot([], [], "s", color=colour, label=label)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal", title="One item, north at the top")
    axes.set_axis_off()
    figure.legend(loc="outside right center", title="Who chose each arrow", alignment="left")
    return figure
