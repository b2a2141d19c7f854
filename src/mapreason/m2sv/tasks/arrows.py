"""The main task: along which arrow does the street view face? Asking models and people, and scoring their letters."""

import json
import random
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from ... import evaluation, study
from ..._io import formats
from ..._io.errors import InputError
from ..._io.files import atomic_write, file_digest, fingerprint, read_text
from ..._io.journal import with_saved_runs
from ...evaluation import (
    ANSWER_PREFIX,
    Item,
    Model,
    Task,
    Turn,
    evaluate_task,
    first_samples,
    image_digests,
    item_version,
    keyed,
    parse_answer,
    read_answer_file,
    score_replies,
    typed,
)
from ..blueprint import public_ids
from ..dataset import QUESTION_ANYWHERE, read_dataset
from ..dataset_card import as_asked, dataset_name, in_asking_order
from .probe_kinds import option_map

# The words put to a model with each pair of images.

DEFAULT_PROMPT = (
    "The first image is an overhead map of a road junction, with north at the top. Lettered arrows run from its "
    "centre along the roads. The second image is a street view.\n\n"
    "The camera stands at the centre of the map and looks along one of the arrows. The lettered circles only name "
    "the arrows; they are not camera positions.\n\n"
    "Compare lasting things, such as buildings, trees, open ground and the shape of the road, and note what lies to "
    "the left and right along each arrow. Ignore things that come and go, such as vehicles, people, shadows and "
    "weather.\n\n"
    "Along which arrow does the camera look: {options}? Reason step by step, then end with "
    '"Final answer: \\boxed{X}", where X is the arrow\'s letter.'
)
# Our prompt as it is put for items that need not be at a junction, and whose arrows need not follow roads.
PROMPT_ANYWHERE = DEFAULT_PROMPT.replace("map of a road junction", "view").replace("centre along the roads", "centre")
MAX_PROMPT_CHARACTERS = 100_000
# Braces after a LaTeX command, as in \boxed{letter}, are the prompt's own.
_PLACEHOLDER = re.compile(r"(\\[a-z]+)?\{([a-z_]+)\}")


@dataclass(frozen=True)
class Prompt:
    """A prompt's text, in which {options} and {question} stand for an item's own, and the name shown beside scores."""

    name: str = "default"
    text: str = DEFAULT_PROMPT

    @classmethod
    def read(cls, path: Path | str | None = None) -> "Prompt":
        """The prompt in a text file, or ours when there is none."""
        if not path:
            return cls()
        text = read_text(Path(path)).strip()
        if not 0 < len(text) <= MAX_PROMPT_CHARACTERS:
            raise InputError(f"{path}: a prompt must have 1 to {MAX_PROMPT_CHARACTERS:,} characters")
        for command, name in _PLACEHOLDER.findall(text):
            if not command and name not in ("options", "question"):
                raise InputError(
                    f"{path}: {{{name}}} stands for nothing; a prompt may use {{options}} and {{question}}"
                )
        return cls(f"{Path(path).stem} {fingerprint(text)[:4]}", text)

    def requests(self, items: pd.DataFrame) -> pd.DataFrame:
        """The request about each item, as it is sent to a model or trained on."""
        return pd.DataFrame(
            {
                "id": list(items["id"]),
                "prompt": [self.fill(*each) for each in zip(items["question"], items["options"], strict=True)],
                "images": list(zip(items["image_map"], items["image_sv"], strict=True)),
                "options": list(items["options"]),
                "answer_prefix": ANSWER_PREFIX,
            }
        )

    def fill(self, question: str, options: list[str]) -> str:
        values = {"question": question, "options": f"{', '.join(options[:-1])} or {options[-1]}"}
        text = PROMPT_ANYWHERE if self.text == DEFAULT_PROMPT and question.startswith(QUESTION_ANYWHERE) else self.text
        return _PLACEHOLDER.sub(lambda found: found[0] if found[1] else values.get(found[2], found[0]), text)


# The junctions that a model was trained on, which no test of it may hold, in this profile or in another.

TRACES, NOTE = "traces.parquet", "junctions.json"


def note_junctions(folder: Path, model: Model, base: Model | None) -> None:
    """Keep the junctions beside a `model` trained from `base` in the run's `folder`, whose traces may change."""
    for home in _training_runs(model):
        if home.parents[1] == folder.resolve() and not (home / NOTE).exists() and (seen := _junctions(home)):
            atomic_write(home / NOTE, json.dumps(sorted({*seen, *_seen_by(base)})))


