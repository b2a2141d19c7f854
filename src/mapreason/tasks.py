"""A user's own tasks: the `tasks` of a profile, each read from a file, a hub data set or a function."""

import glob
import inspect
import json
import random
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ._io.errors import InputError
from ._io.files import find, fingerprint, read_text
from ._io.journal import current, depend_on
from ._io.own_code import Function, describe_error, load_function
from ._io.settings import InputFile, Settings, listed
from ._io.tables import NoHeaderError, read_table
from .evaluation import (
    ANSWER_PREFIX,
    AnyModel,
    Item,
    Model,
    NoReplyError,
    OpenAIModel,
    Task,
    TransformersModel,
    column_key,
    combine,
    evaluate_task,
    fill,
    final_answer,
    is_blank,
    listed_options,
    naming_row,
    unpacked,
    without_images,
)

__all__ = [
    "Entries",
    "Entry",
    "TransferSet",
    "ask",
    "distinct_names",
    "evaluate",
    "folder_of",
    "load",
    "preview",
    "runs",
]

Row = dict[str, Any]
Columns = Annotated[list[str], BeforeValidator(listed)]

MODEL_KEYS = {"scoring", "max_tokens", "image_size"}
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
# Without a column of options, answers among these are taken for letters.
LETTERS = "ABCDEFGH"
_LISTED = (r"\({}\)", r"(?<![\w(]){}\)", r"(?<![\w.]){}\.", r"(?<!\w){}:")
# Words in the name of a column that suggest it for a key.
_SOUNDS_LIKE = {
    "question": "question|query|prompt",
    "answer": "answer|label|truth|solution",
    "images": "image|img|photo|picture|file|path|map",
    "options": "option|choice",
}
# Stored replies are tied to this text.
TRANSFER_PROMPT = '{question}\n{options}\nEnd with "Final answer: \\boxed{X}", where X is the answer alone.'


class Entry(Settings):
    """One of a profile's `tasks`."""

    name: str = Field(min_length=1, max_length=80)
    """The task's name, which is its `dataset` on the leaderboard."""
    path: str = ""
    """A CSV, JSON, JSON Lines or Parquet file, a data set's folder, or a name on the Hugging Face hub. Paths of images
    start from the file's folder."""
    function: Function | None = None
    """`file.py:name` of a function that returns a Task. If it takes `folder` or `seed`, it gets the run's."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The function's keyword arguments."""
    limit: PositiveInt | None = None
    """Ask a seeded sample of this many items. A smaller sample is part of a larger one."""
    models: Annotated[list[AnyModel], BeforeValidator(listed)] = Field(default_factory=list)
    """Who is asked this task, in place of the profile's `models`. Each is asked directly, with no solver or sweep."""
    no_image_control: bool = True
    """Ask each model again without the images, to see what it can guess. This costs more requests."""
    by: Columns = Field(default_factory=list)
    """The columns by which scores are broken down. By default, those with few values."""
    scoring: Literal["generate", "letters"] | None = None
    """Replaces the `scoring` of every model that has one."""
    max_tokens: PositiveInt | None = None
    """Replaces the `max_tokens` of every model that has one."""
    image_size: int | None = Field(None, ge=32, le=8192)
    """Replaces the `image_size` of every model that has one."""

    subset: str | None = None
    """The data set's configuration, as for `datasets.load_dataset`."""
    split: str | None = None
    """The split to ask. By default, the `test` rows of a file that has a `split` column."""
    id: str | None = None
    """The column of ids. By default `id`, or else the row's number."""
    images: Columns | None = None
    """The column or columns of images. By default `images` or `image`; `[]` means that there are none."""
    question: str = "question"
    """The column of questions."""
    answer: str = "answer"
    """The column of right answers."""
    options: Columns | None = None
    """The column of options, which holds a list, or texts with `|` between them; or a column for each, as in
    `[A, B, C, D]`. By default, `options`."""
    first_option: Literal[0, 1] | None = None
    """The number of the first option, if the answers are numbers that count the options."""
    n_options: int | None = Field(None, ge=2, le=26)
    """How many letters there are, if only the image shows the options. Those that a question lists as `A.`, `A)`, `(A)`
    or `A:` are counted for you."""
    cluster: str | None = None
    """The column that groups items which are not independent. By default `cluster`, or else items with the same images
    are grouped."""

    prompt: InputFile | None = None
    """A text file in which `{question}`, `{options}` and any `{COLUMN}` stand for an item's own."""
    system: str = ""
    """The system prompt."""
    instructions: Columns = Field(default_factory=list)
    """What volunteers are told on the study page."""
    source: str = ""
    """What the images are, for tables and captions."""
    match: Literal["auto", "letter", "text"] = "auto"
    """How answers are compared when there is no column of options. `auto` is `letter` if all the answers are letters,
    and otherwise `text`."""
    tolerance: NonNegativeFloat = 0
    """The share of the true value by which a number may be off."""
    absolute_tolerance: NonNegativeFloat = 0
    """How far a number may be off, in its unit."""
    unit: str = ""
    """The unit of the answers, to which replies are converted. By default, the one that the question names."""
    judge: AnyModel | None = None
    """The model that judges written answers. By default, rules do."""

    @field_validator("tolerance", mode="before")
    @classmethod
    def _no_percentage(cls, given: Any) -> Any:
        if found := re.fullmatch(r"(\d*\.?\d+) *%", str(given)):
            raise ValueError(f"it is a share, so write {float(found[1]) / 100:g}")
        return given

    @model_validator(mode="after")
    def _file_or_function(self) -> Self:
        if bool(self.path) == bool(self.function):
            raise ValueError("give a task either a `path` or a `function`")
        changed = set(self.model_dump(exclude_defaults=True))
        unused = changed - {"name", "function", "settings", "limit", "models", "no_image_control", "by", *MODEL_KEYS}
        if self.function and unused:
            raise ValueError(f"`{min(unused)}` is for a file; a function sets it in the Task that it returns")
        if self.path and self.settings:
            raise ValueError("`settings` are for a `function`")
        if len({model.describe()["run"] for model in self.models}) < len(self.models):
            raise ValueError("give each of its `models` a `name` of its own")
        return self

    def check(self) -> None:
        """Raise InputError now for a function that cannot be loaded, or a model or judge that cannot be asked."""
        if self.function:
            load_function(self.function)
        for model in filter(None, [*self.models, self.judge]):
            model.check()


