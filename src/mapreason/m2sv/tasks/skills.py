"""The ladder of skills: the parts of the task, asked and taught one at a time."""

import math
import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, get_args

import pandas as pd
from PIL import Image

from ..._io.errors import InputError, progress
from ..._io.files import atomic_write, fingerprint
from ..._io.pictures import jpeg
from ..._io.settings import unknown_key
from ..._migrations import keeps_first_order
from ...evaluation import (
    REACH,
    Item,
    Model,
    NoReplyError,
    Task,
    TransformersModel,
    Turn,
    as_model,
    clean_reply,
    evaluate_task,
    parse_answer,
    score_replies,
    solve,
    with_shuffled_images,
    without_images,
)
from ...training import Curriculum
from ..blueprint import read_blueprint
from ..dataset_card import is_whole
from ..geometry import angle_between, compass, symmetry
from ..imagery.rendered import RenderedImagery
from ..settings import LADDER, SKILLS_FOLDER, Change
from .arrows import reward, unseen
from .probe_kinds import mirror, turned_map
from .probes import MapDrawings, Redrawing

# Exact augmentation: copies of an item in a world that is mirrored, turned or lettered anew, and so just as true.
#
# Azimuths are degrees clockwise from the top of the map. A copy is mirrored left to right first, and then turned.

Row = Mapping[str, Any]
# Only quarter turns fill the square map.
_TURNS = (0, 90, 180, 270)
_MOST_LETTERS_TO_PERMUTE = 7


@dataclass(frozen=True)
class Copy:
    """`labels[i]` names the item's arm i. `turn` is in degrees clockwise."""

    item: Row
    labels: tuple[str, ...]
    turn: int = 0
    mirrored: bool = False

    @property
    def is_original(self) -> bool:
        return not (self.turn or self.mirrored) and self.labels == tuple(self.item["labels"])

    @property
    def id(self) -> str:
        if self.is_original:
            return self.item["id"]
        side = "m" if self.mirrored else ""
        return f"{self.item['id']}~{''.join(self.labels)}{self.turn}{side}"

    @property
    def arrows(self) -> dict[str, float]:
        """Each letter's azimuth on the copy's map."""
        sense = -1 if self.mirrored else 1
        return {
            x: compass(sense * float(arm) + self.turn)
            for x, arm in zip(self.labels, self.item["azimuths"], strict=True)
        }

    @property
    def answer(self) -> str:
        return self.labels[list(self.item["labels"]).index(self.item["answer"])]

    def map_with(self, arrows: Mapping[str, float], images: MapDrawings) -> Path:
        if self.is_original and arrows == self.arrows:
            return self.item["image_map"]
        return images.add(changed_map, self.item["image_base"], self.mirrored, self.turn, sorted(arrows.items()))

    def view(self, images: MapDrawings, unmirrored: Path | None = None) -> Path:
        """The item's street view, or another from its camera, as it is in the copy's world."""
        view = unmirrored or self.item["image_sv"]
        return images.add(mirror, view) if self.mirrored else view


def changed_map(base: Image.Image, mirrored: bool, turn: int, arrows: list[tuple[str, float]]) -> Image.Image:
    ground = mirror(base) if mirrored else base
    return turned_map(ground, turn, [azimuth for _, azimuth in arrows], [letter for letter, _ in arrows])


def copies_of(items: pd.DataFrame, changes: Collection[str], count: int, seed: int) -> Iterator[Copy]:
    """Each item, and up to `count` different copies of it that are drawn by lot from all that `changes` allow."""
    if unknown := set(changes) - set(get_args(Change)):
        raise InputError(f"an item cannot be changed by '{min(unknown)}', only by {', '.join(get_args(Change))}")
    if changes and ("image_base" not in items or items["image_base"].isna().any()):
        raise InputError("augmentation needs the map without arrows, and this data set has its arrows burnt in")
    for item in items.to_dict("records"):
        labels: tuple[str, ...] = tuple(item["labels"])
        head, tail = labels[:_MOST_LETTERS_TO_PERMUTE], labels[_MOST_LETTERS_TO_PERMUTE:]
        deals = [(*deal, *tail) for deal in permutations(head)] if "letters" in changes else [labels]
        turns, mirrors = _TURNS if "turn" in changes else (0,), (False, True) if "mirror" in changes else (False,)
        original, *others = product(deals, turns, mirrors)
        chosen = random.Random(f"copies {seed} {item['id']}").sample(others, min(count, len(others)))
        yield from (Copy(item, *each) for each in (original, *chosen))