def unseen(model: Model, items: pd.DataFrame) -> pd.DataFrame:
    """`items` less those at a junction that `model` was trained on. A train or validation split stays whole."""
    seen = _seen_by(model)
    if not seen:
        return items
    shared = items["cluster"].astype("str").isin(seen)
    if "split" in items:
        shared &= ~items["split"].isin(["train", "validation"])
    name = model.describe()["run"]
    if shared.any() and shared.all():
        raise InputError(f"{name} was trained on every junction of these items, so they cannot test it")
    if shared.any():
        told = f"{shared.sum():,} of {len(items):,} items are left out, since it was trained on their junctions"
        warnings.warn(f"{name}: {told}", stacklevel=2)
    return items[~shared]


def _seen_by(model: Model | None) -> set[str]:
    return {junction for home in _training_runs(model) for junction in _junctions(home)}


def _training_runs(model: Model | None) -> list[Path]:
    """The folders in any profile's training/ that hold the model's weights or its adapter."""
    paths = [Path(path).resolve() for key in ("model", "adapter") if (path := getattr(model, key, None))]
    return [each for path in paths for each in (path, path.parent) if each.parent.name == "training" and each.is_dir()]


def _junctions(home: Path) -> list[str]:
    """Weights without a note, such as merged ones, go by their profile's traces."""
    if (home / NOTE).exists():
        return json.loads((home / NOTE).read_bytes())
    if not (traces := home.parents[1] / TRACES).exists():
        return []
    saved = formats.TRACES.read_table(traces, "run notebook 05 of that profile again, which asks nothing twice")
    return sorted(set(saved["cluster"].astype("str")))


# The task.

QUESTION = "Along which arrow does the camera look?"
INSTRUCTIONS = [
    "Each question shows a map of a road junction, with north at the top, and a street view from that junction.",
    "The camera stands where the arrows start, at the centre of the map, and looks along one. Choose that arrow.",
    "The lettered circles only name the arrows. The camera is never on a circle.",
    "Rely on lasting things, such as buildings, trees and the shape of the road. Cars, people and shadows come and go.",
    "Your time on each question is recorded, but being right matters more than being quick.",
]
SHOWN_ANYWHERE = "Each question shows a place from above, with north at the top, and a view from a camera there."
# Those that the score table repeats.
ITEM_COLUMNS = [
    *("dataset", "source", "provenance", "id", "cluster", "place"),
    *("azimuths", "labels", "n_options", "chance", "answer"),
]
MAX_OPTIONS = 7  # For an item of the authors' whose blueprint is not at hand.


# Stored runs of GRPO are named for this function's text.
def reward(reply: str, item: Mapping[str, Any]) -> float:
    """1 if the parser that scores evaluation reads the item's `answer` in `reply`, and otherwise 0."""
    return float(parse_answer(reply, len(item["options"])) == item["answer"])


class DirectedModel(Model):
    """A model that reads no prompt, and is given each arrow's direction in degrees clockwise from the map's top."""

    def request(self, item: Item) -> dict[str, Any]:
        """The `images` that it is shown of an item, and what it is `given`."""
        return {"images": item["images"], "given": {"directions": item["arrows"]}}

    def requests(self, items: pd.DataFrame) -> pd.DataFrame:
        rows: list[Any] = items.to_dict("records")
        return pd.DataFrame(list(map(self.request, rows)), columns=["images", "given"]).assign(prompt="")