class TransferSet(Entry):
    """One of `transfer.datasets`, which has its own prompt and scoring mode, and takes only the columns it names."""

    scoring: Literal["generate", "letters"] = "generate"

    @model_validator(mode="after")
    def _only_the_student(self) -> Self:
        if self.models:
            raise ValueError("a transfer set is put to the student, and takes no `models`")
        return self


def distinct_names(entries: list[Any]) -> list[Any]:
    names = [entry.name.casefold() for entry in entries]
    if len(set(names)) < len(names):
        raise ValueError("give each a `name` of its own")
    return entries


Entries = Annotated[list[Entry], BeforeValidator(listed), AfterValidator(distinct_names)]


def evaluate(model: Model | Callable, task: Task, folder: Path | str, shard: str = "") -> pd.DataFrame:
    """Ask `model` the items of `task`, and return the scores: a row for each run and item, or each of its samples.

    `model` may be a function from a `Request` to text. Replies are logged under `folder`, and none is asked for twice.
    A `shard`, such as "2/8", asks its part of the items with its part of the budget, and later calls reuse its replies.
    """
    if not isinstance(task, Task):
        raise InputError("`evaluate` takes a model, a task and a folder. Make a task with mapreason.Task(name, items)")
    return evaluate_task(model, task, folder, shard)


def runs(entry: Entry, task: Task, models: Sequence[Model]) -> list[tuple[Model, Task]]:
    """Each model that can answer `task`, with it. After those come their controls, with the images left out.

    The models are the entry's own, or else the profile's `models`.
    """
    able = [model for model in entry.models or models if task.can_answer(task.adapted(model))]
    pairs = [(model, task) for model in able]
    if entry.no_image_control and any(task.items["images"].map(len)):
        blind = task.with_items(without_images(task.items))
        for model in able:
            # A baseline never looks, and a solver may need an image to work on.
            if model.describe()["scoring"] != "baseline" and not model.solver:
                control = model.model_copy(update={"name": f"{model.describe()['run']}, no image"})
                pairs.append((control.paid_by(model.account()), blind))
    return pairs


def ask(entry: Entry, task: Task, models: Sequence[Model], folder: Path | str) -> pd.DataFrame:
    """The scores of all its `runs`. A control that gets no reply at all is left out, with a warning."""
    parts = []
    for model, asked in runs(entry, task, models):
        undone = set(current().undone)
        try:
            parts.append(evaluate(model, asked, folder))
        except NoReplyError as error:
            if asked is task:
                raise
            if not model.is_hosted():  # Only a server might do better next time.
                current().undone &= undone
            warnings.warn(f"{task.name}: left out the control that has no images. {error}", stacklevel=2)
    return combine(parts)


