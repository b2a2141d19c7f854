"""The rungs as balanced questions with their images, and a model's scores on them."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import fingerprint, write_whole
from ..._core.jpeg import jpeg
from ..._core.progress import progress
from ..._core.settings import unknown_key
from ..._migrations import keeps_first_order
from ...evaluation._backends.python_model import as_model
from ...evaluation._exchange import Request
from ...evaluation._loop import NoReplyError
from ...evaluation._models import Model
from ...evaluation._rounds import solve
from ...evaluation._solvers.solver import Task
from .._blueprint import read_blueprint
from .._dataset.stored import is_whole
from .._explain.probe_variants import JPEG_QUALITY, DerivedImages
from .._explain.redrawing import Redrawing
from .._geometry import symmetry
from .._imagery.rendered import RenderedImagery
from .._scoring.predictions import graded
from .copies import Copy, copies_of
from .replies import letter_given
from .rungs import RUNGS, Question
from .settings import FOLDER, LADDER

# A form that models give unasked, so that a lesson is spent on the letter.
ENDING, ANSWER_PREFIX = "Answer with the letter.", "Answer: "
LOGS = Path(FOLDER, "predictions")
_OF_ITEM = ("source", "cluster", "place", "credit")
_SCORED = ["id", "rung", "source", "cluster", "place", "n_options", "chance", "answer"]
_COLUMNS = [*_SCORED, "credit", "level", "symmetry", "prompt", "images", "options", "answer_prefix", "completion"]

Control = Literal["own", "none", "shuffled"]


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
    ) -> pd.DataFrame:
        """At most `limit` questions for each rung about `items`, as requests to evaluate and as examples to train on.

        Among the questions with one wording, each letter is right equally often, so whoever does not look scores
        exactly chance. Those under a lower limit are the first of those under a higher. `augment` and `copies` are as
        `changes` and `copies` in `m2sv.augment`. `level` counts rungs from 1, and `completion` is the right reply.
        With `doubtful` there are also views in which a second road shows at the edge, as lessons have them.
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
        images, views = DerivedImages(self._folder / FOLDER / "images"), self._turned_views(chosen)
        for row in chosen:
            copy, question = row["copy"], row["question"]
            row["images"] = [copy.map_with(question.arrows, images)] if question.arrows else []
            row["images"] += [copy.view(images, views.get(row["id"]))] if question.view is not None else []
        images.make()
        return pd.DataFrame(chosen, columns=_COLUMNS)

    def score(self, model: Model | Callable, questions: pd.DataFrame, images: Control = "own") -> pd.DataFrame:
        """Ask `model` the first `model.limit` `questions` of each rung, through the loop that logs, resumes and caps.

        As controls, `images` may be "none", or "shuffled" by lot among the questions with one wording. A question with
        another's images is that other's request, so shuffling reuses the same replies and costs nothing more.
        """
        model = as_model(model)
        asked = questions if model.limit is None else questions.groupby("rung", sort=False).head(model.limit)
        requests = _requests(asked, images, self._seed)
        # A model that is shown nothing has nothing to zoom into, and is asked each wording once.
        asker = model.direct(keep_name=True) if images == "none" else model
        shown = {"images": "none" if images == "none" else "own"}
        distinct = requests.drop_duplicates("id").sort_index()
        try:
            replies = solve(asker, distinct, self._folder / LOGS, shown, _Letters())
        except NoReplyError as error:
            if images != "none":
                raise
            replies = distinct[["id"]].assign(raw="", status="error", error=f"with no image, {error}")
        lent = pd.DataFrame({"id": list(asked["id"]), "request": list(requests["id"])})
        replies = lent.merge(replies.rename(columns={"id": "request"}), on="request").drop(columns="request")
        about = {key: model.describe()[key] for key in ("run", "model", "scoring", "image_size")}
        worded = asked.set_index("id").loc[replies["id"]]
        letters = list(map(letter_given, worded["prompt"], replies["raw"], worded["n_options"]))
        return graded(replies.assign(pred=letters), asked[_SCORED]).assign(**about, images=images)

    @cached_property
    def _cameras(self) -> pd.DataFrame:
        return read_blueprint(self._folder / "blueprint.jsonl").set_index("id")[["sv_lat", "sv_lng"]]

    def _candidates(self, rung: str, copies: Sequence[Copy]) -> list[dict[str, Any]]:
        rows, scenes = dict[object, dict[str, Any]](), [self._scenes] * RUNGS[rung].needs_scene
        for copy in copies:
            for number, question in enumerate(RUNGS[rung].ask(copy, *scenes)):
                # Turning and lettering change nothing in a question that shows no map.
                same = (copy.id if question.arrows else (copy.item["id"], copy.mirrored), number)
                rows.setdefault(same, _row(f"{rung}/{copy.id}/{number}", rung, copy, question))
        return list(rows.values())

    def _turned_views(self, rows: Sequence[dict[str, Any]]) -> dict[str, Path]:
        """The file of each question whose camera does not face as its item's does."""
        turned, files = [row for row in rows if row["question"].view], {}
        for row in progress(sorted(turned, key=lambda row: row["place"]), description="Drawing views", unit="image"):
            assert self._scenes
            item = row["copy"].item
            pose = {**item, "answer_heading": item["answer_heading"] + row["question"].view}
            path = self._folder / FOLDER / "images" / f"{self._scenes.fingerprint(pose, 'street')}.jpg"
            if not is_whole(path):
                write_whole(path, jpeg(self._scenes.street_view(pose), JPEG_QUALITY))
            files[row["id"]] = path
        return files


class _Letters(Task):
    def read(self, request: Request, text: str) -> str | None:
        return letter_given(request.prompt, text, len(request.options))


def _row(name: str, rung: str, copy: Copy, question: Question) -> dict[str, Any]:
    count = question.n_options
    return {
        **{key: copy.item[key] for key in _OF_ITEM},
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


def _requests(questions: pd.DataFrame, images: Control, seed: int) -> pd.DataFrame:
    requests = questions[["id", "prompt", "images", "options", "answer_prefix"]].reset_index(drop=True)
    if images == "none":
        return requests.assign(id=requests["prompt"].map(fingerprint), images=[[]] * len(requests))
    if images == "shuffled":
        lenders: dict[int, int] = {}
        for key, numbers in requests.groupby([list(questions["rung"]), requests["prompt"]]).indices.items():
            lots = random.Random(f"shuffle {seed} {key}").sample(list(numbers), len(numbers))
            lenders |= dict(zip(numbers, lots, strict=True))
        return requests.iloc[[lenders[number] for number in requests.index]]
    if images != "own":
        raise InputError(f"`images` must be 'own', 'none' or 'shuffled', not {images!r}")
    return requests
