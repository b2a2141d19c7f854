"""Two sets of results side by side, paired only on items that are the same in both."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from .. import stats
from .._io.errors import InputError
from .._io.files import file_digest
from .._io.latex import write_latex
from .._io.tables import write_csv
from ..notebook import count
from . import benchmarks
from .results import CAVEAT, SavedRun, aligned, as_text, for_people

# Scores differ for these as much as for the model.
SETTINGS = ("prompt", "scoring", "image_size", "source")
MEASURES = ["n", "unknown", "clusters", "accuracy_a", "accuracy_b", "chance", "lead", "low", "high"]
COLUMNS = [
    "dataset_a",
    "dataset_b",
    "run_a",
    "run_b",
    *MEASURES,
    "only_first",
    "only_second",
    "p",
    "interval",
    "differ_in",
]


def compare(
    a: SavedRun, b: SavedRun, runs: Sequence[str] = (), any_images: bool = False, save: Path | None = None
) -> str:
    """Both leaderboards and the paired tests, as text. `runs` names one of each, and `save` a CSV for the tests."""
    if a.benchmark != b.benchmark and not set(a.scores["dataset"]) & set(b.scores["dataset"]):
        titles = [benchmarks.named(side.benchmark).title for side in (a, b)]
        raise InputError(f"{a.folder} holds {titles[0]} and {b.folder} holds {titles[1]}, which share no items")
    if save and save.suffix.lower() != ".csv":
        raise InputError(f"--save takes a file whose name ends in .csv, not {save}")
    scores = [_of_run(side, name) for side, name in zip((a, b), runs or ("", ""), strict=True)]
    blocks = [_alone(letter, side, rows) for letter, side, rows in zip("AB", (a, b), scores, strict=True)]
    rows: list[dict[str, Any]] = []
    notes = {}
    for (one, ours), (other, theirs) in _meeting(*scores):
        same, notes[one, other] = _same_items(a.items, b.items, ours, theirs, any_images)
        for first, second in _pairs(ours, theirs):
            if row := _paired(first[first["id"].isin(same)], second[second["id"].isin(same)]):
                rows.append({"dataset_a": one, "dataset_b": other} | row)
    tests = stats.holm(pd.DataFrame(rows, columns=COLUMNS))
    for (one, other), note in notes.items():
        part = tests[(tests["dataset_a"] == one) & (tests["dataset_b"] == other)]
        heading = f"A's {one} and B's {other}: {note}"
        blocks.append("\n".join([heading, *([_shown(part)] if len(part) else ["Not paired."])]))
    if not notes:
        blocks.append("Not paired: A and B have no item in common.")
    if tests.empty:
        blocks.append("The scores above are of different items, so a gap between them may come of the items alone.")
    else:
        if tested := tests["p"].count():
            blocks.append(f"p is corrected by Holm's method for {count(tested, 'pair')}.")
        if caveat := stats.caveat(tests):
            blocks.append(caveat)
    if save:
        write_csv(tests, save)
        write_latex(tests, save.with_suffix(".tex"))
        blocks.append(f"Saved {save} and {save.with_suffix('.tex')}.")
    return "\n\n".join(blocks)


def _of_run(side: SavedRun, name: str) -> pd.DataFrame:
    scores = side.scores
    if name and name not in set(scores["run"]):
        raise InputError(f"{side.folder} has no run '{name}'; there are: {'; '.join(scores['run'].unique())}")
    return scores[scores["run"] == name] if name else scores


def _alone(letter: str, side: SavedRun, scores: pd.DataFrame) -> str:
    text = as_text(for_people(side.leaderboard(scores))).removesuffix(CAVEAT).strip()
    return "\n".join(filter(None, [f"{letter} is {side.folder}", side.warning, text]))


def _meeting(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """A data set meets its namesake or, if it has none, each that has none either and has any of its ids."""
    first, second = (dict(list(each.groupby("dataset", sort=False))) for each in (ours, theirs))
    for one, rows in first.items():
        for other in [one] if one in second else [name for name in second if name not in first]:
            if rows["id"].isin(second[other]["id"]).any():
                yield (one, rows), (other, second[other])


def _same_items(
    our_items: pd.DataFrame, their_items: pd.DataFrame, ours: pd.DataFrame, theirs: pd.DataFrame, any_images: bool
) -> tuple[pd.Series, str]:
    """The ids that may be paired, and what is to be said of the rest. An id alone does not make an item the same."""
    first, second = (
        items.merge(scores[["part", "dataset", "id", "source"]].drop_duplicates(["dataset", "id"]))
        for items, scores in ((our_items, ours), (their_items, theirs))
    )
    both = first.merge(second, on="id")
    asked_alike = both
    for column in ("question", "answer", "options", "arrows", "truth"):
        asked_alike = asked_alike[asked_alike[f"{column}_x"] == asked_alike[f"{column}_y"]]
    digest = cache(_digest)

    def shown_alike(row: Any) -> bool:
        if row.provenance_x and row.provenance_y and not (row.images_x and row.images_y):
            return True  # Both are published items, whose images a run may not have fetched.
        return row.source_x == row.source_y and list(map(digest, row.images_x)) == list(map(digest, row.images_y))

    alike = asked_alike.loc[list(map(shown_alike, asked_alike.itertuples()))]
    redrawn, changed = len(asked_alike) - len(alike), len(both) - len(asked_alike)
    notes = [f"{len(alike):,} items are the same, of {len(first):,} in A and {len(second):,} in B."]
    if changed:
        notes.append(f"{changed:,} share an id but have another question or answer, and are left out.")
    if redrawn:
        fate = "are paired all the same" if any_images else "are left out; --any-images pairs them"
        notes.append(f"{redrawn:,} ask the same of other images, and {fate}.")
    return (asked_alike if any_images else alike)["id"], "\n".join(notes)


def _digest(path: str) -> str:
    """What is gone is like nothing but itself."""
    return file_digest(Path(path)) if Path(path).is_file() else path


def _pairs(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """A run meets its namesake. One that has none meets every model of the other side or, failing any, every run."""
    first, second = (dict(list(each.groupby("run", sort=False))) for each in (ours, theirs))
    our_rivals, their_rivals = (
        set(each["run"][~each["scoring"].isin(["baseline", "person"])]) or set(each["run"]) for each in (ours, theirs)
    )
    for one in first:
        for other in second:
            is_new = one not in second or other not in first
            if one == other or (is_new and one in our_rivals and other in their_rivals):
                yield first[one], second[other]


def _paired(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Any] | None:
    first, second = first[first["id"].isin(second["id"])], second[second["id"].isin(first["id"])]
    if first.empty:
        return None
    # As `compare_runs` counts them, so that the lead is the gap between the two accuracies.
    first, second = (each.drop_duplicates(list(each.filter(["id", "sample"]))) for each in (first, second))
    shares = pd.concat([each["correct"].astype(float).groupby(each["id"]).mean() for each in (first, second)], axis=1)
    ours, theirs = shares.dropna().mean()
    settings = [(name, first[name].iloc[0], second[name].iloc[0]) for name in SETTINGS if name in first]
    return stats.compare_runs(first, second) | {
        "run_a": first["run"].iloc[0],
        "run_b": second["run"].iloc[0],
        "accuracy_a": ours,
        "accuracy_b": theirs,
        "chance": first.drop_duplicates("id")["chance"].mean(),
        "differ_in": "; ".join(f"{name}: {one} / {other}" for name, one, other in settings if str(one) != str(other)),
    }


def _shown(tests: pd.DataFrame) -> str:
    lines = [["run of A", "run of B", "n", "A", "B", "chance", "A - B", "95% interval", "p", "notes"]]
    for row in tests.itertuples():
        shares = [f"{each:.1%}" if pd.notna(each) else "-" for each in (row.accuracy_a, row.accuracy_b, row.chance)]
        lead = f"{row.lead:+.1%}" if row.n else "-"
        p = f"{row.p_holm:.2g}" if pd.notna(row.p_holm) else "-"
        notes = "; ".join(filter(None, [row.differ_in, f"{row.unknown:,} unknown" if row.unknown else ""]))
        lines.append(
            [row.run_a, row.run_b, f"{row.n:,}", *shares, lead, stats.span(row.low, row.high, "{:+.1%}"), p, notes]
        )
    return "\n".join(aligned(pd.DataFrame(lines[1:], columns=lines[0])))
