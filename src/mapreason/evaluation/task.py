"""A task: a table of items, how an item becomes a request, how a reply is read, and how it is scored.

    items --prompt--> requests --(solver, model, log, budget)--> replies --read--> answers --score--> scores

`Task` as it stands takes anybody's questions. A benchmark subclasses it, and overrides the steps that differ.
"""

import copy
import os
import random
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, Self

import pandas as pd

from .._io.errors import InputError
from .._io.files import fingerprint, read_text
from .images import image_digests
from .letters import parse_answer
from .models import Model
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
    shared by items that are not independent, by default those with the same images; and `split`.

    `prompt` is a text in which {question}, {options} or {COLUMN} stands for an item's own, or a function of the item.
    `read(item, text)` gives a reply's answer or None, and `score(item, answer)` True, False, or None if it cannot tell.
    `instructions` are what people are told, and `source` says what the images are, such as "photographs".
    """

    logs = "predictions"  # The folder of its replies, within the profile's.
    summary = ""  # For a methods paragraph. It cites entries of the report's bibliography as [@key].
    captions: Sequence[str] = ()  # What each of an item's images is.
    facets: Mapping[str, str] = {}  # The columns by which the viewer filters items, under their titles.

    def __init__(
        self,
        name: str,
        items: pd.DataFrame,
        *,
        prompt: str | Callable[[Item], str] | None = None,
        system: str = "",
        read: Callable[[Item, str], Any] | None = None,
        score: Callable[[Item, Any], bool | None] | None = None,
        instructions: str | Sequence[str] = (),
        source: str = "",
    ) -> None:
        self.name, self.system = name, system
        self.instructions = [instructions] if isinstance(instructions, str) else list(instructions)
        self._prompt, self._read, self._score = prompt, read, score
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
        return _prepared(self.name, items)

    def items_for(self, model: Model) -> pd.DataFrame:
        """The items that `model` is asked, under its `limit`. Raises InputError if it cannot be asked at all."""
        if self.kind != "choice" and model.describe()["scoring"] in ("letters", "baseline"):
            raise InputError(f"{model.describe()['run']} can only pick an option, and {self.name} has none")
        return self.items.iloc[: model.limit]

    def wording(self, model: Model) -> tuple[str, str]:
        """The name that is shown for the prompt that `model` gets, and its text."""
        if model.prompt:
            text = read_text(model.prompt).strip()
            return f"{model.prompt.stem} {fingerprint(text)[:4]}", text
        if callable(self._prompt):
            return getattr(self._prompt, "__name__", "own"), ""
        if self._prompt:
            return f"own {fingerprint(self._prompt)[:4]}", self._prompt
        return "default", PROMPTS[self.kind]

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        """A row for each of `items`, with `prompt`, `images` and any other fields of `Request` but its id.

        Further columns say how the item was shown, and join its scores. Pictures that this needs are made under the
        profile's `folder`; a `dry_run` only names them.
        """
        _, template = self.wording(model)
        rows = items.to_dict("records")
        if callable(self._prompt) and not model.prompt:
            prompts = [self._prompt(_without_answer(item)) for item in rows]
        else:
            prompts = [fill(template, item) for item in rows]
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

    # From replies to scores

    def read(self, item: Item, text: str) -> Any:
        """The answer that a finished reply gives, or None."""
        if self._read:
            return self._read(_without_answer(item), text)
        if self.kind == "choice":
            return parse_answer(text, len(item["options"])) or _option_named(item, final_answer(text))
        return final_answer(text) or None

    def score(self, item: Item, answer: Any) -> bool | None:
        """Whether an answer is right, or None if that cannot be decided."""
        if self._score:
            return self._score(item, answer)
        if self.kind == "choice":
            return answer == item["answer"]
        return rule_verdict(item["question"], str(item["answer"]), str(answer))

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """Add `pred` and `correct` to replies that stand beside their items. A judge logs its own under `folder`.

        A reply that is cut off, is refused or gives no answer is wrong. A failed request has an unknown outcome.
        """
        answers, outcomes = [], []
        for row in replies.to_dict("records"):
            answer = self.read(row, row["raw"]) if row["status"] == "complete" else None
            answers.append(None if answer is None else str(answer))
            if row["status"] == "error":
                outcomes.append(None)
            elif answer is None:
                outcomes.append(False)
            else:
                outcomes.append(self.score(row, answer))
        return replies.assign(pred=pd.array(answers, dtype="str"), correct=pd.array(outcomes, dtype="boolean"))

    def left_out_of_scores(self) -> list[str]:
        """The items' columns that the score table does not repeat. Files are among them, so that it can be moved."""
        return ["images", "request", "credit"]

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
        """The turns of `count` items of other clusters, each asked and rightly answered. `ask` makes their requests."""
        if worked:
            raise InputError(f"few_shot: {self.name} has no `worked` examples; leave that key out")
        others = self.items.index[self.items["cluster"] != item["cluster"]]
        if len(others) < count:
            raise InputError(f"few_shot: {count} examples are wanted, and other clusters have {len(others)} items")
        places = random.Random(f"examples {seed} {item['id']}").sample(range(len(others)), count)
        chosen, turns = self.items.loc[others[places]], []
        for example, request in zip(chosen.to_dict("records"), ask(chosen).itertuples(), strict=True):
            turns += [Turn("user", request.prompt, request.images), Turn("assistant", self.right_reply(example))]
        return turns

    def heading_up(self, item: Item, draw: Callable[..., Path]) -> Sequence[Path]:
        """For each of the item's options, the map turned so that it points up."""
        raise InputError("the solver `heading_up` needs a map with an arrow for each option")