def augment(
    items: pd.DataFrame, changes: Collection[str], copies: int, folder: Path | str, seed: int = 0
) -> pd.DataFrame:
    """`items`, each followed by up to `copies` changed ones, whose images are kept in the run's `folder`.

    `changes` are any of "turn" (the map, by quarter turns), "mirror" (both images) and "letters" (dealt again).
    A copy has its own `id`, `azimuths`, `labels` and `answer`, and its original's `cluster`. It has no `image_base`
    and no `completion`, since a trace speaks of the original's letters and sides.
    """
    if not changes:
        return items
    images, rows = MapDrawings(Path(folder).absolute() / SKILLS_FOLDER / "images"), []
    for copy in copies_of(items, changes, copies, seed):
        arrows = copy.arrows
        changed = {
            **{"id": copy.id, "labels": list(arrows), "azimuths": list(arrows.values()), "answer": copy.answer},
            **{"image_map": copy.map_with(arrows, images), "image_sv": copy.view(images)},
            **{"answer_heading": arrows[copy.answer], "image_base": None, "completion": None},
        }
        rows.append(copy.item if copy.is_original else {**copy.item, **changed})
    images.make()
    return pd.DataFrame(rows, columns=items.columns)


# Reading a reply on a rung, whose options may be words as well as letters.

_NUMBERS = {"1": "one", "2": "two", "3": "three"}
# "One" and "right" have other senses, so a word counts only alone, or as in "two arrows" and "on the left".
_NAMING = re.compile(r"(?:^|:|answer is)\W*(?:[a-c]\W+)?(\w+)(?:\W+[a-c])?\W*$|\b(\w+) arrows?\b|\b(?:on|to) the (\w+)")
_DOUBT = re.compile(r"\b(?:no|not|cannot|unable|or|if|which)\b|n't")


def letter_given(prompt: str, reply: str, n_options: int) -> str | None:
    """The letter of `reply`, or else that of the one option of `prompt` which its last line names in words."""
    if letter := parse_answer(reply, n_options):
        return letter
    last_line = clean_reply(reply).rpartition("\n")[2].lower()
    said = {_NUMBERS.get(word, word) for found in _NAMING.findall(last_line[-REACH:]) for word in found}
    named = [letter for letter, word in re.findall(r"\(([A-Z])\) (\w+)", prompt) if word in said]
    return named[0] if len(named) == 1 and not _DOUBT.search(last_line) else None


# The rungs, from easy to whole: what each asks about an item, and when the answer is clear enough to be asked.
#
# Azimuths are degrees clockwise from the top of the map.

COMPASS = {"north": 0, "east": 90, "south": 180, "west": 270}
SIDES = "(A) left (B) right"
# A question is asked only where its answer beats the next best by this much.
CLEAR_DEG, CLEARLY_FARTHER = 30, 1.5
# A share of the field of view. Less would leave the road too near the middle of a small picture.
TURN_ASIDE = 0.3


class Question(NamedTuple):
    """It shows a map if it has `arrows`, and a street view if it has a `view`.

    `view` is how many degrees clockwise the item's own camera is turned, before any mirroring. One that `is_doubtful`
    has its answer by a rule, but a careful viewer could give another.
    """

    text: str
    n_options: int
    answer: str
    arrows: Mapping[str, float] | None = None
    view: float | None = None
    is_doubtful: bool = False


class Rung(NamedTuple):
    title: str
    ask: Callable[..., Iterator[Question]]
    needs_scene: bool = False


def _count(copy: Copy) -> Iterator[Question]:
    """Any of the arrows may be shown, so that no one letter tells their number."""
    number, arrows = 1 + ascii_uppercase.index(copy.answer), copy.arrows
    if number <= 3 <= len(arrows):
        shown = random.Random(f"count {copy.id}").sample(sorted(arrows), number)
        text = "How many arrows are on this map? (A) one (B) two (C) three"
        yield Question(text, 3, copy.answer, {letter: arrows[letter] for letter in shown})


