"""The forms that the study page can show. Each is a subclass of `Form`, with a script and a style sheet.

First come the three in which a task's items are answered: a choice, typed text and a position. In the other three,
people look at what was answered: they tag it, grade it or review it.
"""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from .._io.errors import InputError
from .._io.files import file_digest, fingerprint
from .images import OVERVIEW, TILE, Pyramids, image_size

if TYPE_CHECKING:
    from ..evaluation import Task

STATIC = Path(__file__).with_name("static")
LONGEST_TEXT = 1000
POSE = ("x", "y", "heading")
# What people may report in an item of a task that has no flags of its own.
FLAGS = {
    "Bad image or text": "Something is missing, unreadable or plainly wrong.",
    "Vague or ambiguous": "It has more than one right answer, or its meaning is unclear.",
    "Cannot be answered": "What is shown is not enough to tell.",
    "Something else": "",
}

Content = dict[str, Any]


@dataclass(frozen=True)
class Item:
    id: str
    images: tuple[Path, ...]
    digests: tuple[str, ...]
    content: Content  # JSON that only its form reads; it may include the right answer
    group: str | None
    practice: bool
    fingerprint: str
    expected: str | None = None  # the answer to an item that checks attention


class Form(ABC):
    """Instructions, practice items and scored items. Both frames have `id`, `images` and, optionally, `group`.

    `captions` name each item's images in order. With `maps`, people can zoom into them.
    """

    kind: ClassVar[str]  # stored with every item, so it can never be renamed
    columns: ClassVar[tuple[str, ...]]
    script: ClassVar[Path]  # the page also loads the .css file of the same name
    reveals: ClassVar[bool] = False  # whether it shows the right answers to another task's items
    has_judge: ClassVar[bool] = False  # whether it has `verdicts` for the researcher
    flags: Mapping[str, str] = FLAGS  # the faults that people may report in an item, each with its definition
    # Set by `form_for`: the task that the items are from, and the ids of those among them that check attention.
    task: "Task | None" = None
    attention: Sequence[str] = ()

    def __init__(
        self,
        name: str,
        instructions: Sequence[str],
        items: pd.DataFrame,
        practice: pd.DataFrame | None = None,
        captions: Sequence[str] = (),
        maps: Pyramids | None = None,
    ) -> None:
        if items.empty:
            raise InputError(f"the study '{name}' has no items")
        self.name, self.captions, self.maps = name, list(captions), maps
        self.instructions = [instructions] if isinstance(instructions, str) else list(instructions)
        self.items = items
        self.practice = items.iloc[:0] if practice is None else practice
        self.sizes: dict[Path, tuple[int, int]] = {}
        self._digests: dict[Path, str] = {}
        self._take([*self._read(self.practice, practice=True), *self._read(items, practice=False)])

    @classmethod
    def restored(
        cls,
        about: Content,
        entries: list[Item],
        practice: pd.DataFrame,
        sizes: dict[Path, tuple[int, int]],
        maps: Pyramids | None,
    ) -> Self:
        """A form from a study's database. No file is read, and `practice` has only each item's id and feedback."""
        form = cls.__new__(cls)
        form.name, form.instructions, form.captions = about["name"], about["instructions"], about["captions"]
        form.flags, form.practice, form.sizes, form.maps = about["flags"], practice, sizes, maps
        form._take(entries)
        return form

    def _take(self, entries: list[Item]) -> None:
        _refuse_overlap(entries)
        self.entries = entries
        self.by_fingerprint = {item.fingerprint: item for item in entries}
        self.ids = {key: item.id for key, item in self.by_fingerprint.items()}
        self.scored = [item for item in self.by_fingerprint.values() if not item.practice and item.expected is None]
        # By fingerprint, the people of another database whose answers an item shows. It is never dealt to them.
        self.authors: dict[str, Collection[str]] = {}

    @abstractmethod
    def content(self, row: dict[Any, Any]) -> Content:
        """Everything in a row, images aside, that an answer depends on. Raises ValueError for a bad row."""

    @abstractmethod
    def view(self, content: Content) -> Content:
        """What the browser may know before the answer."""

    @abstractmethod
    def mark(self, content: Content, response: Any) -> bool | None:
        """Whether a response is right, or None if this kind cannot tell. Raises ValueError if it is no response."""

    def check_flag(self, flag: Content) -> None:
        """Raise ValueError unless `flags` lists some of this form's, and `why` explains any that there are."""
        if not isinstance(flag["flags"], list) or any(name not in [*self.flags] for name in flag["flags"]):
            raise ValueError("that is not a choice among the flags")
        _require_text(flag["why"], "the explanation", needed=bool(flag["flags"]))

    def feedback(self, item: Item) -> Content:
        """What the browser is told once a practice item is answered."""
        return {}

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, Any]:
        """More columns of the CSV, so that a row can be read alone."""
        return {}

    def gist(self, response: Any) -> str:
        """A response in a few words. Two people agree if theirs are equal."""
        return response if isinstance(response, str) else json.dumps(response, sort_keys=True, ensure_ascii=False)

    @staticmethod
    def reply(response: Any) -> str:
        """A response as a model would have written it, for a task to read."""
        return str(response)

    def identify(self, name: str, digests: Sequence[str], content: Content) -> str:
        """An item's fingerprint. Answers stay with an item for as long as this is unchanged."""
        return fingerprint(self.kind, name, digests, content)

    def present(self, item: Item) -> Content:
        """What the form's script is given to draw."""
        view = self.view(item.content) | {"captions": self.captions}
        if self.maps:
            sizes = [self.sizes[path] for path in item.images]
            view["maps"] = [{"width": x, "height": y, "tile": TILE, "overview": OVERVIEW} for x, y in sizes]
        return view

    def priority(self, person: str, item: Item) -> float | None:
        """A person gets the items with the lowest number first, and never one with None."""
        return 0

    def assignments(self, item: Item) -> int | None:
        """How many different people answer an item, or None for everyone."""
        return None

    def part(self, item: Item) -> str:
        """What is stored as the `task` of an answer to this item."""
        return self.name

    def all_authors(self) -> set[str]:
        return set().union(*self.authors.values())

    # The rest is for a form that follows what happens while it is served.

    def opened(self, database: Path) -> None:  # noqa: B027
        """Called once the study's `database` exists, before anyone is let in."""

    def closed(self) -> None:  # noqa: B027
        """Called when the page has stopped."""

    def answered(self, person: str, item: Item) -> None:  # noqa: B027
        """Called once an answer is stored. The person's next item waits for it to return."""

    def waiting(self, person: str) -> str:
        """Why a person who has nothing to answer should stay on the page, if they should."""
        return ""

    def closing(self, person: str) -> str:
        """What a person is told once nothing is left for them."""
        return ""

    def standing(self, person: str) -> str:
        """What the researcher is told of a person besides their progress."""
        return ""

    def trouble(self) -> str:
        """What the researcher must know is going wrong."""
        return ""

    def verdicts(self) -> list[Content]:
        """The answers that a judge marks while this is served.

        Each has a `key`, what it is `about`, its `question`, `reference` and `answer`, whether that is `right` (None
        while it waits), `by` whom, and what the judge `said`.
        """
        return []

    def overrule(self, key: str, right: bool) -> None:
        """Put the researcher's own verdict in place of one of `verdicts`."""
        raise NotImplementedError

    def _read(self, frame: pd.DataFrame, practice: bool) -> Iterator[Item]:
        noun = "practice item" if practice else "item"
        missing = [column for column in ("id", "images", *self.columns) if column not in frame]
        if missing and len(frame):
            raise InputError(f"the {noun}s of the study '{self.name}' lack the columns {', '.join(missing)}")
        for row in frame.to_dict("records"):
            try:
                if not pd.api.types.is_list_like(row["images"]):
                    raise ValueError("images must be a list of paths")
                images = tuple(Path(path).resolve() for path in row["images"])
                digests = tuple(self._digest(path) for path in images)
                content = self.content(row)
            except (InputError, ValueError, TypeError) as error:
                raise InputError(f"{noun} {row['id']}: {error}") from None
            name, group = str(row["id"]), None if pd.isna(row.get("group")) else str(row["group"])
            yield Item(name, images, digests, content, group, practice, self.identify(name, digests, content))

    def _practice_row(self, item: Item) -> pd.Series:
        return self.practice[self.practice["id"].astype(str) == item.id].iloc[0]

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self.sizes[path], self._digests[path] = image_size(path), file_digest(path)
        return self._digests[path]