def letters_of(item: Item) -> list[str]:
    return list(ascii_uppercase[: len(item["options"])])


def item_version(*parts: object) -> str:
    """The letter keeps a spreadsheet from taking the digest for a number."""
    return f"v{fingerprint(*parts)[:10]}"


def fill(template: str, item: Item) -> str:
    """The prompt for an item. Its own text is never searched for placeholders."""

    def value(found: re.Match[str]) -> str:
        command, name = found.groups()
        if command:
            return found[0]
        if name == "options":
            return _listed_options(item)
        if name == "answer" or name not in item:
            raise InputError(f"the prompt's {{{name}}} is no column of the items that a model may be told")
        return str(item[name])

    return PLACEHOLDER.sub(value, template)


def _listed_options(item: Item) -> str:
    if "options" not in item:
        return ""
    letters = letters_of(item)
    if list(item["options"]) == letters:
        return f"The options are {', '.join(letters)}."
    return "\n".join(f"{letter}. {option}" for letter, option in zip(letters, item["options"], strict=True))


def _option_named(item: Item, text: str) -> str | None:
    named = [
        x for x, option in zip(letters_of(item), item["options"], strict=True) if normalised(option) == normalised(text)
    ]
    return named[0] if len(named) == 1 and normalised(text) else None


def _without_answer(item: Item) -> Item:
    return {name: value for name, value in item.items() if name != "answer"}


def _prepared(name: str, items: pd.DataFrame) -> pd.DataFrame:
    if absent := [column for column in ("question", "images", "answer") if column not in items]:
        raise InputError(f"{name}: the items lack the column(s) {', '.join(absent)}")
    if items.empty:
        raise InputError(f"{name}: there are no items")
    rows, seen = [], set()
    for number, row in enumerate(items.to_dict("records"), start=1):
        try:
            rows.append(_prepared_row({"id": number, **row}))
            if rows[-1]["id"] in seen:
                raise ValueError(f"the id {rows[-1]['id']} is used more than once")
        except ValueError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
        seen.add(rows[-1]["id"])
    return pd.DataFrame(rows)


def _prepared_row(row: dict[Any, Any]) -> dict[str, Any]:
    for column in ("id", "question", "answer"):
        if pd.isna(row[column]) is True or not str(row[column]).strip():
            raise ValueError(f"it has no {column}")
    given = row["images"] if pd.api.types.is_list_like(row["images"]) else [row["images"]]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise ValueError("`images` must be a path or a list of paths")
    images = [Path(each).absolute() for each in given]
    for path in images:
        if not path.is_file():
            raise ValueError(f"there is no image {path}")
    row |= {"id": str(row["id"]), "question": str(row["question"]), "images": images, "answer": str(row["answer"])}
    row["cluster"] = str(row.get("cluster", fingerprint(list(map(str, images)) or row["id"])))
    if "options" not in row:
        return {"chance": float("nan")} | row
    if not (pd.api.types.is_list_like(row["options"]) and 2 <= len(row["options"]) <= len(ascii_uppercase)):
        raise ValueError("`options` must be a list of 2 to 26 texts")
    row["options"] = [str(option).strip() for option in row["options"]]
    return {"chance": 1 / len(row["options"])} | row | {"answer": _right_letter(row)}


def _right_letter(item: Item) -> str:
    answer, letters = item["answer"].strip(), letters_of(item)
    meanings = {letter for letter, option in zip(letters, item["options"], strict=True) if option == answer}
    meanings |= {answer.strip("()").upper()} & set(letters)
    if len(meanings) != 1:
        how_many = "more than one" if meanings else "none"
        raise ValueError(f"the answer '{answer}' is {how_many} of its options; give its letter or its text")
    return meanings.pop()