def load(entry: Entry, folder: Path | str, seed: int = 0) -> Task:
    """The task of one entry, checked. `folder` is the profile's, under which images held inside a file are saved."""
    task = _task(entry, Path(folder), seed, Path(folder))
    for items in (task.items, task.train_items):
        for images in () if items is None else items["images"]:
            for path in images:
                if not Path(path).is_relative_to(Path(folder).absolute()):
                    depend_on(path)
    return task


def preview(entry: Entry, folder: Path | str, seed: int = 0) -> Task | None:
    """As `load`, for a dry run: nothing is downloaded, or saved in `folder`.

    None for a data set on the hub, and for a function that fails for want of what the run has yet to build.
    """
    if entry.path and not find(entry.path).exists() and Path(entry.path).suffix.lower() not in TABLE_SUFFIXES:
        return None
    scratch = TemporaryDirectory()
    try:
        task = _task(entry, Path(folder), seed, Path(scratch.name))
    except InputError:
        if entry.function and "folder" in inspect.signature(load_function(entry.function).function).parameters:
            return None
        raise
    vars(task)["_scratch"] = scratch  # Its images last as long as it does.
    return task


def folder_of(task: Task, folder: Path | str) -> Path:
    """Where, within a profile's `folder`, the task's items are listed for answers made elsewhere."""
    plain = re.sub("[^a-z0-9_]+", "-", task.name.lower())
    return Path(folder) / "tasks" / (plain if plain == task.name else f"{plain}-{fingerprint(task.name)[:6]}")


def _task(entry: Entry, folder: Path, seed: int, saved_in: Path) -> Task:
    if entry.function:
        task = _from_function(entry, folder, seed)
    elif isinstance(entry, TransferSet):
        task = _TransferTask(entry, saved_in / "transfer" / "images", seed)
    else:
        task = _FileTask(entry, saved_in / "task_images", seed)
    settings = entry.model_dump(include=MODEL_KEYS, exclude_none=True)
    task.model_settings = {**task.model_settings, **settings}
    if entry.by:
        task.facets = {name: _grouping_column(task, name) for name in entry.by}
    return task


def _grouping_column(task: Task, name: str) -> str:
    columns = {column_key(column): column for column in task.items}
    if column := columns.get(f"item_{column_key(name)}") or columns.get(column_key(name)):
        return column
    raise InputError(f"{task.name}: `by` names '{name}', and the items have no such column")


def _from_function(entry: Entry, folder: Path, seed: int) -> Task:
    assert entry.function
    function = load_function(entry.function).function
    wanted = inspect.signature(function).parameters
    offered = {name: value for name, value in {"folder": folder, "seed": seed}.items() if name in wanted}
    try:
        task = function(**offered | entry.settings)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{entry.name}: its function raised {describe_error(error)}") from error
    if not isinstance(task, Task):
        raise InputError(f"{entry.name}: its function must return a mapreason.Task, not {type(task).__name__}")
    task = task.with_items(task.sample(entry.limit, seed).assign(dataset=entry.name))
    task.name = entry.name
    return task


