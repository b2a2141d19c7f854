"""Putting open questions to models, and importing answers that were made elsewhere."""

import os
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from .. import evaluation
from .._io.errors import InputError
from .._io.files import read_text, refuse_larger
from .._io.settings import listed
from .._io.tables import read_table
from ..evaluation import (
    FewShot,
    Model,
    OwnSolver,
    Request,
    SolverContext,
    Turn,
    as_model,
    bind_versions,
    clean_ids,
    final_answer,
    is_dry_run,
    item_version,
    normalised,
    read_manifest,
    refuse_other_versions,
    rule_verdict,
    stated_versions,
    statuses,
    write_listing,
)
from .judging import logs_of
from .maps import Shown, kept_side, map_digest, map_size, open_map, prepare, tile_side
from .settings import require_writer

# What solvers know of MapQA: its final answers, its maps at full resolution, and questions about other maps.


class MapContext(SolverContext):
    """`instruction` follows each question. One that serves as an example is shown with its `example_images`."""

    def __init__(self, questions: pd.DataFrame, instruction: str) -> None:
        rows = questions.filter(["id", "map", "images", "question", "answer"]).to_dict("records")
        self._questions = {str(row["id"]): row for row in rows}
        self.instruction, self.example_images = instruction, dict[str, Sequence[Path]]()

    def read(self, request: Request, text: str) -> str | None:
        return normalised(final_answer(text)) or None

    def agree(self, request: Request, first: Any, second: Any) -> bool:
        """The rules get no question, so "about 800 m" and "800" join "800 m", and no other length does."""
        return bool(rule_verdict("", first, second) or rule_verdict("", second, first))

    def originals(self, request: Request) -> Sequence[Path]:
        sheets = self._questions[request.id]["images"]
        return sheets if len(sheets) == len(request.images) else request.images

    def examples(self, request: Request, count: int, seed: int, worked: Path | None = None) -> Sequence[Turn]:
        """MapQA has no training split, so these are questions of the set that share no sheet with this one."""
        turns = []
        for row in self._others(request.id, count, seed):
            asked = Turn("user", f"{row['question']}\n{self.instruction}", self.example_images.get(row["id"], ()))
            turns += [asked, Turn("assistant", f"Final answer: {row['answer']}")]
        return turns

    def wanted_as_examples(self, model: Model, asked: Iterable[str]) -> dict[str, Sequence[Path]]:
        """The sheets of each question that `model` may be shown as an example."""
        if isinstance(solver := model.solver, FewShot):
            rows = [row for each in asked for row in self._others(str(each), solver.examples, solver.seed)]
        else:
            rows = list(self._questions.values()) if isinstance(solver, OwnSolver) else []
        return {row["id"]: row["images"] for row in rows}

    def _others(self, question: str, count: int, seed: int) -> list[dict[str, Any]]:
        own = self._questions[question]
        sheets = set(own["images"])
        apart = [
            row for row in self._questions.values() if sheets.isdisjoint(row["images"]) and row["map"] != own["map"]
        ]
        if len(apart) < count:
            raise InputError(f"few_shot: {count} examples are wanted, and other maps have {len(apart)} questions")
        return random.Random(f"examples {seed} {question}").sample(apart, count)


# Putting open questions to models, with their maps and without.

ZOOM = "zoom"
OPENING = "You answer a question about a map."
INSTRUCTION = 'Be brief. If you need to reason, do that first, and end with "Final answer:" and the answer alone.'


def ask(
    models: Model | Callable | Sequence[Model | Callable],
    questions: pd.DataFrame,
    folder: Path | str,
    views: str | Sequence[str] = "tiles",
    prompt: Path | str | None = None,
) -> pd.DataFrame:
    """Ask each model its first `limit` questions in each view: "tiles", "downscaled", "overview" or "blind".

    Returns a row for each run and question, with the question's columns, the reply, the `system` prompt and `message`,
    the images that were `sent`, and their `scale`, where 1 is the map's own resolution. The text of the model's own
    prompt file, or else of `prompt`, replaces our instruction after the question. No reply is asked for twice.
    A model whose solver is `zoom` has the one view "zoom": it starts from downscaled sheets, and crops the originals.
    """
    tables = []
    for model, about, asked, task in prepared_runs(
        models, questions, Path(folder), views, Path(prompt) if prompt else None
    ):
        recorded = about | {"prompt_text": task.instruction, "tile_size": tile_side(model)}
        requests = asked[["id", "system"]].assign(prompt=asked["message"], images=asked["sent"])
        named = model.model_copy(update={"name": about["run"]}) if is_dry_run() else model
        replies = evaluation.solve(named, requests, Path(folder) / "predictions", recorded, task)
        # `seconds` stays the time that people need for the question.
        reply = replies.drop(columns=["id", "option_probabilities"]).rename(columns={"seconds": "reply_seconds"})
        rows = asked.loc[asked.index.repeat(model.repeats)].reset_index(drop=True)
        tables.append(rows.assign(**about).join(reply))
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else questions.iloc[:0].assign(run="", model="", status="", reused=False)
    )


