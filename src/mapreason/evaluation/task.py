"""A task: a table of items, how an item becomes a request, how a reply is read, and how it is scored.

    items --prompt--> requests --(solver, model, log, budget)--> replies --read--> answers --score--> scores

`Task` as it stands takes anybody's questions. A benchmark subclasses it, and overrides the steps that differ.
"""

import copy
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from .._io.errors import InputError
from .._io.files import fingerprint, read_text, root
from .._io.own_code import describe_error
from .backends.python import as_model
from .images import image_digests
from .items import as_text, checked_items, column_key, is_blank, letters_of, naming_row
from .judging import judge_answers
from .letters import parse_answer
from .models import Model
from .numbers import read_number, unit_of
from .request import Turn
from .rules import final_answer, normalised, rule_verdict

Item = Mapping[str, Any]
Kind = Literal["choice", "text", "position"]

ANSWER_PREFIX = r"Final answer: \boxed{"
PROMPTS = {
    "choice": '{question}\n{options}\nEnd with "Final answer: \\boxed{X}", where X is the letter of your choice.',
    "text": '{question}\nIf you need to reason, do that first. End with "Final answer:" and the answer alone.',
}
# Braces after a LaTeX command, as in \boxed{X}, are the prompt's own.
PLACEHOLDER = re.compile(r"(\\[a-z]+)?\{(\w[\w -]*)\}")