class _FileTask(Task):
    """The questions in a file or data set, by the names of its columns. An id is by default a row's number, from 1."""

    _NOT_FOR_SCORING = (*Task._NOT_FOR_SCORING, "_entry", "_base", "_places")

    def __init__(self, entry: Entry, image_folder: Path, seed: int) -> None:
        self._entry, self._rows = entry, _open_rows(entry)
        if not len(self._rows):
            raise InputError(f"{entry.name}: there are no questions in {entry.path}")
        columns = getattr(self._rows, "column_names", None) or dict.fromkeys(name for row in self._rows for name in row)
        _refuse_missing_columns(entry, list(columns))
        path = find(entry.path)
        self._base = path if path.is_dir() else path.parent
        self._places, items = self._chosen_rows(seed), []
        for place in self._places:
            with naming_row(entry.name, place):
                row = {column_key(name): value for name, value in self._rows[place].items()}
                items.append(self._item(row, place))
        table = self._with_lettered_options(pd.DataFrame(items, dtype=object))
        del self._rows
        super().__init__(
            entry.name,
            table,
            prompt=self._template(),
            first_option=self._counted_from(table),
            image_folder=image_folder,
            judge=entry.judge,
            **entry.model_dump(include={"system", "instructions", "source", "tolerance", "absolute_tolerance", "unit"}),
        )

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        return super().prepare(items.set_axis(self._places)).infer_objects()

    def _template(self) -> str | Path | None:
        return self._entry.prompt

    def _counted_from(self, table: pd.DataFrame) -> Literal[0, 1] | None:
        return self._entry.first_option

    def _column(self, name: str) -> list[Any]:
        """One column of all the rows, with no image read."""
        rows: Any = self._rows
        if hasattr(rows, "select_columns"):
            rows = rows.select_columns([each for each in rows.column_names if column_key(each) == column_key(name)])
            if not rows.column_names:
                return [None] * len(self._rows)
        return [next((row[each] for each in row if column_key(each) == column_key(name)), None) for row in rows]

    def _chosen_rows(self, seed: int) -> list[int]:
        """The rows to ask, and any examples. A `limit` takes a seeded sample, since files are often sorted by topic."""
        splits = [str(split or "").strip().lower() for split in self._column("split")]
        asked = (self._entry.split or "test").lower()
        if asked not in splits:
            if self._entry.split and isinstance(self._rows, list):
                raise InputError(f"{self._entry.name}: no row has '{self._entry.split}' as its `split`")
            return _sample(range(len(splits)), self._entry.limit, seed)
        # A row with no split is kept, so that it is refused by its number.
        places = _sample([x for x, split in enumerate(splits) if split in (asked, "")], self._entry.limit, seed)
        for other in {"train", "validation"} - {asked}:
            places += _sample([x for x, split in enumerate(splits) if split == other], self._entry.limit, seed)
        return sorted(places)

    def _item(self, row: Row, place: int) -> Row:
        entry = self._entry
        images = self._image_columns(row)
        item = {"question": _cell(row, entry.question), "answer": _cell(row, entry.answer)}
        if is_blank(item["answer"]):
            raise ValueError("it has no answer; is this a split whose answers are withheld?")
        cells = [_cell(row, name) for name in images]
        item["images"] = None if all(map(is_blank, cells)) else _from_folder(cells, self._base)
        for key, name in {"id": entry.id, "cluster": entry.cluster}.items():
            if name:
                item[key] = _cell(row, name)
        if entry.options:
            cells = [_cell(row, name) for name in entry.options]
            item["options"] = cells if len(cells) > 1 else cells[0]
        if str(row.get("split")).strip().lower() == (entry.split or "").lower():
            item["split"] = "test"
        used = {"images", *map(column_key, [entry.answer, *images])}
        others = {name: value for name, value in row.items() if name not in used and not _holds_image(value)}
        if entry.options == []:
            others.pop("options", None)
        if "choices" in others and "options" in item:
            del others["choices"]
        return {"id": place + 1} | others | item

    def _image_columns(self, row: Row) -> list[str]:
        if self._entry.images is not None:
            return self._entry.images
        return ["images" if "images" in row else "image"]

    def _with_lettered_options(self, table: pd.DataFrame) -> pd.DataFrame:
        """Where the answers are letters and the options stand in the questions, the options are those letters."""
        entry = self._entry
        if "options" in table and not all(map(is_blank, table["options"])):
            return table
        # From every row, so that what is asked, and the chance level, do not depend on the sample.
        answers = {str(answer).strip() for answer in self._column(entry.answer) if not is_blank(answer)}
        lettered = entry.n_options or all(re.fullmatch(rf"\(?[{LETTERS}]\)?", answer) for answer in answers)
        if entry.match == "text" or (entry.match == "auto" and not lettered):
            if entry.scoring == "letters":
                raise InputError(f"{entry.name}: `scoring: letters` needs answers that are letters")
            return table
        last_used = max({answer.strip("()").upper() for answer in answers} & set(LETTERS) | {"B"})
        options = []
        for place, item in zip(self._places, table.to_dict("records"), strict=True):
            with naming_row(entry.name, place):
                answer, count = str(item["answer"]).strip("() ").upper(), _count_listed(self._shown(item))
                letters = list(ascii_uppercase[: entry.n_options or count])
                if not entry.n_options and (count < 2 or answer not in letters):
                    letters = self._unlisted_options(last_used)
                if answer not in letters and entry.first_option is None:
                    remedy = "raise `n_options`, or set `match: text`" if entry.n_options else "set `match: text`"
                    raise ValueError(f"the answer is no letter up to {letters[-1]}; {remedy}")
                options.append(letters)
        return table.assign(options=options)

    def _shown(self, item: Row) -> str:
        template = read_text(self._entry.prompt) if self._entry.prompt else "{question}"
        return fill(template.replace("{options}", ""), item)

    def _unlisted_options(self, last_used: str) -> list[str]:
        raise ValueError(
            "its answer is a letter, and its question lists no such option. Name the column(s) of `options`, "
            "or set `n_options` if the image shows them, or `match: text`"
        )