def runs_of(models: Any, views: str | Sequence[str]) -> list[tuple[Model, dict[str, str]]]:
    """Each model in each of its views, with that run's `run`, `model` and `view`."""
    swept = [require_writer(each) for model in listed(models) for each in as_model(model).swept()]
    runs = []
    for model in swept:
        name = model.describe()["run"]
        if model.solver and model.solver.name == ZOOM:
            # It is one more view of the same model asked directly, if that is listed.
            plain = {"name": "", "limit": None, "repeats": 1, "max_images": 1, "max_dollars": None}
            twins = (x for x in swept if dict(x) | plain == dict(model.direct()) | plain)
            runs.append((model, {"run": name, "model": next(twins, model).describe()["run"], "view": ZOOM}))
        else:
            runs += [(model, {"run": f"{name}, {x}", "model": name, "view": x}) for x in dict.fromkeys(listed(views))]
    return runs


def prepared_runs(
    models: Any,
    questions: pd.DataFrame,
    folder: Path,
    views: str | Sequence[str],
    prompt: Path | None,
) -> list[tuple[Model, dict[str, str], pd.DataFrame, MapContext]]:
    """Each run with its questions as they are put."""
    runs = [(_with_kept_tiles(model, folder), about) for model, about in runs_of(models, views)]
    wanted, plans = [], []
    for model, about in runs:
        wording, text = instruction(model.prompt or prompt)
        asked, task = questions.iloc[: model.limit].reset_index(drop=True), MapContext(questions, text)
        view = "downscaled" if about["view"] == ZOOM else about["view"]
        examples = task.wanted_as_examples(model, asked["id"])
        wanted += [(paths, model, view) for paths in asked["images"]]
        wanted += [(paths, model, "blind" if view == "blind" else "downscaled") for paths in examples.values()]
        about |= {"prompt": wording + (f" + {model.solver.label()}" if model.solver else "")}
        plans.append((asked, task, examples))
    prepared, ready = iter(prepare(wanted, folder)), []
    for (model, about), (asked, task, examples) in zip(runs, plans, strict=True):
        shown = pd.DataFrame(islice(prepared, len(asked)), columns=Shown._fields)
        task.example_images = {question: next(prepared).images for question in examples}
        how = {
            "system": [f"{OPENING} {each}" for each in shown["system"]],
            "message": asked["question"] + f"\n{task.instruction}",
            "sent": shown["images"],
            "scale": shown["scale"] * [_further_scale(model, images) for images in shown["images"]],
            "n_images": shown["images"].map(len),
        }
        ready.append((model, about, asked.assign(**how), task))
    return ready


def _with_kept_tiles(model: Model, folder: Path) -> Model:
    """Unless a size is set, tiles are as large as the provider keeps them.

    A log that does not record its tile size was paid for at the common default, so that model keeps it in this folder.
    """
    side = kept_side(model)
    if side is None or model.tile_size or getattr(model, "image_size", None):
        return model
    manifests = [read_manifest(log.parent) for log in logs_of(model, folder / "predictions")]
    if any(manifest and "tile_size" not in manifest for manifest in manifests):
        return model
    return model.model_copy(update={"tile_size": side})


def _further_scale(model: Model, images: Sequence[Path]) -> float:
    """How much the last of `images` shrinks once it is cut: to the model's `image_size`, or at its provider."""
    own, kept = getattr(model, "image_size", None), kept_side(model)
    if not images or not (own or kept) or is_dry_run():
        return 1
    size = map_size(images[-1])
    return min(1, own / max(size) if own else 1, kept / min(size) if kept else 1)


