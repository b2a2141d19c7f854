"""Scoring a model on other benchmarks: through lmms-eval, or any image-question data set through our own loop."""

import glob
import hashlib
import io
import json
import math
import os
import random
import re
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, Self

import pandas as pd
import yaml
from PIL import Image
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from ._io.errors import InputError, progress
from ._io.files import atomic_write, file_digest, find, fingerprint, lock_folder, read_text
from ._io.settings import InputFile, InputFolder, Settings
from ._io.tables import read_table
from .evaluation import Model, OpenAIModel, TransformersModel, as_model, evaluate, verdicts, weights_version

__all__ = [
    "LmmsEval",
    "QuestionSet",
    "Transfer",
    "read_lmms_results",
    "read_questions",
    "run_lmms_eval",
    "score_questions",
]

# Which of lmms-eval's tasks load their data only with a token for the Hugging Face hub.

# As in lmms-eval 0.7.3, for an environment whose task files we cannot find.
KNOWN_TO_NEED_ONE = ("mme", "mmstar")


def refuse_without_token(tasks: Iterable[str], python: Path, own: Path | None, assumed: Collection[str] = ()) -> None:
    """Refuse `tasks` whose files, in `own` or beside `python`, ask for a token when there is none.

    A task whose file is not found needs one if it is among `assumed`.
    """
    from huggingface_hub import get_token

    # Offline, the data comes from the cache.
    offline = (os.environ.get(name, "").upper() for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"))
    if any(value in ("1", "ON", "YES", "TRUE") for value in offline) or get_token():
        return
    folders = [*filter(None, [own]), *python.parent.parent.glob("lib/python*/site-packages/lmms_eval/tasks")]
    texts = {path: path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.yaml"))}

    def needs_one(task: str, within: tuple[str, ...] = ()) -> bool:
        for config in (_config(path) for path, text in texts.items() if task.encode() in text):
            members = config.get("task")
            if members == task:
                arguments = config.get("dataset_kwargs")
                return isinstance(arguments, dict) and str(arguments.get("token")).lower() == "true"
            if config.get("group") == task and isinstance(members, list) and task not in within:
                return any(needs_one(each, (*within, task)) for each in members if isinstance(each, str))
        return task in assumed

    if needing := [task for task in tasks if needs_one(task)]:
        raise InputError(
            f"lmms-eval loads {' and '.join(needing)} only with a Hugging Face token, and there is none. Set HF_TOKEN "
            "or run `hf auth login` (a free read token will do), or change transfer.lmms_eval.tasks."
        )


def _config(path: Path, depth: int = 0) -> dict[str, Any]:
    """A task file over those that it includes. One that cannot be read is left for lmms-eval to report."""
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)  # All text, so `!function` names no code.
    except (OSError, yaml.YAMLError):
        return {}
    if not isinstance(config, dict):
        return {}
    included = config.get("include", []) if depth < 10 else []
    for name in [included] if isinstance(included, str) else included:
        config = _config(path.parent / name, depth + 1) | config
    return config


# The `transfer` block of a profile. docs/training.md explains each key.


class LmmsEval(Settings):
    """How to run lmms-eval, which lives in an environment of its own."""

    python: str = Field(description="That environment's interpreter")
    tasks: list[str] = Field(["mmmu_val", "mme", "mmstar", "mindcube_full"], min_length=1)
    wrapper: str = Field("qwen3_vl", description="lmms-eval's name for the kind of model")
    model_args: dict[str, str | int | float | bool] = Field(default_factory=dict)
    include_path: InputFolder | None = Field(None, description="A folder of your own task files")
    limit: PositiveInt | None = None
    batch_size: PositiveInt = 1

    def interpreter(self) -> Path:
        """The file that `python` names. It need exist only when there is something to run."""
        if not find(self.python).is_file():
            raise InputError(f"transfer.lmms_eval.python: there is no {self.python}; see docs/training.md to make it")
        return find(self.python)

    def check(self) -> None:
        """Raise InputError now for what would stop lmms-eval after hours of training: no interpreter, or no token."""
        refuse_without_token(self.tasks, self.interpreter(), self.include_path, KNOWN_TO_NEED_ONE)


class QuestionSet(Settings):
    """An image-question data set, by the names of its columns."""

    name: str = Field(min_length=1, max_length=80)
    path: str = Field(description="A name on the hub, a data set's folder, or a CSV, JSON Lines or Parquet file")
    subset: str | None = None
    split: str | None = None
    images: list[str] = Field(["image"], min_length=1)
    question: str = "question"
    answer: str = "answer"
    options: str | None = Field(None, description="The column that lists each question's choices")
    n_options: int | None = Field(None, ge=2, le=26, description="Where neither a column nor the text lists them")
    cluster: str | None = Field(None, description="By default, questions on the same images form a cluster")
    prompt: InputFile | None = Field(None, description="Text in which {COLUMN} stands for a row's value")
    match: Literal["auto", "letter", "text"] = "auto"
    tolerance: NonNegativeFloat = Field(0, description="The share by which a number may be off")
    scoring: Literal["generate", "letters"] = "generate"
    max_tokens: PositiveInt | None = None
    image_size: int | None = Field(None, ge=32, le=8192)
    limit: PositiveInt | None = None

    @field_validator("images", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class Transfer(Settings):
    """The other benchmarks on which the base and adapted models are scored."""

    lmms_eval: LmmsEval | None = None
    datasets: list[QuestionSet] = Field(default_factory=list)
    arrow_counts: NonNegativeInt = Field(0, description="How many test maps to ask how many arrows they have")

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len({each.name for each in self.datasets}) < len(self.datasets):
            raise ValueError("give each of `datasets` a `name` of its own")
        return self


# Running lmms-eval in its own environment, and reading its result files.

RESULTS, LOG = "results.json", "lmms-eval.log"
COLUMNS = ["task", "metric", "value", "n"]


def run_lmms_eval(weights: Path | str, settings: LmmsEval, folder: Path | str) -> pd.DataFrame:
    """Score the model in the folder `weights` on each task, as `read_lmms_results` gives them.

    Each task has its own folder under `folder`, with lmms-eval's log and replies, and is not run twice.
    """
    weights = Path(weights)
    own_tasks = sorted(settings.include_path.rglob("*")) if settings.include_path else []
    identity = [
        weights_version(weights),
        settings.model_dump(mode="json", include={"wrapper", "model_args", "limit"}),
        [(path.name, file_digest(path)) for path in own_tasks if path.is_file() and path.suffix != ".pyc"],
    ]
    outputs = {
        task: Path(folder).absolute() / f"lmms-eval-{fingerprint(identity, task)[:12]}" for task in settings.tasks
    }
    if pending := [task for task, output in outputs.items() if not _has_result(output)]:
        refuse_without_token(pending, settings.interpreter(), settings.include_path)
    tables = []
    for task in progress(settings.tasks, description="lmms-eval", unit="task"):
        output = outputs[task]
        if not _has_result(output):
            _run(_command(weights, settings, task, output), task, output)
        tables.append(read_lmms_results(output / RESULTS))
    return pd.concat(tables, ignore_index=True)


def _command(weights: Path, settings: LmmsEval, task: str, output: Path) -> list[str]:
    model_args = [f"{key}={value}" for key, value in {"pretrained": weights, **settings.model_args}.items()]
    if broken := [each for each in model_args if "," in each]:
        raise InputError(f"lmms-eval cannot take a comma in {broken[0]}")
    options = {"model": settings.wrapper, "model_args": ",".join(model_args), "tasks": task, "output_path": output}
    options |= {"batch_size": settings.batch_size, "limit": settings.limit, "include_path": settings.include_path}
    given = [part for key, value in options.items() if value for part in (f"--{key}", str(value))]
    return [str(settings.interpreter()), "-m", "lmms_eval", *given, "--log_samples"]


def _run(command: list[str], task: str, output: Path) -> None:
    # Our own packages must not hide those of its environment, nor a notebook's plotting back end upset it.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MPLBACKEND")}
    # lmms-eval prints HF_TOKEN in its log. The hub's client also reads this older name, which lmms-eval leaves alone.
    if token := environment.pop("HF_TOKEN", ""):
        environment["HUGGING_FACE_HUB_TOKEN"] = token
    held: list[int] = []
    with lock_folder(output, held.append), (output / LOG).open("wb") as log:
        # It outlives a killed kernel, and then holds the lock itself, so that no second copy starts beside it.
        inherited = held if os.name == "posix" else []
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=inherited)
    # It ends with status 0 even when it has failed, so only a result file tells of success.
    if not _has_result(output):
        lines = (output / LOG).read_text(encoding="utf-8", errors="replace").strip().splitlines() or ["no output"]
        cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
        raise RuntimeError(f"lmms-eval gave no result for {task}: {cause}\nThe whole log: {output / LOG}")


def _has_result(output: Path) -> bool:
    """Whether a whole result is there, under our name for it. One that came after we were killed counts too."""
    for path in [output / RESULTS, *sorted(output.rglob("*_results.json"), reverse=True)]:
        with suppress(InputError):
            read_lmms_results(path)
            atomic_write(output / RESULTS, path.read_bytes())
            return True
    return False


def read_lmms_results(path: Path | str) -> pd.DataFrame:
    """The `task`, `metric`, `value` and `n` in one of lmms-eval's result files. Values keep its scale."""
    rows = []
    try:
        stored = json.loads(read_text(Path(path)))
        for task, metrics in stored["results"].items():
            n = stored.get("n-samples", {}).get(task, {}).get("effective")
            for key, value in metrics.items():
                metric, _, reply_filter = key.partition(",")
                if reply_filter and "_stderr" not in metric and type(value) in (int, float):
                    rows.append((task, metric if reply_filter == "none" else key, float(value), n))
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: not a result file of lmms-eval, whose name ends in _results.json") from None
    if not rows:
        raise InputError(f"{path}: there is no score in it")
    return pd.DataFrame(rows, columns=COLUMNS)


# The rows of an image-question data set, wherever it is stored, and its images as files.


def open_rows(settings: QuestionSet) -> Sequence[dict[str, Any]]:
    """The rows, read only when asked for where the format allows, with no image decoded."""
    path = find(settings.path)
    if path.suffix.lower() in (".csv", ".tsv"):
        return read_table(path, [column_key(settings.answer)]).to_dict("records")
    if path.suffix.lower() == ".jsonl":
        return [_json_row(path, *line) for line in enumerate(read_text(path).split("\n"), start=1) if line[1].strip()]
    return _dataset(settings, path)


def column_key(name: str) -> str:
    """A column's name without the differences of letter case and spacing that a spreadsheet brings."""
    return "_".join(name.lower().replace("-", " ").split())


def _json_row(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except ValueError:
        pass
    raise InputError(f"{path}, line {number}: not a JSON object")


def _dataset(settings: QuestionSet, path: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        if path.suffix.lower() == ".parquet":
            opened = datasets.Dataset.from_parquet(glob.escape(str(path)))
        elif (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            opened = datasets.load_from_disk(path)
        else:
            opened = datasets.load_dataset(str(path) if path.is_dir() else settings.path, settings.subset)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        unreadable = isinstance(error, datasets.exceptions.DatasetGenerationError)
        cause = f"a file of it is damaged or has no rows ({error.__cause__})" if unreadable else str(error)
        if path.is_dir() and glob.escape(str(path.resolve())) != str(path.resolve()):
            cause = "`datasets` cannot read a folder whose path holds *, ? or [; move it, or name one Parquet file"
        raise InputError(f"{settings.name}: '{settings.path}' could not be opened: {cause}") from None
    if isinstance(opened, dict):
        if settings.split not in opened and (settings.split or len(opened) > 1):
            raise InputError(f"{settings.name}: set `split` to one of {', '.join(opened)}")
        opened = opened[settings.split or next(iter(opened))]
    undecoded = datasets.Image(decode=False)
    for name, feature in opened.features.items():
        if isinstance(feature, datasets.Image):
            opened = opened.cast_column(name, undecoded)
        elif isinstance(getattr(feature, "feature", None), datasets.Image):
            opened = opened.cast_column(name, datasets.List(undecoded))
    return opened


def image_files(value: Any, base: Path, folder: Path) -> list[Path]:
    """The images in one cell: none, one or a list, each a path from `base`, or bytes that are kept in `folder`."""
    if isinstance(value, list):
        return [path for each in value for path in image_files(each, base, folder)]
    if isinstance(value, dict):
        return image_files(value.get("bytes") or value.get("path"), base, folder)
    if isinstance(value, bytes):
        kind = str(Image.open(io.BytesIO(value)).format).lower()
        path = folder / f"{hashlib.sha256(value).hexdigest()[:16]}.{kind}"
        atomic_write(path, value)
        return [path]
    return [base / str(value)] if value else []


# Any image-question data set as requests for the evaluation loop, and its replies as scores.

ANSWER_PREFIX = r"Final answer: \boxed{"
DEFAULT_PROMPT = '{question}\n{options}\nEnd with "Final answer: \\boxed{X}", where X is the answer alone.'
# Without a column of options, answers among these are taken for letters.
LETTERS = "ABCDEFGH"
# Braces after a LaTeX command, as in \boxed{X}, are the prompt's own.
_PLACEHOLDER = re.compile(r"(\\[a-z]+)?\{(\w[\w -]*)\}")
_LISTED = (r"\({}\)", r"(?<![\w(]){}\)", r"(?<![\w.]){}\.", r"(?<!\w){}:")
_STATED = re.compile(r"(?i)\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|answer(?: is:?|:)(?!\W*\\boxed)\s*(.+)")


def read_questions(settings: QuestionSet, folder: Path | str, seed: int = 0) -> pd.DataFrame:
    """The data set as requests, each with its `answer` and `cluster`. Images held inside it are copied to `folder`.

    A `limit` takes a seeded sample, since data sets are often sorted by topic. An id is a row's number, from 1.
    """
    rows, path = open_rows(settings), find(settings.path)
    if not len(rows):
        raise InputError(f"{settings.name}: there are no questions in {settings.path}")
    template = read_text(settings.prompt).strip() if settings.prompt else DEFAULT_PROMPT
    base, requests = path if path.is_dir() else path.parent, []
    for number in sorted(random.Random(seed).sample(range(len(rows)), len(rows))[: settings.limit]):
        row = {column_key(name): value for name, value in rows[number].items()}
        try:
            requests.append({"id": str(number + 1), **_request(row, settings, template, base, Path(folder))})
        except (ValueError, OSError, InputError) as error:
            raise InputError(f"{settings.name}, row {number + 1}: {error}") from None
    questions = pd.DataFrame(requests)
    # From every row, so that what is asked, and the chance level, do not depend on the sample.
    answers = _all_answers(rows, settings)
    lettered = settings.options or settings.n_options or answers.str.fullmatch(rf"\(?[{LETTERS}]\)?").all()
    if settings.match == "letter" or (settings.match == "auto" and lettered):
        questions["answer"] = questions["answer"].str.strip("()").str.upper()
        if not settings.options:
            questions["options"] = _lettered_options(questions, answers, settings)
    elif settings.scoring == "letters":
        raise InputError(f"{settings.name}: `scoring: letters` needs answers that are letters")
    return questions


def _all_answers(rows: Sequence[dict[str, Any]], settings: QuestionSet) -> pd.Series:
    key = column_key(settings.answer)
    if hasattr(rows, "select_columns"):  # A data set would otherwise read every image.
        rows = rows.select_columns([name for name in rows[0] if column_key(name) == key])
    found = (value for row in rows for name, value in row.items() if column_key(name) == key and value is not None)
    return pd.Series([text for value in found if (text := str(value).strip())], dtype="str")


def _lettered_options(questions: pd.DataFrame, answers: pd.Series, settings: QuestionSet) -> list[list[str]]:
    """For each question, the letters that its text lists, or else those up to the last that is right in any row."""
    used = set(answers.str.strip("()").str.upper()) & set(LETTERS)
    options = []
    for row in questions.itertuples():
        letters = list(ascii_uppercase[: settings.n_options or _count_listed(row.prompt)])
        if not settings.n_options and (len(letters) < 2 or row.answer not in letters):
            letters = _up_to(max(used | {"B"}))
        if row.answer not in letters:
            remedy = "raise `n_options`, or set `match: text`" if settings.n_options else "set `match: text`"
            raise InputError(f"{settings.name}, row {row.id}: the answer is no letter up to {letters[-1]}; {remedy}")
        options.append(letters)
    return options


def _count_listed(prompt: str) -> int:
    """How many choices follow one another in one style, as in "A. left B. right" or "(A) left, (B) right"."""

    def count(style: str) -> int:
        at = 0
        for number, letter in enumerate(ascii_uppercase):
            # A blank or "nan" stands for a column that this row does not use.
            if not (found := re.compile(style.format(letter) + r"[ \t]*(?!(?:nan|None)$)\S", re.M).search(prompt, at)):
                return number
            at = found.end()
        return len(ascii_uppercase)

    return max(map(count, _LISTED))


def _up_to(last: str) -> list[str]:
    return list(ascii_uppercase[: ascii_uppercase.index(last) + 1])


def _request(row: dict[str, Any], settings: QuestionSet, template: str, base: Path, folder: Path) -> dict[str, Any]:
    def cell(name: str) -> Any:
        if column_key(name) not in row:
            raise InputError(f"there is no column '{name}', only {', '.join(row)}")
        return row[column_key(name)]

    def fill(found: re.Match[str]) -> str:
        if found[1] or (found[2] == "options" and not choices):
            return found[0] if found[1] else ""
        if found[2] == "options":
            return "\n".join(f"{letter}. {choice}" for letter, choice in zip(letters, choices, strict=True))
        return str(cell(settings.question if found[2] == "question" else found[2]))

    choices = _choices(cell(settings.options)) if settings.options else []
    letters, answer = list(ascii_uppercase[: len(choices)]), cell(settings.answer)
    if answer is None or not str(answer).strip():
        raise InputError("it has no answer; is this a split whose answers are withheld?")
    by_letter = choices and settings.match != "text"
    images = [path for name in settings.images for path in image_files(cell(name), base, folder / "images")]
    return {
        "prompt": _PLACEHOLDER.sub(fill, template),
        "images": images,
        "options": letters if by_letter else [],
        "answer_prefix": ANSWER_PREFIX,
        "answer": _letter_of(answer, choices, letters) if by_letter else str(answer).strip(),
        "cluster": str(cell(settings.cluster)) if settings.cluster else fingerprint(list(map(str, images))),
    }


def _choices(value: Any) -> list[str]:
    choices = value.split("|") if isinstance(value, str) else value
    if not (isinstance(choices, list) and 2 <= len(choices) <= len(ascii_uppercase)):
        raise InputError("its options must be a list of 2 to 26 choices, or one text with | between them")
    return [str(choice).strip() for choice in choices]


def _letter_of(answer: Any, choices: list[str], letters: list[str]) -> str:
    """The letter of an answer that is given as a letter, as a choice's text, or as its place counted from 0."""
    text = str(answer).strip()
    meanings = {letter for letter, choice in zip(letters, choices, strict=True) if choice == text}
    meanings |= {text.strip("()").upper()} & set(letters)
    if type(answer) is int and 0 <= answer < len(letters):
        meanings.add(letters[answer])
    if len(meanings) != 1:
        raise InputError(
            f"the answer '{text}' is {'more than one' if meanings else 'none'} of its options; give a letter"
        )
    return meanings.pop()


def score_questions(
    model: Model | Callable,
    questions: pd.DataFrame,
    settings: QuestionSet,
    folder: Path | str,
    read_letter: Callable[[str, int], str | None],
) -> pd.DataFrame:
    """Ask `model` the `questions`, and add `pred`, `correct` and `chance` to its replies, which are logged in `folder`.

    `read_letter(reply, n_options)` reads a multiple-choice reply. A reply that is cut off is wrong, and a failed
    request is neither right nor wrong.
    """
    model = as_model(model)
    if isinstance(model, TransformersModel):
        model = model.model_copy(
            update=settings.model_dump(include={"scoring", "max_tokens", "image_size"}, exclude_none=True)
        )
    asked = questions
    writes = isinstance(model, OpenAIModel) or (isinstance(model, TransformersModel) and model.scoring == "generate")
    if writes and not settings.options and questions["options"].map(len).all() and len(questions):
        # Such a model never sees the options, but stored replies are keyed by these.
        asked = questions.assign(options=[_up_to(max(questions["answer"]))] * len(questions))
    replies = evaluate(model, asked, folder, {"dataset": settings.name})
    scores = questions[["id", "cluster", "answer", "options"]].merge(replies, on="id")
    preds = [_pred(row, read_letter) for row in scores.to_dict("records")]
    correct = [_same(pred, answer, settings.tolerance) for pred, answer in zip(preds, scores["answer"], strict=True)]
    counts = scores.pop("options").map(len)
    return scores.assign(
        pred=pd.array(preds, dtype="str"),
        correct=verdicts(correct, scores["status"]),
        chance=1 / counts.where(counts > 0),
    )


def _pred(row: Mapping[str, Any], read_letter: Callable[[str, int], str | None]) -> str | None:
    if row["status"] != "complete":
        return None
    if row["options"]:
        return read_letter(row["raw"], len(row["options"]))
    stated = [boxed or said for boxed, said in _STATED.findall(row["raw"])]
    return _plain(stated[-1] if stated else row["raw"].strip().rpartition("\n")[2]) or None


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\\text|[{}*$\"]|(?<=\d),(?=\d{3})", "", text).casefold().split()).rstrip(".!")


def _same(pred: str | None, answer: str, tolerance: float) -> bool:
    if pred is None or _plain(pred) == _plain(answer):
        return pred is not None
    try:
        given, right = float(pred), float(_plain(answer))
    except ValueError:
        return False
    return math.isfinite(right) and abs(given - right) <= tolerance * abs(right)