class ArrowTask(Task):
    """m2sv on `items`, which are rows of `built_items` or `read_dataset`. Without images they can only be scored.

    `prompt` is a text file, for the models that have none of their own. `examples` are the items that `few_shot` may
    show, by default the train split beside `items`. Each item gains `images`, and `arrows`: each letter's degrees
    clockwise from the top of the map. Its `question` is what people are asked, and `wording` the data set's own.
    """

    summary = (
        "We evaluate on the m2sv task [@shin2026m2sv]: given a north-up map of a road junction with a lettered arrow "
        "along each road, and a street view from that junction, name the arrow along which the camera looks. Items "
        "that share a junction form one cluster, and chance is the mean of 1/K over items with K arrows."
    )
    captions: Sequence[str] = ("Map, north at the top", "Street view")
    image_columns: Sequence[str] = ("image_map", "image_sv")
    study_file = "annotations.sqlite"

    def __init__(
        self, items: pd.DataFrame, prompt: Path | str | None = None, examples: pd.DataFrame | None = None
    ) -> None:
        self._prompt_file, self._examples = prompt, examples
        self._in_asking_order = "dataset" in items  # Rows of `built_items` are named and in order.
        self._pools: dict[Path | None, list[list[dict[str, Any]]]] = {}
        super().__init__("m2sv", items, instructions=INSTRUCTIONS, source="photographs")
        if any(str(each).startswith(QUESTION_ANYWHERE) for each in self.items["wording"].head(1)):
            self.instructions = [SHOWN_ANYWHERE, *INSTRUCTIONS[1:]]
        self._first_map = next(iter(self.items.get("image_map", ())), None)

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        _require(items, ["id", "answer"])
        items = items.astype({"id": "str"})
        has_images = "image_map" in items and "image_sv" in items
        if has_images and "dataset" not in items:
            items = as_asked(items, spread=False)
        if len(twice := items["id"][items.filter(["dataset", "id"]).duplicated()]):
            raise InputError(f"the id {twice.iloc[0]} is used by more than one item")

        defaults = {"provenance": "", "place": "", "cluster": items["id"], "azimuths": None}
        defaults["wording"] = items.get("question", QUESTION)
        items = items.assign(**{name: value for name, value in defaults.items() if name not in items})
        if "labels" not in items:
            items["labels"] = items.get("options", items["azimuths"].map(_in_order))
        if "options" not in items:
            items["options"] = [sorted(each) if is_list_like(each) else [] for each in items["labels"]]
        if has_images:
            items["images"] = [list(pair) for pair in zip(items["image_map"], items["image_sv"], strict=True)]
        elif "images" not in items:
            items["images"] = [[] for _ in items.index]
        counts = pd.Series([len(each) or None for each in items["options"]], items.index, float)
        counts = items.get("n_options", counts).astype(float).fillna(counts)
        return items.assign(
            question=QUESTION,
            public_id=public_ids(items),
            arrows=list(map(_arrows, items["labels"], items["azimuths"])),
            n_options=counts,
            chance=items.get("chance", 1 / counts).astype(float).fillna(1 / counts),
        )

    def items_for(self, model: Model) -> pd.DataFrame:
        """A `limit` takes items that are spread over junctions and answers, and none that `model` was trained on."""
        items = self.items
        if len(items):
            _require(items, ["image_map", "image_sv"])
            if not items["options"].map(len).all():
                raise InputError("the items lack the column(s) options; give rows of `m2sv.read_dataset`")
        return unseen(model, self.in_sample_order() if model.limit else items).iloc[: model.limit]

    def in_sample_order(self, seed: int = 0) -> pd.DataFrame:
        if self._in_asking_order or "image_map" not in self.items:
            return self.items
        return as_asked(self.items, spread=True)

    def wording(self, model: Model) -> tuple[str, str]:
        prompt = Prompt.read(model.prompt or self._prompt_file)
        return prompt.name, prompt.text

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        if isinstance(model, DirectedModel):
            return model.requests(items).assign(options=list(items["options"]))
        requests = pd.DataFrame({"images": list(items["images"]), "options": list(items["options"])})
        return requests.assign(prompt=self._prompts(items, model), answer_prefix=ANSWER_PREFIX)

    def _prompts(self, items: pd.DataFrame, model: Model) -> list[str]:
        return list(map(Prompt(*self.wording(model)).fill, items["wording"], items["options"]))

    def describe(self, model: Model) -> dict[str, Any]:
        about = model.describe()
        reads_no_prompt = about["scoring"] == "baseline" or isinstance(model, DirectedModel)
        prompt = "none" if reads_no_prompt else self.wording(model)[0]
        if model.solver:
            prompt += f" + {model.solver.label()}"
        return about | {"prompt": prompt}

    def versions(self, items: pd.DataFrame) -> list[str]:
        """The authors' items never change, and have none."""
        shown: list[Any] = [
            [] if row.provenance else row.images for row in items[["provenance", "images"]].itertuples()
        ]
        digests = image_digests(path for paths in shown for path in paths)
        return [
            item_version(name, *(digests[path] for path in paths)) if paths else ""
            for name, paths in zip(items["id"], shown, strict=True)
        ]

    def keys_under(self, prompt_text: str, items: pd.DataFrame) -> set[str]:
        worded = Prompt(text=prompt_text).requests(items.assign(question=items["wording"]))
        directed = self.requests(items, DirectedModel(), Path()).assign(id=list(items["id"]))
        return {*keyed(worded), *keyed(directed)}

    def items_for_people(self) -> pd.DataFrame:
        """Each junction once, since having seen one of its arms would rule that arm out the next time."""
        return self.items.drop_duplicates("cluster")

    def read(self, item: Item, text: str) -> str | None:
        return parse_answer(text, MAX_OPTIONS if pd.isna(item["n_options"]) else int(item["n_options"]))

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """A letter that was recorded as `pred`, as the authors' were, counts in place of the one in `raw`."""
        said = replies.get("pred", replies["raw"]).fillna("")
        graded = super().grade(replies[["status", "n_options", "answer"]].assign(raw=said), folder)
        return replies.assign(pred=graded["pred"], correct=graded["correct"])

    def training_columns(self, items: pd.DataFrame) -> dict[str, list[Any]]:
        return {}

    def reward(self) -> Callable[[str, Item], float]:
        return reward

    def left_out_of_scores(self) -> list[str]:
        own = self.items.columns.difference(ITEM_COLUMNS)
        return [*own, *(f"item_{name}" for name in own), "option_probabilities", "tool_calls"]

    def heading_up(self, item: Item, draw: Callable[..., Path]) -> Sequence[Path]:
        if not isinstance(item.get("image_base"), Path | str):
            raise InputError("heading_up needs the map without arrows, and this data set has its arrows burnt in")
        return [draw(option_map, item["image_base"], -item["arrows"][x] % 360, 0, x) for x in item["options"]]

    def examples(
        self, item: Item, count: int, seed: int, worked: Path | None, ask: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> Sequence[Turn]:
        """One item from each of `count` training junctions, none of which shares its map with `item`."""
        if worked not in self._pools:
            self._pools[worked] = self._examples_by_junction(worked, ask)
        junctions, chance = self._pools[worked], random.Random(f"examples {seed} {item['id']}")
        drawn = chance.sample(junctions, min(len(junctions), count + 2))
        others = [rows for rows in drawn if not any(_shares_ground(row, item) for row in rows)][:count]
        if len(others) < count:
            found = f"the training split has {len(others)} at other junctions"
            if worked:
                found += f" with a right reply in {worked}"
            raise InputError(f"few_shot: {count} examples are wanted, and {found}")
        return [turn for rows in others for turn in chance.choice(rows)["turns"]]

    def _examples_by_junction(
        self, worked: Path | None, ask: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> list[list[dict[str, Any]]]:
        pool = self.prepare(self._train_split() if self._examples is None else self._examples)
        rows = pool.to_dict("records")
        replies = list(pool["id"].map(read_worked(worked)).fillna("") if worked else map(self.right_reply, rows))
        junctions: dict[str, list[dict[str, Any]]] = {}
        for row, request, reply in zip(rows, ask(pool).itertuples(), replies, strict=True):
            if self.read(row, reply) == row["answer"]:
                turns = [Turn("user", request.prompt, tuple(request.images)), Turn("assistant", reply)]
                junctions.setdefault(row["cluster"], []).append(row | {"turns": turns})
        return list(junctions.values())

    def _train_split(self) -> pd.DataFrame:
        folder = Path(self._first_map or "").absolute().parents[1]
        if not (folder / "train").is_dir():
            raise InputError("few_shot needs a training split beside these items' images; or pass `examples`")
        return read_dataset(folder).query("split == 'train'")


def evaluate(
    model: Model | Callable,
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
    return combine([evaluate_task(model, ArrowTask(items, prompt, examples), folder, shard)])


def score(replies: pd.DataFrame, items: pd.DataFrame, **about: str) -> pd.DataFrame:
    """The scores of `replies` that were given elsewhere. `about` has the run, model, prompt, scoring and image_size."""
    kept = replies.filter(["id", *_RECORDED])
    return combine([score_replies(kept, ArrowTask(items), Path(), **about)])


def _require(items: pd.DataFrame, columns: Sequence[str]) -> None:
    if absent := [name for name in columns if name not in items]:
        raise InputError(f"the items lack the column(s) {', '.join(absent)}; give rows of `m2sv.read_dataset`")


def _in_order(azimuths: Any) -> list[str] | None:
    return list(ascii_uppercase[: len(azimuths)]) if is_list_like(azimuths) else None


def _arrows(labels: Any, azimuths: Any) -> dict[str, float]:
    return dict(zip(labels, map(float, azimuths), strict=True)) if is_list_like(azimuths) else {}


def read_worked(path: Path) -> pd.Series:
    """Written-out replies by id, from notebook 05's traces or any file of predictions."""
    if path.suffix.lower() == ".parquet":
        table = formats.TRACES.read_table(path, "run notebook 05 again").rename(columns={"completion": "raw"})
        if not {"id", "raw"} <= set(table):
            raise InputError(f"{path}: each row needs an `id` and a reply, as `raw` or `completion`")
    else:
        table = read_answer_file(path)
    return table.drop_duplicates("id").set_index("id")["raw"]


def _shares_ground(example: Item, item: Item) -> bool:
    maps = (
        {Path(each[x]).name for x in ("image_map", "image_base") if pd.notna(each.get(x))} for each in (example, item)
    )
    return example["cluster"] == item["cluster"] or bool(set.intersection(*maps))


# Scores, as one notebook hands them to the next.

_RECORDED = [
    *("status", "raw", "reasoning", "error", "pred", "position"),
    *("seconds", "input_tokens", "output_tokens", "dollars", "reused"),
]
_OWN_TYPES = {"provenance": "str", "place": "str", "position": "float", "n_options": "float", "extracted": "boolean"}
PERSON = {"model": "person", "prompt": "none", "scoring": "person", "image_size": "as stored"}
# The order of the files is the order of the runs, and so of their colours.
FIRST_STAGE = "zero_shot"
SAVED_BY = {"people": "03", FIRST_STAGE: "04", "adapted": "06", "matcher": "08"}


def combine(runs: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Several runs' scores as one table, which has m2sv's own columns too, even when it is empty."""
    table = evaluation.combine(runs)
    columns = dict.fromkeys([*ITEM_COLUMNS, *table.columns, "position"])
    return typed(table, columns, _OWN_TYPES).fillna({"place": "", "extracted": False})


def save_scores(scores: pd.DataFrame, folder: Path | str, stage: str) -> None:
    """Keep one notebook's scores in the run's `folder`, in place of those that it saved before."""
    path = Path(folder, "scores", f"{stage}.parquet")
    formats.SCORES.write_table(with_saved_runs(scores, path), path, benchmark=benchmark_version(Path(folder)))


def read_scores(folder: Path | str, stages: Collection[str] | None = None, repeats: bool = True) -> pd.DataFrame:
    """The saved scores in a run's `folder`, a row for each run and item, less any from an earlier benchmark.

    With `stages`, only those saved under these names.
    A run with `samples` has a row for each `sample` of an item or, without `repeats`, for the first alone.
    """
    scores = read_stages(Path(folder), stages).drop(columns="notebook")
    return scores if repeats else first_samples(scores)


def read_stages(folder: Path, stages: Collection[str] | None = None) -> pd.DataFrame:
    """`read_scores`, with the number of the `notebook` that each row depends on."""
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


# The items of a benchmark built here that models and people are asked.


def describe_items(items: pd.DataFrame) -> pd.DataFrame:
    """Add each item's number of options and its chance of being guessed."""
    counts = items["azimuths"].map(len, na_action="ignore").astype(float)
    return items.assign(n_options=counts, chance=1 / counts)


def built_items(folder: Path | str, seed: int, split: str = "test") -> pd.DataFrame:
    """One split of the data set in a run's `folder`, in the order in which its items are asked.

    The order is a seeded shuffle that visits every junction before it returns to any. The first n items are thus as
    independent as n items can be, their answers are nearly balanced, and a lower `limit` is always part of a higher.
    """
    folder = Path(folder)
    dataset = read_dataset(folder / "dataset")
    blueprint = folder / "blueprint.jsonl"
    if blueprint.exists() and dataset.attrs["blueprint"] != file_digest(blueprint):
        raise InputError(f"{folder / 'dataset'} was built from an earlier blueprint; run notebook 02 again")
    items = dataset[dataset["split"] == split]
    if items.empty:
        raise InputError(f"the benchmark has no {split} items; raise sampling.{split}_share, or use a larger extract")
    name = dataset_name(folder / "dataset", split, dataset)
    return describe_items(in_asking_order(items, seed, folder / "dataset").assign(dataset=name, provenance=""))


def built_pool(folder: Path, seed: int) -> pd.DataFrame:
    """The train and validation items together, mixed so that the first n hold some of each. There may be none."""
    splits = set(read_dataset(folder / "dataset")["split"])
    parts = [built_items(folder, seed, split) for split in ("train", "validation") if split in splits]
    if "train" not in splits:
        return pd.DataFrame()
    mixed = pd.concat([part.set_axis(part.index / len(part)) for part in parts]).sort_index(kind="stable")
    return mixed.reset_index(drop=True)


# The people of the study page.


def study_progress(folder: Path | str, items: pd.DataFrame, settings: study.Study) -> pd.DataFrame:
    """By each volunteer's run, how many of `items` they have `answered` of their `total`."""
    return study.participants(ArrowTask(items), folder, settings)[["answered", "total"]]


def run_of_person(folder: Path | str, name: str) -> str:
    """The run of the volunteer with this name or pseudonym. Any other name, such as the authors' "Expert", stays."""
    return study.run_of_person(ArrowTask(pd.DataFrame(columns=ITEM_COLUMNS)), folder, name)