class _TransferTask(_FileTask):
    """Each item's whole prompt is made as its row is read, and is kept in the column `asked`."""

    logs = "transfer/predictions"

    def _template(self) -> str:
        return "{asked}"

    def _counted_from(self, table: pd.DataFrame) -> Literal[0, 1] | None:
        """Integers that are not options' texts count from 0, unless `first_option` says otherwise."""
        if self._entry.first_option is None and "options" in table:
            for answer, options in zip(table["answer"], table["options"], strict=True):
                if type(answer) is int and str(answer) not in options:
                    return 0
        return self._entry.first_option

    def _chosen_rows(self, seed: int) -> list[int]:
        return _sample(range(len(self._rows)), self._entry.limit, seed)

    def _item(self, row: Row, place: int) -> Row:
        entry = self._entry
        named = super()._item({name: value for name, value in row.items() if name != "split"}, place)
        item = {"id": named["id"] if entry.id else place + 1, "images": named["images"] or []}
        item |= {"question": named["question"], "answer": named["answer"]}
        if entry.cluster:
            item["cluster"] = named["cluster"]
        choices = []
        if entry.options:
            cells = [_cell(row, name) for name in entry.options]
            choices = listed_options(cells if len(cells) > 1 else cells[0])
        if choices and entry.match != "text":
            item["options"] = choices
        lines = "\n".join(f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))
        template = read_text(entry.prompt).strip() if entry.prompt else TRANSFER_PROMPT
        told = {name: str(value) for name, value in row.items() if name not in ("options", column_key(entry.answer))}
        told |= {"question": str(named["question"]), "listed_options": lines}
        return item | {"asked": fill(template.replace("{options}", "{listed_options}"), told)}

    def _shown(self, item: Row) -> str:
        return item["asked"]

    def _unlisted_options(self, last_used: str) -> list[str]:
        return _up_to(last_used)

    def items_for(self, model: Model) -> pd.DataFrame:
        """The student's `limit` is for m2sv. Each set has its own."""
        return super().items_for(model.model_copy(update={"limit": None}))

    def wording(self, model: Model) -> tuple[str, str]:
        if not self._entry.prompt:
            return "default", "{asked}"
        return f"{self._entry.prompt.stem} {fingerprint(read_text(self._entry.prompt).strip())[:4]}", "{asked}"

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        requests = super().requests(items, model, folder, dry_run).assign(answer_prefix=ANSWER_PREFIX)
        writes = isinstance(model, OpenAIModel | TransformersModel) and model.describe()["scoring"] == "generate"
        if writes and self.kind == "choice" and not self._entry.options:
            # Such a model never sees the options, but stored replies are keyed by these.
            return requests.assign(options=[_up_to(max(self.items["answer"]))] * len(requests))
        return requests

    def read(self, item: Item, text: str) -> Any:
        """Text is the stated answer, or else the last line."""
        if self.kind == "text":
            text = final_answer(text).rpartition("\n")[2]
        return super().read(item, text)

    def score(self, item: Item, answer: Any) -> bool:
        """As in other benchmarks' own scorers, text that does not plainly match is wrong."""
        return bool(super().score(item, answer))

    def left_out_of_scores(self) -> list[str]:
        return [*super().left_out_of_scores(), "asked"]


def _sample(places: Sequence[int], count: int | None, seed: int) -> list[int]:
    """A smaller sample is part of a larger one."""
    return sorted(random.Random(seed).sample(places, len(places))[:count])