class MapForm(Form):
    """A form whose images are maps of any size. Its items are known by what they show, whatever their ids."""

    @classmethod
    def key(cls, digests: Sequence[str], content: Content) -> str:
        """The fingerprint of an item with these maps and this content."""
        return fingerprint(cls.kind, digests, content)

    def identify(self, name: str, digests: Sequence[str], content: Content) -> str:
        return self.key(digests, content)


class ChoiceTask(Form):
    """A multiple-choice study.

    `instructions` are paragraphs of plain text, and `captions` name each item's images in order. `items` and
    `practice` have the columns id, images (a list of paths), question, options, answer (one of the options) and,
    optionally, group: items of one group are kept apart in each person's order. Options that are letters may have
    `option_texts`, which are shown beside them.
    """

    kind = "choice"
    columns = ("question", "options", "answer")
    script = STATIC / "kinds" / "choice.js"

    def content(self, row: dict[Any, Any]) -> Content:
        if not isinstance(row["question"], str):
            raise ValueError("the question must be text")
        options = [str(option) for option in row["options"]] if pd.api.types.is_list_like(row["options"]) else []
        if len(options) < 2 or len(set(options)) < len(options):
            raise ValueError("options must be a list of two or more, all different")
        if str(row["answer"]) not in options:
            raise ValueError(f"the answer '{row['answer']}' is not among the options {', '.join(options)}")
        content = {"question": row["question"], "options": options, "answer": str(row["answer"])}
        if list(row.get("option_texts", options)) != options:
            content["option_texts"] = list(row["option_texts"])
        return content

    def view(self, content: Content) -> Content:
        return {name: value for name, value in content.items() if name != "answer"}

    def mark(self, content: Content, response: Any) -> bool:
        if response not in content["options"]:
            raise ValueError("that is not one of the options")
        return bool(response == content["answer"])

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, str]:
        texts = {"question": content["question"]}
        if "option_texts" in content:
            texts["reply"] = content["option_texts"][content["options"].index(response)]
        return texts

    def feedback(self, item: Item) -> Content:
        return {"answer": item.content["answer"]}