class Task:
    """Questions for models and people. `items` has `question`, `images` and `answer`, and any other columns.

    These columns have a meaning: `id`; `options`, a list of texts, of which `answer` is one or its letter; `cluster`,
    shared by items that are not independent, by default those with the same images; and `split`, with which only the
    "test" rows are asked and the "train" rows are examples. Answers that count the options do so from `first_option`.

    A number is right within a `tolerance`, as a share of the answer, or within an `absolute_tolerance`, in its `unit`.
    Text is judged by rules, or by a `judge` model.

    `prompt` is a text in which {question}, {options} or {COLUMN} stands for an item's own, or a function of the item.
    `read(item, text)` gives a reply's answer or None, and `score(item, answer)` True, False, or None if it cannot tell.
    `instructions` are what people are told, and `source` says what the images are, such as "photographs".
    Images that are not files yet are saved in `image_folder`, by default data/_images.
    """

    logs = "predictions"  # The folder of its replies, within the profile's.
    summary = ""  # For a methods paragraph. It cites entries of the report's bibliography as [@key].
    captions: Sequence[str] = ()  # What each of an item's images is.
    facets: Mapping[str, str] = {}  # The columns by which the viewer filters items, under their titles.
    model_settings: Mapping[str, Any] = {}  # These replace every model's own, as in {"max_tokens": 16}.
    is_ordered = False  # Whether the first items are a fair sample already, so that a `limit` takes those.
    image_columns: Sequence[str] = ()  # Columns of images, which a list of the items shows in place of `images`.
    study_file = ""  # The database of people's answers, within the profile's folder. By default studies/NAME.sqlite.
    flags: Mapping[str, str] = {}  # The faults that people may report in a question, each with its definition.
    _NOT_FOR_SCORING: Sequence[str] = (
        *("train_items", "validation_items", "summary", "instructions", "facets", "model_settings"),
        *("system", "_prompt", "_image_folder"),
    )

    def __init__(
        self,
        name: str,
        items: pd.DataFrame,
        *,
        prompt: str | Path | Callable[[Item], str] | None = None,
        system: str = "",
        read: Callable[[Item, str], Any] | None = None,
        score: Callable[[Item, Any], bool | None] | None = None,
        judge: Model | Callable | None = None,
        tolerance: float = 0,
        absolute_tolerance: float = 0,
        unit: str = "",
        first_option: Literal[0, 1] | None = None,
        instructions: str | Sequence[str] = (),
        source: str = "",
        image_folder: Path | str | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip() and isinstance(items, pd.DataFrame)):
            raise InputError("a Task takes a name, and then a pandas DataFrame of items")
        if not (tolerance >= 0 and absolute_tolerance >= 0 and first_option in (None, 0, 1)):
            raise InputError(f"{name}: a tolerance cannot be negative, and `first_option` is 0 or 1")
        self.name, self.system, self.unit = name, system, unit
        if tolerance > 1:
            raise InputError(f"{name}: `tolerance` is a share, such as 0.1; did you mean `absolute_tolerance`?")
        self.tolerance, self.absolute_tolerance = tolerance, absolute_tolerance
        self.instructions = [instructions] if isinstance(instructions, str) else list(instructions)
        if unit and not instructions:
            self.instructions = [f"Answer each question with a number, in {unit}."]
        self.judge = None if judge is None else as_model(judge)
        self._prompt = read_text(prompt).strip() if isinstance(prompt, Path) else prompt
        self._read, self._score, self._first_option = read, score, first_option
        self._image_folder = Path(image_folder or root() / "data" / "_images")
        self._answers_as_given: dict[str, Any] = {}
        self.train_items: pd.DataFrame | None = None
        self.validation_items: pd.DataFrame | None = None
        items = self.prepare(items.reset_index(drop=True))
        defaults = {"dataset": name, "source": source, "credit": ""}
        self.items = items.assign(**{column: value for column, value in defaults.items() if column not in items})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {len(self.items):,} items)"

    @property
    def kind(self) -> Kind:
        """What sort of answer is wanted, which decides the form that people get."""
        return "choice" if "options" in self.items else "text"

    def with_items(self, items: pd.DataFrame) -> Self:
        """The same task about other items, such as some of its own, or those that a probe or a control has changed."""
        task = copy.copy(self)
        task.items = items.reset_index(drop=True)
        return task

    # From items to requests

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        """Check the items, and complete them with at least `id`, `images`, `answer`, `cluster` and `chance`."""
        checked = checked_items(self.name, items, self._image_folder, self._first_option)
        is_measured = bool(self.tolerance or self.absolute_tolerance or self.unit)
        if "options" in checked and (is_measured or self.judge):
            raise InputError(f"{self.name}: questions with options take no tolerance, unit or judge")
        if self.judge and self._score:
            raise InputError(f"{self.name}: give a `judge` or a `score` function, but not both")
        if "options" not in checked:
            self._answers_as_given = dict(zip(checked["answer"], items["answer"], strict=True))
            if is_measured or not self.judge:
                checked = self._with_units(checked, is_measured)
        if isinstance(self._prompt, str) and self._prompt:
            self._check_prompt(self._prompt, checked)
        self.summary = self.summary or self._summary_of(checked)
        return self._test_items(checked).reset_index(drop=True)

    def _summary_of(self, items: pd.DataFrame) -> str:
        sentences = []
        if "options" in items:
            sentences.append("Each question has options, and a model is asked for the letter of one.")
        else:
            sentences.append("Each question asks for a short answer.")
        if self._read:
            sentences.append("A function of our own reads the answer from a reply.")
        if self._score:
            sentences.append("A function of our own decides whether an answer is right.")
            return " ".join(sentences)
        if "answer_unit" in items:
            limits = [f"{self.tolerance * 100:g}%"] if self.tolerance else []
            if self.absolute_tolerance:
                limits.append(f"{self.absolute_tolerance:g} {self.unit}".strip())
            near = f"is within {' or '.join(limits)} of" if limits else "equals"
            sentences.append(f"A number is right if it {near} the true value.")
        if "options" not in items and ("answer_unit" not in items or items["answer_unit"].isna().any()):
            marker = self.judge.describe()["model"] if self.judge else "fixed rules"
            sentences.append(f"Text is marked against the reference by {marker}.")
        return " ".join(sentences)

    def _with_units(self, items: pd.DataFrame, is_measured: bool) -> pd.DataFrame:
        """An item whose answer is a number gets an `answer_unit`, which may be ""."""
        units = []
        for place, question, answer in zip(items.index, items["question"], items["answer"], strict=True):
            with naming_row(self.name, place):
                units.append(unit_of(question, answer, self.unit, is_measured))
        if any(unit is not None for unit in units):
            return items.assign(answer_unit=pd.array(units, dtype="str"))
        if is_measured:
            raise InputError(f"{self.name}: a tolerance or unit is for numbers, and no answer is one")
        return items

    def _check_prompt(self, template: str, items: pd.DataFrame) -> None:
        prompts = set()
        for place, item in zip(items.index, items.to_dict("records"), strict=True):
            with naming_row(self.name, place):
                prompts.add(fill(template, item))
        if prompts == {template} and items["question"].nunique() > 1:
            raise InputError(f"{self.name}: the prompt has no {{question}}, so no model would be asked one")

    def _test_items(self, items: pd.DataFrame) -> pd.DataFrame:
        if "split" not in items:
            return items
        splits = items["split"].map(as_text).str.lower()
        if (splits == "train").any():
            self.train_items = items[splits == "train"]
        if (splits == "validation").any():
            self.validation_items = items[splits == "validation"]
        if (splits == "test").any():
            return items[splits == "test"]
        if splits.nunique() == 1 and self.train_items is None:
            return items
        raise InputError(f"{self.name}: only rows whose `split` is test are asked; it is {', '.join(splits.unique())}")

    def can_answer(self, model: Model) -> bool:
        """False for a model that can only pick an option, where there are none."""
        return self.kind == "choice" or model.describe()["scoring"] not in ("letters", "baseline")

    def items_for(self, model: Model) -> pd.DataFrame:
        """The items that `model` is asked, under its `limit`. Raises InputError if it cannot be asked at all."""
        if not self.can_answer(model):
            raise InputError(f"{model.describe()['run']} can only pick an option, and {self.name} has none")
        return self.sample(model.limit)

    def sample(self, count: int | None, seed: int = 0) -> pd.DataFrame:
        """`count` items, drawn by lot and spread over the clusters. A smaller sample is part of a larger one."""
        if count is None:
            return self.items
        return self.items[self.items["id"].isin(self.in_sample_order(seed)["id"].iloc[:count])]

    def in_sample_order(self, seed: int = 0) -> pd.DataFrame:
        """All the items, so ordered that the first of them are a `sample` of any size."""
        if self.is_ordered:
            return self.items
        lots = pd.DataFrame({"lot": [fingerprint("sample", seed, each) for each in self.items["id"]]})
        lots = lots.assign(cluster=list(self.items["cluster"])).sort_values("lot")
        lots["turn"] = lots.groupby("cluster").cumcount()
        return self.items.iloc[lots.sort_values(["turn", "lot"]).index]

    def items_for_people(self) -> pd.DataFrame:
        """The items that one person can be asked without one of them giving away the answer to another."""
        return self.items

    def adapted(self, model: Model) -> Model:
        """`model` with those of the task's `model_settings` that its back end has."""
        settings = {key: value for key, value in self.model_settings.items() if key in type(model).model_fields}
        if not settings:
            return model
        return model.model_copy(update=settings | {"name": model.describe()["run"]}).paid_by(model.account())

    def wording(self, model: Model) -> tuple[str, str]:
        """The name that is shown for the prompt that `model` gets, and its text, which a function has none of.

        A model's own prompt counts only if it has a {question}. One without was written for another benchmark.
        """
        if model.prompt and "{question}" in (text := read_text(model.prompt).strip()):
            return f"{model.prompt.stem} {fingerprint(text)[:4]}", text
        if callable(self._prompt):
            return getattr(self._prompt, "__name__", "own").replace("<lambda>", "own"), ""
        if self._prompt:
            return f"own {fingerprint(self._prompt)[:4]}", self._prompt
        if self.unit:
            return "default", PROMPTS["text"].replace("the answer alone", f"the number alone, in {self.unit}")
        return "default", PROMPTS[self.kind]

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        """A row for each of `items`, with `prompt`, `images` and any other fields of `Request` but its id.

        Further columns say how the item was shown, and join its scores. Pictures that this needs are made under the
        profile's `folder`; a `dry_run` only names them.
        """
        _, template = self.wording(model)
        rows = items.to_dict("records")
        prompts = [fill(template, item) if template else self._own_prompt(item) for item in rows]
        requests = pd.DataFrame({"prompt": prompts, "images": list(items["images"]), "system": self.system})
        if self.kind == "choice":
            requests = requests.assign(options=[letters_of(item) for item in rows], answer_prefix=ANSWER_PREFIX)
        return requests

    def describe(self, model: Model) -> dict[str, Any]:
        """The columns that tell a run from others: `run`, `model`, `prompt`, `scoring` and `image_size`."""
        about = model.describe()
        prompt = self.wording(model)[0] if about["scoring"] in ("generate", "letters") else "none"
        if model.solver:
            prompt += f" + {model.solver.label()}"
        return about | {"prompt": prompt}

    def manifest(self, model: Model) -> dict[str, Any]:
        """What is noted beside a run's log."""
        name, text = self.wording(model)
        return {"prompt": name, "prompt_text": text}

    def versions(self, items: pd.DataFrame) -> list[str]:
        """For each item, a digest of all that is shown of it. Answers made elsewhere are tied to these."""
        digests = image_digests(path for paths in items["images"] for path in paths)
        return [
            item_version(
                item["id"], item["question"], list(item.get("options", ())), [digests[x] for x in item["images"]]
            )
            for item in items.to_dict("records")
        ]

    def keys_under(self, prompt_text: str, items: pd.DataFrame) -> set[str]:
        """The keys of these items' requests under a prompt, to check a log by. Empty if the prompt cannot tell."""
        return set()

    # From replies to scores

    def read(self, item: Item, text: str) -> Any:
        """The answer that a finished reply gives, or None."""
        if self._read:
            answer = self._call("read", self._read, _without_answer(item), text)
            return None if is_blank(answer) else answer
        if self.kind == "choice":
            return _chosen_letter(item, text)
        if _is_number(item):
            return read_number(final_answer(text), item["answer_unit"], item["question"])
        return final_answer(text) or None

    def score(self, item: Item, answer: Any) -> bool | None:
        """Whether an answer is right, or None if that cannot be decided."""
        if self._score:
            return self._own_score(item, answer)
        if self.kind == "choice":
            return item["answer"] in (answer, _chosen_letter(item, str(answer)) if self._read else None)
        if not _is_number(item):
            return rule_verdict(item["question"], str(item["answer"]), str(answer))
        given, right = _as_number(item, answer), _as_number(item, item["answer"])
        if given is None or right is None:
            return None
        return abs(given - right) <= self._margin(right)

    def _margin(self, right: float) -> float:
        # The last term allows for floating point, in which 1.1 - 1 is more than 0.1.
        return max(self.tolerance * abs(right), self.absolute_tolerance) + 1e-12 * abs(right)

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """Add `pred` and `correct` to replies that stand beside their items. A judge logs its own under `folder`.

        A reply that is cut off, is refused or gives no answer is wrong. A failed request has an unknown outcome.
        Where the replies have a `pred` already, as a file of answers may, that is read in place of `raw`.
        """
        rows, answers = replies.to_dict("records"), []
        outcomes: list[bool | None] = []
        for row in rows:
            text = row.get("pred", row["raw"])
            answer = self.read(row, text) if row["status"] == "complete" and not is_blank(text) else None
            answers.append(answer)
            if row["status"] == "error":
                outcomes.append(None)
            elif answer is None:
                outcomes.append(False)
            else:
                outcomes.append(self.score(row, answer))
        graded = replies.assign(
            pred=pd.array([None if answer is None else as_text(answer) for answer in answers], dtype="str"),
            correct=pd.array(outcomes, dtype="boolean"),
        )
        if "answer_unit" in graded:
            given = np.array([_as_number(row, answer) for row, answer in zip(rows, answers, strict=True)], float)
            right = np.array([_as_number(row, row["answer"]) for row in rows], float)
            graded = graded.assign(pred_number=given, abs_error=abs(given - right))
        if self.judge:
            # A number that could be read is right or wrong by the tolerance.
            unread = graded[graded["abs_error"].isna()] if "abs_error" in graded else graded
            judged = judge_answers(unread, self.judge, folder)
            graded.loc[judged.index, "correct"] = judged["correct"]
            graded = graded.assign(judge=judged["judge"], judge_raw=judged["judge_raw"])
        return graded

    def left_out_of_scores(self) -> list[str]:
        """The items' columns that the score table does not repeat. Files are among them, so that it can be moved."""
        return ["images", "request", "credit", "public_id"]

    def most_common(self) -> "tuple[Task, str] | None":
        """The one reply that is right most often, with a task that can score it without a judge or a user's `read`.

        There is none if both the reading and the scoring are the user's, since nobody else knows an answer's form.
        """
        if self._read and self._score:
            return None
        plain, rows = copy.copy(self), self.items.to_dict("records")
        plain._read = plain.judge = None
        spelt = [row["answer"] if self.kind == "choice" else normalised(row["answer"]) for row in rows]
        commonest, hits = Counter(spelt).most_common(1)[0]
        answer = rows[spelt.index(commonest)]["answer"]
        numbers = np.array([number for row in rows if (number := _as_number(row, row["answer"])) is not None])
        if len(numbers):
            # The most ranges overlap at the start of one, if not at an answer itself.
            margins = np.array([self._margin(number) for number in numbers])
            starts, ends = np.sort(numbers - margins), np.sort(numbers + margins)
            guesses = np.concatenate([numbers, starts])
            covered = np.searchsorted(starts, guesses, "right") - np.searchsorted(ends, guesses, "left")
            if covered.max() > hits:
                best = guesses[covered.argmax()]
                answer = f"{(best + ends[np.searchsorted(ends, best)]) / 2:.12g}"
        return plain, self.right_reply({**rows[0], "answer": answer})

    # What training asks of a task

    def training_columns(self, items: pd.DataFrame) -> dict[str, list[Any]]:
        """What each item's example carries beside its request: the item, for `reward`, and any difficulty."""
        columns = {"item": items.drop(columns=["images", "dataset"], errors="ignore").to_dict("records")}
        if "difficulty" in items:
            columns["difficulty"] = list(pd.to_numeric(items["difficulty"], errors="coerce"))
        return columns

    def reward(self) -> Callable[[str, Item], float]:
        """GRPO's reward for a reply to an example: 1 if the answer read in it is scored as right, and else 0."""
        if self.judge:
            raise InputError(f"{self.name}: a `judge` cannot reward GRPO's replies; give it a `score` function instead")
        # A training run is named for all that its reward holds, so this copy holds only what reads and scores.
        scorer = self.with_items(pd.DataFrame(columns=list(self.items.columns.intersection(["options"]))))
        for name in self._NOT_FOR_SCORING:
            vars(scorer).pop(name, None)
        scorer.name = "the taught task"
        return scorer._earned

    def _earned(self, reply: str, example: Item) -> float:
        item = {**example["item"], "images": [Path(path) for path in example["images"]]}
        answer = None if is_blank(reply) else self.read(item, reply)
        return float(answer is not None and bool(self.score(item, answer)))

    # The user's own functions

    def _call(self, role: str, function: Callable, item: Item, *arguments: Any) -> Any:
        """The function sees the user's columns under their own names."""
        renamed = {name.removeprefix("item_"): value for name, value in item.items() if name.startswith("item_")}
        kept = {name: item[name] for name in ("id", "question", "images", "answer", "options") if name in item}
        try:
            return function({**item, **renamed, **kept}, *arguments)
        except Exception as error:
            raise InputError(
                f"{self.name}, item {item['id']}: your `{role}` raised {describe_error(error)}. "
                "Replies so far are kept, and are not asked for again."
            ) from error

    def _own_prompt(self, item: Item) -> str:
        assert callable(self._prompt)
        prompt = self._call("prompt", self._prompt, _without_answer(item))
        if not isinstance(prompt, str) or not prompt.strip():
            raise InputError(f"{self.name}, item {item['id']}: your `prompt` must return text, and gave {prompt!r}")
        return prompt

    def _own_score(self, item: Item, answer: Any) -> bool | None:
        assert self._score
        right = self._answers_as_given.get(item["answer"], item["answer"])
        verdict = self._call("score", self._score, {**item, "answer": right}, answer)
        if verdict is None:
            return None
        if not np.isscalar(verdict) or verdict not in (True, False):
            raise InputError(
                f"{self.name}, item {item['id']}: your `score` must return True, False or None, and gave {verdict!r}"
            )
        return bool(verdict)

    # What solvers ask of a task

    def agree(self, item: Item, first: Any, second: Any) -> bool:
        """Whether two answers count as one in a vote."""
        if self.kind == "text" and isinstance(first, str) and isinstance(second, str):
            return normalised(first) == normalised(second)
        return bool(first == second)

    def originals(self, item: Item, sent: Sequence[Path]) -> Sequence[Path]:
        """The images that were `sent`, at their full resolution."""
        return sent

    def right_reply(self, item: Item) -> str:
        """The shortest reply that is right, as an example shows it."""
        if self.kind == "choice":
            return f"{ANSWER_PREFIX}{item['answer']}}}"
        return f"Final answer: {item['answer']}"

    def examples(
        self, item: Item, count: int, seed: int, worked: Path | None, ask: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> Sequence[Turn]:
        """The turns of `count` items of other clusters, each asked and rightly answered. `ask` makes their requests.

        They are from the train split, if there is one.
        """
        if worked:
            raise InputError(f"few_shot: {self.name} has no `worked` examples; leave that key out")
        pool = self.items if self.train_items is None else self.train_items
        others = pool.index[pool["cluster"] != item["cluster"]]
        if len(others) < count:
            raise InputError(f"few_shot: {count} examples are wanted, and other clusters have {len(others)} items")
        places = random.Random(f"examples {seed} {item['id']}").sample(range(len(others)), count)
        chosen, turns = pool.loc[others[places]], []
        if "request" in item and not item["images"]:  # The no-image control shows none in its examples either.
            chosen = chosen.assign(images=[[]] * count)
        for example, request in zip(chosen.to_dict("records"), ask(chosen).itertuples(), strict=True):
            turns += [Turn("user", request.prompt, request.images), Turn("assistant", self.right_reply(example))]
        return turns

    def heading_up(self, item: Item, draw: Callable[..., Path]) -> Sequence[Path]:
        """For each of the item's options, the map turned so that it points up."""
        raise InputError("the solver `heading_up` needs a map with an arrow for each option")


def item_version(*parts: object) -> str:
    """The letter keeps a spreadsheet from taking the digest for a number."""
    return f"v{fingerprint(*parts)[:10]}"


def fill(template: str, item: Item) -> str:
    """The prompt for an item. Its own text is never searched for placeholders."""

    def value(found: re.Match[str]) -> str:
        command, name = found.groups()
        if command:
            return found[0]
        key = column_key(name)
        if key == "options":
            return _listed_options(item)
        columns = {column_key(column): column for column in item if column not in ("answer", "images")}
        column = columns.get(f"item_{key}" if key != "question" else key) or columns.get(key)
        if key == "answer" or column is None:
            raise InputError(f"the prompt's {{{name}}} is no column of the items that a model may be told")
        if is_blank(item[column]):
            return ""
        return item[column] if isinstance(item[column], str) else as_text(item[column])

    return PLACEHOLDER.sub(value, template)


def _listed_options(item: Item) -> str:
    if "options" not in item:
        return ""
    letters = letters_of(item)
    if list(item["options"]) == letters:
        return f"The options are {', '.join(letters)}."
    return "\n".join(f"{letter}. {option}" for letter, option in zip(letters, item["options"], strict=True))


def _chosen_letter(item: Item, reply: str) -> str | None:
    """The letter that a reply gives, or that of the one option whose text it gives, such as "Plan A"."""
    said = final_answer(reply)
    if not re.fullmatch(r"\W*[A-Za-z]?\W*", said):
        options = zip(letters_of(item), item["options"], strict=True)
        named = [letter for letter, option in options if normalised(option) == normalised(said)]
        if len(named) == 1:
            return named[0]
    return parse_answer(reply, len(item["options"]))


def _is_number(item: Item) -> bool:
    return isinstance(item.get("answer_unit"), str)


def _as_number(item: Item, answer: Any) -> float | None:
    if answer is None or not _is_number(item):
        return None
    number = read_number(as_text(answer), item["answer_unit"], item["question"])
    return number if isinstance(number, float) else None


def _without_answer(item: Item) -> Item:
    return {name: value for name, value in item.items() if name != "answer"}