def _refuse_missing_columns(entry: Entry, columns: Sequence[str]) -> None:
    """Name at once every column that is missing, and the keys that would mend it."""
    present = set(map(column_key, columns))
    wanted = entry.model_dump(include={"question", "answer", "images", "options", "id", "cluster"}, exclude_none=True)
    wanted.setdefault("images", "image" if "image" in present else "images")
    missing = {key: name for key, names in wanted.items() for name in listed(names) if column_key(name) not in present}
    if not missing:
        return

    def likely(key: str) -> str:
        return next((name for name in columns if re.search(_SOUNDS_LIKE.get(key, key), name.lower())), "")

    keys = ", ".join(f"`{key}: {likely(key) or 'COLUMN'}`" for key in missing)
    message = (
        f"{entry.name}: {entry.path} lacks the column(s) {', '.join(missing.values())}. It has {', '.join(columns)}. "
        f"Name yours in the task, as in {keys}."
    )
    if "options" not in {*wanted, *present} and likely("options"):
        message += f" For options add `options: {likely('options')}`; questions without any need a task of their own."
    raise InputError(message)


def _cell(row: Item, name: str) -> Any:
    if column_key(name) not in row:
        raise ValueError(f"there is no column '{name}', only {', '.join(row)}")
    return row[column_key(name)]


def _holds_image(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_holds_image, cell))
    return isinstance(cell, bytes) or (isinstance(cell, Mapping) and "bytes" in cell)


def _from_folder(cell: Any, base: Path) -> Any:
    """The images in a cell, with each path starting from `base`."""
    cell = unpacked(cell)
    if isinstance(cell, list):
        return [_from_folder(each, base) for each in cell]
    if isinstance(cell, Mapping):
        return cell.get("bytes") or _from_folder(cell.get("path"), base)
    if isinstance(cell, str) and cell.strip():
        return base / Path(cell.strip().replace("\\", "/")).expanduser()
    return cell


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


# The rows of a file or data set


def _open_rows(entry: Entry) -> Sequence[Row]:
    """The rows, read only when asked for where the format allows, with no image decoded."""
    path = find(entry.path)
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES and not path.exists():
        raise InputError(f"{entry.name}: there is no file {entry.path}")
    if path.is_file() and suffix not in TABLE_SUFFIXES:
        raise InputError(f"{entry.name}: save {entry.path} as CSV, JSON, JSON Lines or Parquet")
    if path.exists():
        depend_on(path)
    if suffix in (".csv", ".tsv"):
        try:
            return read_table(path, [column_key(entry.answer)]).to_dict("records")
        except NoHeaderError as error:
            if error.columns:
                _refuse_missing_columns(entry, error.columns)
            raise
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json_rows(path)
    return _dataset(entry, path)


def _json_rows(path: Path) -> list[Row]:
    """A list of objects, alone or as the only list in an object, or one object on each line."""
    text = read_text(path)
    try:
        rows = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        lines = enumerate(text.split("\n"), start=1)
        rows = [_json_line(path, number, line) for number, line in lines if line.strip()]
    if isinstance(rows, dict):
        lists = [each for each in rows.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        rows = lists[0] if len(lists) == 1 and path.suffix.lower() == ".json" else [rows]
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise InputError(f"{path}: the questions must be a list of JSON objects")
    return rows


def _json_line(path: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        raise InputError(f"{path}, line {number}: not a JSON object") from None


def _dataset(entry: Entry, path: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        if path.is_file():
            opened = datasets.Dataset.from_parquet(glob.escape(str(path)))
        elif (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            opened = datasets.load_from_disk(path)
        else:
            opened = datasets.load_dataset(str(path) if path.is_dir() else entry.path, entry.subset)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        unreadable = isinstance(error, datasets.exceptions.DatasetGenerationError)
        cause = f"a file of it is damaged or has no rows ({error.__cause__})" if unreadable else str(error)
        if path.is_dir() and glob.escape(str(path.resolve())) != str(path.resolve()):
            cause = "`datasets` cannot read a folder whose path holds *, ? or [; move it, or name one Parquet file"
        raise InputError(f"{entry.name}: '{entry.path}' could not be opened: {cause}") from None
    if isinstance(opened, dict):
        if entry.split not in opened and (entry.split or len(opened) > 1):
            raise InputError(f"{entry.name}: set `split` to one of {', '.join(opened)}")
        opened = opened[entry.split or next(iter(opened))]
    undecoded = datasets.Image(decode=False)
    for name, feature in opened.features.items():
        if isinstance(feature, datasets.Image):
            opened = opened.cast_column(name, undecoded)
        elif isinstance(getattr(feature, "feature", None), datasets.Image):
            opened = opened.cast_column(name, datasets.List(undecoded))
    return opened