def _compass(copy: Copy) -> Iterator[Question]:
    arrows = copy.arrows
    for name, bearing in COMPASS.items():
        (off, nearest), (next_off, _), *_ = sorted((angle_between(x, bearing), letter) for letter, x in arrows.items())
        if nearest == copy.answer and off <= 45 and next_off - off >= CLEAR_DEG:
            text = f"North is up. Which arrow points nearest to {name}: {_letters(len(arrows))}?"
            yield Question(text, len(arrows), nearest, arrows)


def _left_of(copy: Copy) -> Iterator[Question]:
    """The arrow that is faced swaps letters with the last, so that the options are the letters before it."""
    last = max(copy.labels)
    arrows = {{last: copy.answer, copy.answer: last}.get(x, x): azimuth for x, azimuth in copy.arrows.items()}
    turns = {letter: (arrows[last] - azimuth) % 360 for letter, azimuth in arrows.items() if letter != last}
    on_left = [letter for letter, turn in turns.items() if turn < 180 - CLEAR_DEG]
    if len(turns) >= 2 and len(on_left) == 1 and turns[on_left[0]] >= CLEAR_DEG:
        text = f"You stand at the centre and face along arrow {last}. Which arrow is on your left: "
        yield Question(f"{text}{_letters(len(turns))}?", len(turns), on_left[0], arrows)


def _road(copy: Copy, scenes: RenderedImagery) -> Iterator[Question]:
    """The camera is turned aside from its road, which then lies on the other side. No other heads into the picture.

    An arm that heads just past the far edge still shows there as a street.
    """
    fov, item = scenes.settings.fov, copy.item
    for turn in (-TURN_ASIDE * fov, TURN_ASIDE * fov):
        if sum(angle_between(arm, item["answer_heading"] + turn) <= fov / 2 for arm in item["azimuths"]) == 1:
            side = "A" if (turn > 0) != copy.mirrored else "B"
            far_edge = item["answer_heading"] + turn + math.copysign(fov / 2, turn)
            is_doubtful = any(angle_between(arm, far_edge) < CLEAR_DEG for arm in item["azimuths"])
            yield Question(f"On which side does the road open? {SIDES}", 2, side, view=turn, is_doubtful=is_doubtful)


def _building(copy: Copy, scenes: RenderedImagery) -> Iterator[Question]:
    left_m, right_m = scenes.nearest_buildings(copy.item)
    near_m, far_m = sorted((left_m, right_m))
    if near_m <= scenes.settings.map_width_m / 4 and far_m >= CLEARLY_FARTHER * near_m:
        side = "A" if (left_m < right_m) != copy.mirrored else "B"
        yield Question(f"On which side is the nearest building? {SIDES}", 2, side, view=0)


def _opposite(copy: Copy) -> Iterator[Question]:
    """The two keep the order of their letters. Two arrows that are opposite give the road's shape no say."""
    arrows = copy.arrows
    behind = max(arrows, key=lambda letter: angle_between(arrows[letter], arrows[copy.answer]))
    if angle_between(arrows[behind], arrows[copy.answer]) >= 180 - CLEAR_DEG:
        renamed = dict(zip(sorted([behind, copy.answer]), "AB", strict=True))
        yield Question(_whole(2), 2, renamed[copy.answer], {new: arrows[old] for old, new in renamed.items()}, 0)


def _task(copy: Copy) -> Iterator[Question]:
    yield Question(_whole(len(copy.labels)), len(copy.labels), copy.answer, copy.arrows, 0)


def _whole(count: int) -> str:
    return f"A map, and a street view from its centre. Along which arrow does the camera look: {_letters(count)}?"


def _letters(count: int) -> str:
    return f"{', '.join(ascii_uppercase[: count - 1])} or {ascii_uppercase[count - 1]}"


RUNGS = {
    "count": Rung("How many arrows", _count),
    "compass": Rung("Nearest to a compass point", _compass),
    "left_of": Rung("Left of another arrow", _left_of),
    "road": Rung("Side of the road", _road, needs_scene=True),
    "building": Rung("Side of the nearest building", _building, needs_scene=True),
    "opposite": Rung("Two opposite arrows", _opposite),
    "task": Rung("The whole task", _task),
}


# The rungs as balanced questions with their images, and a model's scores on them.