class OpenTask(MapForm):
    """A study in which people type their answers. Scored items hold no right one, so it can be corrected later.

    `items` has the columns id, images, question and, optionally, group. `flags` maps each fault that a question may
    have to its definition. A response has `answer`, `flags` (a list) and `why`, which a flag requires. Practice
    items also have the `answer` that is shown afterwards.
    """

    kind = "open"
    columns = ("question",)
    script = STATIC / "kinds" / "open.js"

    def __init__(
        self,
        name: str,
        instructions: Sequence[str],
        items: pd.DataFrame,
        maps: Pyramids,
        flags: Mapping[str, str],
        practice: pd.DataFrame | None = None,
        captions: Sequence[str] = (),
    ) -> None:
        self.flags = dict(flags or FLAGS)
        super().__init__(name, instructions, items, practice, captions, maps)

    def content(self, row: dict[Any, Any]) -> Content:
        if not isinstance(row["question"], str):
            raise ValueError("the question must be text")
        return {"question": row["question"]}

    def view(self, content: Content) -> Content:
        return content

    def mark(self, content: Content, response: Any) -> None:
        if not isinstance(response, dict) or response.keys() != {"answer", "flags", "why"}:
            raise ValueError("that is not an answer with its flags")
        _require_text(response["answer"], "the answer")
        self.check_flag(response)

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, str]:
        return {"question": content["question"], "reply": response["answer"]}

    def gist(self, response: Any) -> str:
        return " ".join(response["answer"].casefold().split()).rstrip(".")

    @staticmethod
    def reply(response: Any) -> str:
        return response["answer"]

    def feedback(self, item: Item) -> Content:
        return {"answer": str(self._practice_row(item)["answer"])}


