"""Per-item scores: making them from replies, and handing them from one notebook to the next."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import pandas as pd

from ..._core import formats
from ..._core import journal as _journal
from ..._core.errors import InputError
from ..._core.files import file_digest, fingerprint
from ..._core.shard import in_shard
from ...evaluation import _models
from ...evaluation._backends.python_model import as_model
from ...evaluation._rounds import solve
from ...evaluation._scores import first_samples, typed, with_extras
from .._adapt.seen_junctions import unseen
from .._dataset.asking import as_asked
from .predictions import graded
from .prompt import Prompt
from .task import ArrowTask

ITEM_COLUMNS = [
    *("dataset", "source", "provenance", "id", "cluster", "place"),
    *("azimuths", "labels", "n_options", "chance", "answer"),
]
_NEEDED = ("id", "image_map", "image_sv", "question", "options", "answer")
_TEXT = ["run", "model", "prompt", "scoring", "image_size", "status", "raw", "reasoning", "error", "pred"]
_NUMBERS = ["seconds", "position", "input_tokens", "output_tokens", "dollars"]
COLUMNS = [*ITEM_COLUMNS, *_TEXT, "correct", *_NUMBERS, "reused"]
_OWN_TYPES = {"place": "str", "position": "float", "n_options": "float", "extracted": "boolean"}
PERSON = {"model": "person", "prompt": "none", "scoring": "person", "image_size": "as stored"}
# The order of the files is the order of the runs, and so of their colours.
FIRST_STAGE = "zero_shot"
SAVED_BY = {"people": "03", FIRST_STAGE: "04", "adapted": "06", "matcher": "08"}


class DirectedModel(_models.Model):
    """A model that reads no prompt, and is given each arrow's direction in degrees clockwise from the map's top."""


def requests_for(model: _models.Model, requests: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """The `requests` about `items`, row for row, in the form that `model` takes."""
    if not isinstance(model, DirectedModel):
        return requests
    directions = [dict(zip(row.labels, map(float, row.azimuths), strict=True)) for row in items.itertuples()]
    return requests.assign(prompt="", answer_prefix="", given=[{"directions": each} for each in directions])


def describe_items(items: pd.DataFrame) -> pd.DataFrame:
    """Add each item's number of options and its chance of being guessed."""
    counts = items["azimuths"].map(len, na_action="ignore").astype(float)
    return items.assign(n_options=counts, chance=1 / counts)


def score(replies: pd.DataFrame, items: pd.DataFrame, **about: str) -> pd.DataFrame:
    """Grade `replies` against `items`. `about` gives the run, model, prompt, scoring and image_size."""
    return graded(replies, items[ITEM_COLUMNS]).assign(**about).reindex(columns=with_extras(COLUMNS, replies))