# A form that models give unasked, so that a lesson is spent on the letter.
ENDING, ANSWER_PREFIX = "Answer with the letter.", "Answer: "
LOGS = Path(SKILLS_FOLDER, "predictions")
_OF_ITEM = ("source", "cluster", "place", "split", "credit")
_SCORED = ["id", "rung", "source", "cluster", "place", "n_options", "chance", "answer"]
_REQUEST = ["prompt", "images", "options", "answer_prefix"]
_COLUMNS = [*_SCORED, "split", "credit", "level", "symmetry", *_REQUEST, "completion"]
JPEG_QUALITY = 90

Control = Literal["own", "none", "shuffled"]


class LadderTask(Task):
    """Rows of `Ladder.questions`, each of which is asked in its own words, whatever prompt a model has."""

    logs = LOGS.as_posix()
    summary = (
        "The skills ladder asks the parts of the m2sv task [@shin2026m2sv] one at a time, with answers that follow "
        "from the arrows' directions or the drawn scene. Among the questions with one wording, each letter is right "
        "equally often."
    )

    def __init__(self, questions: pd.DataFrame, name: str = "skills") -> None:
        super().__init__(name, questions, instructions="Look at the pictures, and choose the letter that answers.")
        self.facets = {"Rung": "rung", "Place": "place"}

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        return items.assign(question=items["prompt"])

    def items_for(self, model: Model) -> pd.DataFrame:
        """A `limit` holds on each rung."""
        questions = unseen(model, self.items)
        return questions if model.limit is None else questions.groupby("rung", sort=False).head(model.limit)

    def wording(self, model: Model) -> tuple[str, str]:
        return "ladder", "{question}"

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        return items[_REQUEST]

    def manifest(self, model: Model) -> dict[str, Any]:
        return {"images": "own" if self.items["images"].map(len).any() else "none"}

    def read(self, item: Item, text: str) -> str | None:
        return letter_given(item["question"], text, len(item["options"]))

    def right_reply(self, item: Item) -> str:
        return f"{ANSWER_PREFIX}{item['answer']}"

    def training_columns(self, items: pd.DataFrame) -> dict[str, list[Any]]:
        return {"level": list(items["level"]), "symmetry": list(items["symmetry"])}

    def reward(self) -> Callable[[str, Item], float]:
        """Only a letter earns it, and not an option's words, since a lesson is tested by letter."""
        return reward

    def left_out_of_scores(self) -> list[str]:
        return ["item_prompt", *self.items.columns.difference(["dataset", "prompt", *_SCORED])]

    def examples(self, item: Item, count: int, seed: int, worked: Path | None, ask: Callable) -> Sequence[Turn]:
        raise InputError("the solver `few_shot` needs worked examples, and the ladder has none")