class PositionTask(MapForm):
    """A study in which people mark on a map where a camera stands, and which way it looks.

    `items` has the columns id, images (of which the first is the map), extent (its left, right, bottom and top in
    metres) and, optionally, group. A response has `x` and `y` in those metres, east and north, and `heading` in degrees
    clockwise from north. Practice items also have the true three, which are shown afterwards.
    """

    kind = "position"
    columns = ("extent",)
    script = STATIC / "kinds" / "position.js"

    def content(self, row: dict[Any, Any]) -> Content:
        extent = [round(float(edge), 3) for edge in row["extent"]]
        if not (len(extent) == 4 and extent[0] < extent[1] and extent[2] < extent[3] and len(row["images"])):
            raise ValueError("the extent must be the left, right, bottom and top of the first image")
        return {"extent": extent}

    def view(self, content: Content) -> Content:
        return content

    def mark(self, content: Content, response: Any) -> None:
        if not isinstance(response, dict) or response.keys() != set(POSE):
            raise ValueError("that is not a position with its heading")
        left, right, bottom, top = content["extent"]
        for name, low, high in (("x", left, right), ("y", bottom, top), ("heading", 0, 360)):
            if type(response[name]) not in (int, float) or not low <= response[name] <= high:
                raise ValueError(f"{name} must be a number from {low:g} to {high:g}")

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, Any]:
        return {name: response[name] for name in POSE}

    def gist(self, response: Any) -> str:
        return "x={x:.0f}, y={y:.0f}, heading={heading:.0f}".format(**response)

    @staticmethod
    def reply(response: Any) -> str:
        return "Final answer: x={x:.2f}, y={y:.2f}, heading={heading:.1f}".format(**response)

    def feedback(self, item: Item) -> Content:
        row = self._practice_row(item)
        return {name: float(row[name]) for name in POSE}


class TaggingTask(Form):
    """A study in which people tag texts. Nothing is right or wrong, so it has no practice.

    `tags` maps each tag's name to its definition. `items` has the columns id, images (a list of paths, which may be
    empty), context (a line shown above the text), text and, optionally, group. A response maps each chosen tag to the
    passage that was selected for it, or to "".
    """

    kind = "tagging"
    columns = ("context", "text")
    script = STATIC / "kinds" / "tagging.js"
    reveals = True

    def __init__(
        self,
        name: str,
        instructions: Sequence[str],
        items: pd.DataFrame,
        tags: Mapping[str, str],
        captions: Sequence[str] = (),
    ) -> None:
        self.tags = dict(tags)
        super().__init__(name, instructions, items, captions=captions)

    def content(self, row: dict[Any, Any]) -> Content:
        if not (isinstance(row["context"], str) and isinstance(row["text"], str)):
            raise ValueError("the context and the text must be text")
        # Definitions are left out, so that rewording one does not orphan what people have answered.
        return {"context": row["context"], "text": row["text"], "tags": list(self.tags)}

    def view(self, content: Content) -> Content:
        tags = [{"name": name, "definition": self.tags[name]} for name in content["tags"]]
        return {"context": content["context"], "text": content["text"], "tags": tags}

    def mark(self, content: Content, response: Any) -> None:
        if not isinstance(response, dict) or not response.keys() <= set(content["tags"]):
            raise ValueError("that is not a choice among the tags")
        if not all(isinstance(passage, str) and passage in content["text"] for passage in response.values()):
            raise ValueError("a quoted passage is not in the text")

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, str]:
        return {"context": content["context"], "reply": content["text"]}

    def gist(self, response: Any) -> str:
        return "; ".join(sorted(response)) or "None of these"