def combine(runs: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Several runs' scores as one table, which has its columns and their types even when it is empty."""
    table = pd.concat([run for run in runs if len(run)] or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)
    blanks = {"raw": "", "reasoning": "", "error": "", "place": "", "extracted": False}
    table = typed(table, table.columns, _OWN_TYPES).fillna(blanks)
    if len(twice := table[table.filter(["dataset", "run", "id", "sample"]).duplicated()]):
        raise InputError(
            f"two runs on {twice['dataset'].iloc[0]} are called '{twice['run'].iloc[0]}'; give yours another `name`"
        )
    return table


def evaluate(
    model: _models.Model | Callable,
    items: pd.DataFrame,
    folder: Path | str,
    prompt: Path | str | None = None,
    shard: str = "",
    examples: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Ask `model` the first `model.limit` of `items`, with its own prompt file or else `prompt`, and score it.

    `model` may be a function from a request to a reply, and `items` are rows of `built_items` or `read_dataset`.
    Under a `limit` the latter are put in the order of the former, which spreads them over junctions and answers.
    Replies are logged under `folder`/predictions, and none is asked for twice. A `shard`, such as "2/8", asks its
    part of those items with its part of `max_dollars`, and keeps a log of its own, which later calls reuse.
    The solver `few_shot` draws on `examples`, by default the train split of the items' own data set.
    """
    runs, models = [], as_model(model).swept()
    items = _completed(items, spread=any(each.limit for each in models))
    for each in models:
        each, asked = share_of(each, unseen(each, items), shard)
        wording, about = Prompt.read(each.prompt or prompt), each.describe()
        about["prompt"] = "none" if about["scoring"] == "baseline" or isinstance(each, DirectedModel) else wording.name
        about["prompt"] += f" + {each.solver.label()}" if each.solver else ""
        requests, task = requests_for(each, wording.requests(asked), asked), ArrowTask(asked, wording, examples)
        recorded = {"prompt": wording.name, "prompt_text": wording.text}
        if len(asked) or not shard:
            runs.append(score(solve(each, requests, Path(folder) / "predictions", recorded, task), asked, **about))
    return runs[0] if len(runs) == 1 else combine(runs)


def share_of(model: _models.Model, items: pd.DataFrame, shard: str) -> tuple[_models.Model, pd.DataFrame]:
    """The items that a `shard` asks of `model`, and the model with that part of its budget."""
    everything = items.iloc[: model.limit]
    if not shard or everything.empty:
        return model, everything
    return model.in_shard(shard), everything.loc[in_shard(shard, everything["id"])]


def _completed(items: pd.DataFrame, spread: bool) -> pd.DataFrame:
    """With all that scoring needs, which is checked before anything is paid for."""
    if absent := [name for name in _NEEDED if name not in items]:
        raise InputError(f"the items lack the column(s) {', '.join(absent)}; give rows of `m2sv.read_dataset`")
    if "dataset" not in items:  # Rows of `built_items` are already named and in order.
        items = as_asked(items, spread)
    counts = items["options"].map(len).astype(float)
    defaults = {"source": "photographs", "provenance": "", "place": "", "cluster": items["id"], "azimuths": None}
    defaults |= {"labels": items["options"], "n_options": counts, "chance": 1 / counts}
    return items.assign(**{name: value for name, value in defaults.items() if name not in items}).astype({"id": "str"})


def save_scores(scores: pd.DataFrame, folder: Path | str, stage: str) -> None:
    """Keep one notebook's scores in the run's `folder`, in place of those that it saved before."""
    folder = Path(folder)
    formats.SCORES.write_table(scores, folder / "scores" / f"{stage}.parquet", benchmark=benchmark_version(folder))


def read_scores(folder: Path | str, stages: Collection[str] | None = None, repeats: bool = True) -> pd.DataFrame:
    """The saved scores in a run's `folder`, a row for each run and item, less any from an earlier benchmark.

    With `stages`, only those saved under these names. A notebook does not get scores that it was told are stale.
    A run with `samples` has a row for each `sample` of an item or, without `repeats`, for the first alone.
    """
    scores, journal = read_stages(Path(folder), stages), _journal.current()
    left_out = journal.left_out if Path(journal.folder) == Path(folder).absolute() else []
    scores = scores if repeats else first_samples(scores)
    return scores[~scores["notebook"].isin(left_out)].drop(columns="notebook").reset_index(drop=True)


def read_stages(folder: Path, stages: Collection[str] | None = None) -> pd.DataFrame:
    """`read_scores`, stale or not, with the number of the `notebook` that each row depends on."""
    current, found = benchmark_version(folder), []
    for path in sorted(folder.glob("scores/*.parquet"), key=lambda path: (path.stem != FIRST_STAGE, path.stem)):
        if stages is not None and path.stem not in stages:
            continue
        stage = formats.SCORES.read_table(path, "delete it and run the profile again, which asks nothing twice")
        if stage.attrs.get("benchmark") == current and len(stage):
            after_rl = stage["run"].str.endswith("(SFT+RL)") & (path.stem == "adapted")
            found.append(stage.assign(notebook=after_rl.map({True: "07", False: SAVED_BY.get(path.stem, "")})))
    return combine(found) if found else combine([]).assign(notebook="")


def benchmark_version(folder: Path) -> str:
    paths = (folder / "blueprint.jsonl", folder / "dataset" / "manifest.json")
    return fingerprint([file_digest(path) for path in paths if path.exists()])