class Ladder:
    """The skills ladder of the benchmark that was built in a run's `folder`. `scenes` are what drew it, if any did."""

    def __init__(self, folder: Path | str, seed: int = 0, scenes: RenderedImagery | None = None) -> None:
        self._folder, self._seed = Path(folder).absolute(), seed
        self._scenes = scenes.as_built(self._folder / "dataset") if scenes else None

    @property
    def titles(self) -> dict[str, str]:
        """What each rung asks, from the lowest."""
        return {name: rung.title for name, rung in RUNGS.items()}

    def obstacle(self, rung: str, items: pd.DataFrame) -> str:
        """Why `rung` cannot be asked about these items, or nothing if it can."""
        if rung not in RUNGS:
            raise InputError(f"the ladder has no such rung: {unknown_key(rung, RUNGS)}")
        if "image_base" not in items or items["image_base"].isna().any():
            return "it needs the map without arrows, and this data set has its arrows burnt in"
        if not RUNGS[rung].needs_scene:
            return ""
        if self._scenes is None or (items["source"] != "rendered").any():
            return "it needs the scene that the street views were drawn from, and photographs have none"
        return Redrawing(self._scenes, self._folder).obstacle(items.drop(columns="map_source", errors="ignore"))

    def questions(
        self,
        items: pd.DataFrame,
        rungs: Iterable[str] = LADDER,
        limit: int | None = None,
        augment: Collection[str] = (),
        copies: int = 4,
        doubtful: bool = False,
        dry_run: bool = False,
    ) -> pd.DataFrame:
        """At most `limit` questions for each rung about `items`, as requests to evaluate and as examples to train on.

        Among the questions with one wording, each letter is right equally often, so whoever does not look scores
        exactly chance. Those under a lower limit are the first of those under a higher. `augment` and `copies` are as
        `changes` and `copies` in `m2sv.augment`. `level` counts rungs from 1, and `completion` is the right reply.
        With `doubtful` there are also views in which a second road shows at the edge, as lessons have them.
        A `dry_run` leaves undrawn the pictures that are not there yet.
        """
        in_turn = items.sort_values("place", kind="stable")  # One scene is held at a time.
        posed = in_turn.join(self._cameras, on="id") if self._scenes else in_turn
        every, chosen = list(copies_of(posed, augment, copies, self._seed)), []
        plain_ids = keeps_first_order(self._folder / "dataset", items["id"])
        for rung in rungs:
            if reason := self.obstacle(rung, items):
                raise InputError(f"the rung '{rung}' cannot be asked: {reason}")
            candidates = [row for row in self._candidates(rung, every) if doubtful or not row["question"].is_doubtful]
            if not plain_ids:  # A copy's mirroring and a question's number would tell its answer.
                candidates = [row | {"id": f"{rung}/{fingerprint(row['id'])}"} for row in candidates]
            chosen += _balanced(candidates, limit, self._seed)
        images, views = MapDrawings(self._folder / SKILLS_FOLDER / "images"), self._turned_views(chosen, dry_run)
        for row in chosen:
            copy, question = row["copy"], row["question"]
            row["images"] = []
            if question.arrows:
                row["images"].append(copy.map_with(question.arrows, images))
            if question.view is not None:
                view = views.get(row["id"])
                is_to_come = view is not None and not view.exists()
                row["images"].append(view if is_to_come else copy.view(images, view))
        if not dry_run:
            images.make()
        return pd.DataFrame(chosen, columns=_COLUMNS)

    def task(self, questions: pd.DataFrame, name: str = "skills") -> LadderTask:
        """The `questions` as a task, whose replies are logged under skills/ in the folder that `evaluate` is given."""
        return LadderTask(questions, name)

    def score(self, model: Model | Callable, questions: pd.DataFrame, images: Control = "own") -> pd.DataFrame:
        """Ask `model` the first `model.limit` `questions` of each rung, through the loop that logs, resumes and caps.

        As controls, `images` may be "none", or "shuffled" by lot among the questions with one wording. A question with
        another's images is that other's request, so shuffling reuses the same replies and costs nothing more.
        """
        if images not in get_args(Control):
            raise InputError(f"`images` must be 'own', 'none' or 'shuffled', not {images!r}")
        model, task = as_model(model), self.task(questions)
        asked = task.items_for(model)
        if images == "shuffled":
            asked = with_shuffled_images(asked, self._seed, within=("rung", "prompt"))
        if images == "none":
            # A model that is shown nothing has nothing to zoom into.
            model, asked = model.direct(keep_name=True), without_images(asked)
        task = task.with_items(asked)
        try:
            scores = evaluate_task(model, task, self._folder)
        except NoReplyError as error:
            if images != "none":
                raise
            replies = asked[["id"]].assign(raw="", status="error", error=f"with no image, {error}")
            scores = score_replies(replies, task, self._folder, **task.describe(model))
        return scores.assign(images=images)

    @cached_property
    def _cameras(self) -> pd.DataFrame:
        return read_blueprint(self._folder / "blueprint.jsonl").set_index("id")[["sv_lat", "sv_lng"]]

    def _candidates(self, rung: str, copies: Sequence[Copy]) -> list[dict[str, Any]]:
        rows: dict[object, dict[str, Any]] = {}
        scenes = [self._scenes] if RUNGS[rung].needs_scene else []
        for copy in copies:
            for number, question in enumerate(RUNGS[rung].ask(copy, *scenes)):
                # Turning and lettering change nothing in a question that shows no map.
                same = (copy.id if question.arrows else (copy.item["id"], copy.mirrored), number)
                rows.setdefault(same, _row(f"{rung}/{copy.id}/{number}", rung, copy, question))
        return list(rows.values())

    def _turned_views(self, rows: Sequence[dict[str, Any]], dry_run: bool) -> dict[str, Path]:
        """The file of each question whose camera does not face as its item's does."""
        turned, files = [row for row in rows if row["question"].view], {}
        for row in progress(sorted(turned, key=lambda row: row["place"]), description="Drawing views", unit="image"):
            assert self._scenes
            item = row["copy"].item
            pose = {**item, "answer_heading": item["answer_heading"] + row["question"].view}
            path = self._folder / SKILLS_FOLDER / "images" / f"{self._scenes.fingerprint(pose, 'street')}.jpg"
            if not dry_run and not is_whole(path):
                atomic_write(path, jpeg(self._scenes.street_view(pose), JPEG_QUALITY))
            files[row["id"]] = path
        return files