def instruction(prompt: Path | None) -> tuple[str, str]:
    """The name and text of the instruction on how to answer."""
    if prompt is None:
        return "default", INSTRUCTION
    if not (text := read_text(prompt).strip()):
        raise InputError(f"{prompt}: the prompt file is empty")
    return prompt.stem, text


def show_map(path: Path | str, width: int = 1000) -> Image.Image:
    """A map of any size, scaled down to at most `width` pixels a side."""
    image = open_map(Path(path))
    image.thumbnail((width, width), Image.Resampling.LANCZOS)
    return image


# Answers that were made elsewhere.

ALIASES = {"uid": "id", "question_id": "id"} | dict.fromkeys(
    ["raw_response", "response", "reply", "prediction", "pred"], "raw"
)
MAX_PROMPT_NAME = 80
# Reading takes about twelve times a file's size in memory.
MAX_MEGABYTES = 200


def list_questions(questions: pd.DataFrame, folder: Path | str) -> Path:
    """List the `questions` of the run in `folder` with their maps and versions, but no answers. Returns the path."""
    folder = Path(folder)
    images = questions["images"].map(lambda paths: "|".join(os.path.relpath(path, folder) for path in paths))
    listing = questions[["id", "question"]].assign(images=images, version=_versions(questions).to_numpy())
    return write_listing(listing, folder)


def read_answers(path: Path, known_ids: Any = ()) -> pd.DataFrame:
    """A CSV file's rows, indexed by line, each with at least `id`, `raw` and `status`."""
    refuse_larger(path, MAX_MEGABYTES, "a file of answers")
    table = read_table(path, ["id"], ALIASES)
    if "raw" not in table:
        raise InputError(
            f"{path}: it needs a column `reply`, which may also be called `raw`, `response`, `raw_response`, `pred` or "
            "`prediction`. `answer` is the right answer, and is never taken for a prediction."
        )
    if table.empty:
        raise InputError(f"{path}: there are no rows under the header")
    table = table.assign(id=clean_ids(table["id"], path, known_ids), status=statuses(table, table["raw"]))
    # A request that failed may have been sent again.
    failed = table["status"] == "error"
    table = table[~failed | ~(table["id"].isin(table["id"][~failed]) | table["id"].duplicated())]
    if len(twice := table[table["id"].duplicated()]):
        raise InputError(f"{path}, line {twice.index[0]}: question '{twice['id'].iloc[0]}' is answered twice")
    return table


def import_answers(
    path: Path | str, questions: pd.DataFrame, run: str, prompt: str = "unknown", folder: Path | str | None = None
) -> pd.DataFrame:
    """A CSV file of `id` and `reply` as the replies of a run of this name.

    Rows for other questions are left out, with a warning. Answers to an earlier version of a question or its maps are
    refused: by the file's `version` column, and, given the run's `folder`, by what they were first scored on.
    """
    path = Path(path)
    given = read_answers(path, questions["id"])
    known = given["id"].isin(questions["id"])
    if not known.any():
        raise InputError(f"{path}: none of its ids is a question of this run, such as '{questions['id'].iloc[0]}'")
    if len(unknown := given["id"][~known]):
        first = f"the first is '{unknown.iloc[0]}', on line {unknown.index[0]}"
        warnings.warn(f"{path.name}: {len(unknown):,} of {len(given):,} rows match no question; {first}", stacklevel=2)
    answers = given[known].set_index("id")
    stated, versions = stated_versions(answers), _versions(questions)
    refuse_other_versions(path, stated, versions)
    if folder:
        bind_versions(path, answers["raw"], stated, versions, Path(folder))
    named = set(answers.get("prompt", ())) - {""}
    if prompt == "unknown" and len(named) == 1:
        prompt = " ".join(named.pop().split())[:MAX_PROMPT_NAME]
    replies = questions.merge(answers[["raw", "status"]].reset_index(), on="id")
    cause = replies["status"].map({"error": "the file says that this request failed"}).fillna("")
    return replies.assign(run=run, model=run, view="imported", prompt=prompt, error=cause)


def _versions(questions: pd.DataFrame) -> pd.Series:
    rows = questions[["id", "question", "images"]].itertuples(index=False)
    return pd.Series(
        {key: item_version(key, text, [map_digest(Path(each)) for each in maps]) for key, text, maps in rows}
    )