class VerdictTask(Form):
    """A study in which people grade answers, without learning whose they are or how anyone else graded them.

    `items` has the columns id, images (empty lists), question, reference, candidate and, optionally, group. An item is
    known by its three texts, whatever its id. A response is "right" or "wrong".
    """

    kind = "verdict"
    columns = ("question", "reference", "candidate")
    script = STATIC / "kinds" / "verdict.js"
    reveals = True

    @classmethod
    def key(cls, question: str, reference: str, candidate: str) -> str:
        """The fingerprint of the item with these texts."""
        return fingerprint(cls.kind, question, reference, candidate)

    def identify(self, name: str, digests: Sequence[str], content: Content) -> str:
        return self.key(**content)

    def content(self, row: dict[Any, Any]) -> Content:
        if not all(isinstance(row[column], str) for column in self.columns):
            raise ValueError("the question, the reference and the candidate must be text")
        return {column: row[column] for column in self.columns}

    def view(self, content: Content) -> Content:
        return content

    def mark(self, content: Content, response: Any) -> None:
        if response not in ("right", "wrong"):
            raise ValueError("a verdict is right or wrong")

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, str]:
        return {"question": content["question"], "reference": content["reference"], "reply": content["candidate"]}


class ReviewTask(MapForm):
    """A study in which one person settles each question.

    `items` has the columns id, images, question, answers (a list of responses to an `OpenTask`) and, optionally, the
    people who gave them. A response has `decision` ("accept", "revise" or "reject"), and the `question` and `answer`
    that are to stand.
    """

    kind = "review"
    columns = ("question", "answers")
    script = STATIC / "kinds" / "review.js"
    reveals = True

    def __init__(self, name: str, instructions: Sequence[str], items: pd.DataFrame, maps: Pyramids) -> None:
        super().__init__(name, instructions, items, maps=maps)
        people = dict(zip(items["id"].astype(str), items.get("people", [()] * len(items)), strict=True))
        self.authors = {key: people[name] for key, name in self.ids.items()}

    def content(self, row: dict[Any, Any]) -> Content:
        return {"question": row["question"], "answers": list(row["answers"])}

    def view(self, content: Content) -> Content:
        return content

    def assignments(self, item: Item) -> int:
        return 1

    def mark(self, content: Content, response: Any) -> None:
        if not isinstance(response, dict) or response.keys() != {"decision", "question", "answer"}:
            raise ValueError("that is not a decision with its question and answer")
        if response["decision"] not in ("accept", "revise", "reject"):
            raise ValueError("the decision must be accept, revise or reject")
        for part in ("question", "answer"):
            _require_text(response[part], f"the {part}", needed=response["decision"] != "reject")
        given = [(content["question"], each["answer"]) for each in content["answers"]]
        if response["decision"] == "accept" and (response["question"], response["answer"]) not in given:
            raise ValueError("accepting keeps the question and one of its answers")

    @staticmethod
    def texts(content: Content, response: Any) -> dict[str, str]:
        given = {f"reply_{number}": each["answer"] for number, each in enumerate(content["answers"], 1)}
        settled = {"final_question": response["question"], "final_answer": response["answer"]}
        return {"question": content["question"], **given, "decision": response["decision"], **settled}

    def gist(self, response: Any) -> str:
        return f"{response['decision']}: {response['answer']}".removesuffix(": ")


def _refuse_overlap(entries: list[Item]) -> None:
    if repeated := [name for name, count in Counter(item.id for item in entries).items() if count > 1]:
        raise InputError(f"item {repeated[0]} appears more than once among the items and practice items")
    practised = {item.group for item in entries if item.practice} - {None}
    if hinted := [item for item in entries if not item.practice and item.group in practised]:
        raise InputError(
            f"item {hinted[0].id} shares the group {hinted[0].group} with a practice item, whose feedback would "
            "hint at its answer; take practice items from other groups"
        )


def _require_text(value: Any, what: str, needed: bool = True) -> None:
    """Raise ValueError unless `value` is text that a person could have typed in a field."""
    if not isinstance(value, str) or len(value) > LONGEST_TEXT or value != value.encode(errors="replace").decode():
        raise ValueError(f"{what} must be text of at most {LONGEST_TEXT:,} characters")
    if needed and not value.strip():
        raise ValueError(f"{what} is empty")