def _row(name: str, rung: str, copy: Copy, question: Question) -> dict[str, Any]:
    count = question.n_options
    return {
        **{key: copy.item.get(key) for key in _OF_ITEM},
        **{"id": name, "rung": rung, "level": 1 + list(RUNGS).index(rung), "copy": copy, "question": question},
        **{"prompt": f"{question.text}\n{ENDING}", "options": list(ascii_uppercase[:count]), "n_options": count},
        **{"answer": question.answer, "chance": 1 / count, "symmetry": symmetry(copy.item["azimuths"])},
        **{"answer_prefix": ANSWER_PREFIX, "completion": f"{ANSWER_PREFIX}{question.answer}"},
    }


def _balanced(rows: list[dict[str, Any]], limit: int | None, seed: int) -> list[dict[str, Any]]:
    """Whole hands of questions. A hand has one wording and each answer once, and early ones span many junctions."""
    if not rows:
        return []
    table = pd.DataFrame(rows, columns=["id", "cluster", "prompt", "answer", "n_options"])
    table = table.assign(draw=[fingerprint(seed, name) for name in table["id"]]).sort_values("draw")
    table = table.assign(visit=table.groupby("cluster").cumcount()).sort_values(["visit", "draw"])
    table["hand"] = table.groupby(["prompt", "answer"]).cumcount()
    table = table[table.groupby(["prompt", "hand"])["id"].transform("size") == table["n_options"]]
    # Each wording's hands are spread evenly from start to end.
    table["when"] = (table["hand"] + 0.5) / (table.groupby("prompt")["hand"].transform("max") + 1)
    table = table.sort_values(["when", "prompt", "draw"])
    hands = table.assign(count=range(1, len(table) + 1)).groupby(["prompt", "hand"])
    return [rows[number] for number in table.index[hands["count"].transform("max") <= (limit or len(table))]]


# How hard each example is, for a curriculum.


def with_difficulty(
    examples: pd.DataFrame, curriculum: Curriculum | None, student: TransformersModel, folder: Path | str
) -> pd.DataFrame:
    """`examples` with the `difficulty`, from 0 to 1, that a `curriculum` needs. With none they are as they were.

    By rung it is the rank of their `level`. By `symmetry` it is highest where that is 1, as at a square crossing.
    By pass rate it is how often the `student` misses their `answer`; its replies are logged in the run's `folder`.
    """
    if curriculum is None:
        return examples
    if curriculum.by == "pass_rate":
        return examples.assign(difficulty=1 - _pass_rates(examples, curriculum.samples, student, Path(folder)))
    column = "level" if curriculum.by == "rung" else "symmetry"
    if column not in examples or examples[column].nunique() < 2:
        raise InputError(f"curriculum: these examples do not differ in {curriculum.by}, so it cannot order them")
    # Symmetry is not a number where two arrows coincide, and nothing is harder.
    ranks = examples[column].rank(ascending=column == "level", na_option="bottom")
    return examples.assign(difficulty=(ranks - ranks.min()) / (ranks.max() - ranks.min()))


def _pass_rates(examples: pd.DataFrame, samples: int, student: TransformersModel, folder: Path) -> pd.Series:
    """A model that is scored by letter tells its chance of the right one in a single pass."""
    drawing = {} if student.scoring == "letters" else {"repeats": samples, "temperature": student.temperature or 1}
    requests = examples[["id", *_REQUEST]]
    replies = solve(student.model_copy(update={"limit": None, **drawing}), requests, folder / LOGS)
    if len(failed := replies[replies["status"] == "error"]):
        raise InputError(f"no pass rate was measured for example {failed['id'].iloc[0]}: {failed['error'].iloc[0]}")
    replies = replies.merge(examples[["id", "options", "answer"]], on="id")
    passed = [
        float(row.status == "complete" and parse_answer(row.raw, len(row.options)) == row.answer)
        if drawing
        else row.option_probabilities[row.answer]
        for row in replies.itertuples()
    ]
    return examples["id"].map(pd.Series(passed).groupby(replies["id"]).mean())
