"""The files that the m2sv authors released: getting them, and reading them as our tables."""

import hashlib
import io
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd
from PIL import Image

from .._io.errors import InputError, progress
from .._io.files import atomic_write, find, read_text
from .._io.http import BusyError, HttpClient, Response, SilentError, ThrottledError, UnavailableError
from .._io.journal import NOT_DOWNLOADED, mark_incomplete
from ..evaluation import on_known_items, read_answer_file
from .blueprint import read_blueprint
from .settings import Hub
from .tasks.arrows import ITEM_COLUMNS, PERSON, combine, describe_items, score

# The files that the m2sv authors released: which there are, and getting them from a folder or an address.

TABLE_1, FULL, TRAINING, PILOT = "m2sv-1k", "m2sv-10k", "train-1k", "honolulu-100"
FULL_TRAINING = "train-10k"
PROVENANCE = {
    TABLE_1: "The paper's own data",
    FULL: "The paper's own data",
    TRAINING: "A substitute: the authors' training items",
    PILOT: "A substitute: the authors' pilot set",
}
# Only a download comes from the authors' own commits. A folder may hold an excerpt, or files that were typed again.
_IN_A_FOLDER = PROVENANCE | dict.fromkeys([TABLE_1, FULL], "An unchecked copy of the paper's data")
_OCTOBER = "795a1af701b66623914ded3ef4d9eff8137bb829"
_JANUARY = "7c1a996055216480370c17a9c15693205b23ddae"
_TABLE_1_RUNS = "d2a915de86ba957dc349194de61c9a46b65e35d5"
_LATER_RUNS = "f271f7ea89291fb1b4d2df8938008758817c08a9"
_TRACES = "db8c60fc340313d9ac073671987cd7d59621df3e"
_PILOT_MODELS = {
    "gemini-2-5-pro": "Gemini-2.5-Pro",
    "gemini-2-5-flash": "Gemini-2.5-Flash",
    "gpt-4o": "GPT-4o",
    "claude-opus-4-1": "Claude Opus 4.1",
}


@dataclass(frozen=True)
class ReleaseFile:
    """One file, at its path in the authors' repository. One with no known `commit` is read only from a folder."""

    path: str
    commit: str | None
    kind: str
    dataset: str
    model: str = ""
    run: str = ""
    prompt: str = "authors'"


# Run names are those of the paper's Table 1.
FILES = [
    ReleaseFile("blueprints/11k/validation.jsonl", "80aa863e6092025fa7e25a8c29f48e5660d00ac2", "blueprint", TABLE_1),
    ReleaseFile("blueprints/20k/validation.jsonl", "d2809518b771db599122b001d9b1aa9e28fc59ba", "blueprint", FULL),
    ReleaseFile("blueprints/20k/train.jsonl", "d2809518b771db599122b001d9b1aa9e28fc59ba", "blueprint", FULL_TRAINING),
    ReleaseFile("blueprints/train-1k.jsonl", _OCTOBER, "blueprint", TRAINING),
    ReleaseFile("blueprints/validation.jsonl", _OCTOBER, "blueprint", PILOT),
    ReleaseFile("analysis/human_baseline_data.json", "41747c8b1e233727d3a293e9857287ebfdc92a90", "study", TABLE_1),
    ReleaseFile("past_results/2026-01-23/manual.json", _JANUARY, "expert", TABLE_1),
    *(
        ReleaseFile(f"past_results/{name}", commit, "results", dataset, model)
        for name, commit, dataset, model in [
            ("2026-01-23/gemini-3-pro.json", _JANUARY, TABLE_1, "Gemini-3-Pro"),
            ("2025-10-23/gpt-5.json", _TABLE_1_RUNS, TABLE_1, "GPT-5"),
            ("2025-10-23/gemini-2-5-pro.json", _LATER_RUNS, TABLE_1, "Gemini-2.5-Pro"),
            ("2025-10-23/qwen3-vl-235b-a22b-thinking.json", _TABLE_1_RUNS, TABLE_1, "Qwen3-VL-235B-A22B-Thinking"),
            ("2025-10-23/qwen3-vl-8b-instruct.json", _TABLE_1_RUNS, TABLE_1, "Qwen3-VL-8B-Instruct"),
            ("2025-10-23/qwen3-vl-plus.json", _LATER_RUNS, TABLE_1, "Qwen3-VL-Plus"),
            ("2026-01-23/qwen3-vl-8b-instruct-sft.csv", None, FULL, "Qwen3-VL-8B SFT"),
            ("2026-01-23/qwen3-vl-8b-instruct-sft-rl.csv", None, FULL, "Qwen3-VL-8B SFT+RL"),
        ]
    ),
    ReleaseFile("sft/11k/gemini-2-5-pro-correct.jsonl", _TRACES, "traces", FULL_TRAINING, "Gemini-2.5-Pro"),
    ReleaseFile("sft/gemini-2-5-pro.json", _OCTOBER, "results", TRAINING, "Gemini-2.5-Pro", "Gemini-2.5-Pro (train)"),
    *(
        ReleaseFile(
            f"past_results/2025-10-{day}-v1/{name}.json",
            _OCTOBER,
            "results",
            PILOT,
            model,
            f"{model} ({day} Oct)",
            f"authors' {day} Oct",
        )
        for day in (14, 15)
        for name, model in _PILOT_MODELS.items()
        if (day, name) != (14, "claude-opus-4-1")  # That run ends after five items.
    ),
    ReleaseFile("past_results/2025-10-14-v1/manual.json", _OCTOBER, "results", PILOT, "person", "One person", "none"),
]


class _Server(HttpClient):
    """Every file is asked for in turn, and a run goes on without one, so none is waited for long."""

    attempts, longest_pause_s, not_retried = 3, 10, (SilentError,)
    timeout_s, max_bytes = (30, 30), math.inf

    def accept(self, url: str, reply: Response) -> bytes:
        """A login page or half a file must not be kept."""
        content = super().accept(url, reply)
        for document in content.strip().split(b"\n") if url.endswith(".jsonl") else [content]:
            json.loads(document)
        return content


def locate(release: str, cache: Path) -> dict[ReleaseFile, Path | str]:
    """Each file's path on this machine, or the reason why there is none. Downloads happen once."""
    if not release:
        return dict.fromkeys(FILES, "no release is set")
    if not _is_address(release):
        return {file: path if (path := Path(release) / file.path).is_file() else "not in the folder" for file in FILES}

    found: dict[ReleaseFile, Path | str] = {}
    server, hopeless = _Server(), ""
    for file in progress(FILES, description="The authors' files", unit="file"):
        if file.commit is None:
            found[file] = "no commit is known to download it from"
            continue
        path = cache / "m2sv" / file.commit / file.path
        try:
            if not (path.is_file() or hopeless):
                atomic_write(path, server.download(f"{release}/{file.commit}/{file.path}"))
            found[file] = path if path.is_file() else hopeless
        except (BusyError, UnavailableError, ValueError) as error:
            found[file] = _reason(error)
            # Waiting for the same dead or throttling server once for each file would take minutes.
            if isinstance(error, SilentError | ThrottledError):
                hopeless = _reason(error)
    failed = [why for file, why in found.items() if file.commit and isinstance(why, str)]
    # A file that a working server does not have will not come by asking again.
    if any("404" not in why for why in failed) or not any(isinstance(each, Path) for each in found.values()):
        mark_incomplete(f"{len(failed)} {NOT_DOWNLOADED}")
    return found


def _is_address(release: str) -> bool:
    return release.lower().startswith(("http://", "https://"))


def _reason(error: Exception) -> str:
    if isinstance(error, SilentError):
        return "the server could not be reached"
    is_status = str(error).startswith("HTTP ")
    return f"the server answered {error}" if is_status else "the download was cut short, or is not JSON"


# The authors' images, from their data set on the Hugging Face hub or a copy of it.

SPLIT = "validation"
IMAGES = ("image_map", "image_sv")
COLUMNS = ("id", *IMAGES, "question", "options", "answer")
# A few stray rows are left out. More mean that this is another data set, whose scores would not be comparable.
MAX_UNUSABLE_SHARE = 0.05
_LISTING = "items.json"


def hub_items(name: str, wanted: pd.DataFrame, folder: Path, split: str = SPLIT) -> tuple[pd.DataFrame, list[str]]:
    """The `wanted` items with the data set's question, options and images, and what was wrong with any left out."""
    dataset = _split(name, split)
    text = dataset.select_columns(["id", "question", "options", "answer"]).to_pandas().astype({"id": str})
    text = text.reset_index(names="row").drop_duplicates("id").set_index("id")
    answers = wanted["id"].map(text["answer"])
    faults = {
        "are not in it": answers.isna(),
        "have another right answer in it": answers.notna() & (answers != wanted["answer"]),
    }
    problems = [
        f"{name}: {rows.sum():,} of the {len(wanted):,} items {fault} (the first is {wanted['id'][rows].iloc[0]})"
        for fault, rows in faults.items()
        if rows.any()
    ]
    items = wanted[answers == wanted["answer"]].join(text.drop(columns="answer"), on="id")
    if split != SPLIT and items.empty:
        raise InputError(f"{'; '.join(problems)}. There is nothing to train on.")
    if split == SPLIT and len(items) < len(wanted) * (1 - MAX_UNUSABLE_SHARE):
        raise InputError(f"{'; '.join(problems)}. A model scored on it would not stand beside the authors'.")

    rows = progress(dataset.select(items.pop("row").tolist()), description="Images", total=len(items))
    stored = [{column: _store(row, column, folder) for column in IMAGES} for row in rows]
    items = items.reset_index(drop=True).join(pd.DataFrame(stored))
    if split == SPLIT:
        names = {row.id: [row.image_map.name, row.image_sv.name] for row in items.itertuples()}
        atomic_write(folder / _LISTING, json.dumps(copied_images(folder) | {items["dataset"].iloc[0]: names}))
    return items.assign(options=items["options"].map(list)), problems


def copied_images(folder: Path) -> dict[str, dict[str, list[str]]]:
    """The names of each evaluation item's map and view in `folder`, by data set and id, without asking the hub."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _LISTING).read_bytes()))
    return {}


def open_dataset(name: str, key: str = "hub.dataset") -> Any:
    """A data set on the hub or in a folder, or a dict of its splits. `key` is the profile key that named it."""
    import datasets

    datasets.disable_progress_bars()
    path = find(name)
    try:
        if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            splits = datasets.load_from_disk(path)
        else:
            splits = datasets.load_dataset(str(path) if path.is_dir() else name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"the data set '{name}' could not be opened ({type(error).__name__}). "
            f"Check the network, or set {key} to the folder of a copy whose path holds no *, ? or [."
        ) from None
    return splits


def _split(name: str, split: str) -> Any:
    import datasets

    splits = open_dataset(name)
    if isinstance(splits, dict):
        if split not in splits and len(splits) > 1:
            raise InputError(f"{name}: there is no '{split}' split, only {', '.join(splits)}")
        splits = splits.get(split) or next(iter(splits.values()))
    if absent := [column for column in COLUMNS if column not in splits.column_names]:
        raise InputError(f"{name}: the data set lacks the column(s) {', '.join(absent)}")
    for column in IMAGES:
        splits = splits.cast_column(column, datasets.Image(decode=False))
    return splits


def _store(row: dict[str, Any], column: str, folder: Path) -> Path:
    """Keep an image's bytes as they are, under a name that says nothing of the item."""
    try:
        data = row[column]["bytes"] or Path(row[column]["path"]).read_bytes()
        kind = str(Image.open(io.BytesIO(data)).format).lower()
    except (OSError, TypeError):
        raise InputError(f"item {row['id']}: its {column} is not a readable image") from None
    path = folder / f"{hashlib.sha256(data).hexdigest()[:16]}.{kind}"
    atomic_write(path, data)
    return path


# The authors' human-study bundle: its items, people's timed answers, and some models' letters.

MODEL_NAMES = {"Qwen3-VL-235B-Thinking": "Qwen3-VL-235B-A22B-Thinking"}


@dataclass(frozen=True)
class StudyBundle:
    """`items` has id, answer, azimuths and labels; `expert` and each of `models` id and pred; `people` also times."""

    items: pd.DataFrame
    expert: pd.DataFrame
    people: pd.DataFrame
    models: dict[str, pd.DataFrame]


def read_bundle(path: Path) -> StudyBundle:
    try:
        bundle = json.loads(read_text(path))
        items = [
            (item, each["answer"], each["azimuths"], list(ascii_uppercase[: each["n_options"]]))
            for item, each in bundle["problems"].items()
        ]
        # A time that was not recorded stays missing; the authors count it as zero.
        answers = [
            (person, str(each["pid"]), position, each["selected"], (each["elapsed_ms"] or float("nan")) / 1000)
            for person, sitting in bundle["annotators"].items()
            for position, each in enumerate(sitting["responses"], start=1)
        ]
        return StudyBundle(
            items=pd.DataFrame(items, columns=["id", "answer", "azimuths", "labels"]),
            expert=_letters(bundle["expert"]),
            people=pd.DataFrame(answers, columns=["person", "id", "position", "pred", "seconds"]),
            models={MODEL_NAMES.get(name, name): _letters(letters) for name, letters in bundle["models"].items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not the authors' human-study bundle ({type(error).__name__}: {error})") from None


def _letters(by_id: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"id": list(by_id), "pred": list(by_id.values()), "raw": list(by_id.values()), "status": "complete"}
    )


# The authors' released data as our tables, using whichever of their files are at hand.

EXPERT = "Expert"


class Release:
    """The m2sv authors' files, from a folder laid out like their repository or downloaded from `release` into `cache`.

    `problems` collects what was wrong with the rows that have been read so far.
    """

    def __init__(self, release: str | Path, cache: Path | str) -> None:
        self._is_set = bool(str(release))
        self._provenance = PROVENANCE if _is_address(str(release)) else _IN_A_FOLDER
        self._found = locate(str(release), Path(cache))
        self.problems: list[str] = []

    @property
    def files(self) -> pd.DataFrame:
        """Every file that we know of, and why it is `missing`, if it is."""
        rows = [
            (file.path, file.kind, file.dataset, (file.commit or "")[:7], "" if isinstance(found, Path) else found)
            for file, found in self._found.items()
        ]
        return pd.DataFrame(rows, columns=["file", "kind", "dataset", "commit", "missing"])

    @cached_property
    def blueprints(self) -> dict[str, pd.DataFrame]:
        """Each blueprint at hand, by the name of its data set."""
        return {file.dataset: read_blueprint(path) for file, path in self._at_hand("blueprint")}

    @cached_property
    def items(self) -> pd.DataFrame:
        """Every evaluation item that some file tells of. Without its blueprint, an item has less to it."""
        parts = [table.assign(dataset=dataset) for dataset, table in self.blueprints.items() if dataset in PROVENANCE]
        if self._bundle:
            parts.append(self._bundle.items.assign(dataset=TABLE_1))
        for file, replies in self._replies.items():
            if file.dataset not in self.blueprints and "gold" in replies:
                parts.append(pd.DataFrame({"dataset": file.dataset, "id": replies["id"], "answer": replies["gold"]}))
        if not parts:
            return pd.DataFrame(columns=ITEM_COLUMNS)
        items = pd.concat(parts, ignore_index=True).drop_duplicates(["dataset", "id"]).reindex(columns=ITEM_COLUMNS)
        # A junction's city is the same in every blueprint that lists it.
        places = {row.id: row.place for table in self.blueprints.values() for row in table.itertuples()}
        items = items.assign(
            place=items["id"].map(places), cluster=items["id"], provenance=items["dataset"].map(self._provenance)
        )
        in_order = items.sort_values("dataset", key=lambda names: names.map(list(PROVENANCE).index), kind="stable")
        return describe_items(in_order.assign(source="photographs")).reset_index(drop=True)

    def scores(self) -> pd.DataFrame:
        """The authors' model runs, item by item, with the letters that they recorded."""
        runs = []
        for file, replies in self._replies.items():
            if file.kind == "results":
                about = PERSON if file.model == "person" else {"model": file.model, "prompt": file.prompt}
                runs.append(self._score(replies, file.dataset, file.path, run=file.run or file.model, **about))
        if self._bundle:
            with_replies = {file.model for file in self._replies if file.dataset == TABLE_1}
            for model, letters in self._bundle.models.items():
                known = letters[letters["id"].isin(self.items["id"][self.items["dataset"] == TABLE_1])]
                if model not in with_replies and len(known):
                    runs.append(
                        self._score(known, TABLE_1, f"{model} in the bundle", run=model, model=model, prompt="authors'")
                    )
        order = list(PROVENANCE)
        return combine(sorted(runs, key=lambda run: order.index(run["dataset"].iloc[0])))

    def human_answers(self) -> pd.DataFrame:
        """Each person's answers on the study items as a run, with `seconds` and the `position` in their sitting."""
        sittings = {}
        expert = next((replies for file, replies in self._replies.items() if file.kind == "expert"), None)
        if expert is not None:
            sittings[EXPERT] = expert.assign(position=range(1, len(expert) + 1))
        if self._bundle:
            experts_letters = dict(zip(self._bundle.expert["id"], self._bundle.expert["pred"], strict=True))
            for person, rows in self._bundle.people.groupby("person", sort=False):
                # The full bundle lists the expert again among the participants, under a label that changes.
                is_expert = dict(zip(rows["id"], rows["pred"], strict=True)) == experts_letters
                sittings.setdefault(
                    EXPERT if is_expert else f"Participant {person}", rows.assign(raw=rows["pred"], status="complete")
                )
            if experts_letters:
                sittings.setdefault(EXPERT, self._bundle.expert)
        return combine(self._score(rows, TABLE_1, person, run=person, **PERSON) for person, rows in sittings.items())

    def with_images(self, hub: Hub, folder: Path | str) -> pd.DataFrame:
        """The items that a new model or person answers, with their images copied from the hub data set to `folder`."""
        dataset = TABLE_1 if hub.items == "table1" else FULL
        wanted = self.items[self.items["dataset"] == dataset]
        if not self._is_set:
            raise InputError(
                "this profile has no items: set `extracts`, `places` or `blueprint` to build a benchmark, "
                "or `release` to use the authors'"
            )
        if wanted.empty:
            blueprint = next(file.path for file in self._found if file.dataset == dataset)
            raise InputError(f"the release lacks {blueprint}, which says what the items of {dataset} are")
        items, problems = hub_items(hub.dataset, wanted, Path(folder) / "hub-images")
        self.problems += problems
        return items

    def images_for(self, answers: pd.DataFrame, hub: Hub, folder: Path | str) -> pd.DataFrame:
        """`with_images` if it has any of the data sets of `answers`, and otherwise no items and no download."""
        wanted = (answers["dataset"] == (TABLE_1 if hub.items == "table1" else FULL)).any()
        return self.with_images(hub, folder) if wanted else self.items.iloc[:0]

    def traces(self) -> tuple[str, pd.DataFrame]:
        """The authors' replies to training items, after the name of their blueprint: the larger set, if at hand."""
        found = {file.dataset: path for file, path in self._at_hand("traces", "results")}
        for dataset in (FULL_TRAINING, TRAINING):
            if dataset in found and dataset in self.blueprints:
                return dataset, read_answer_file(found[dataset])
        return TRAINING, pd.DataFrame()

    def _at_hand(self, *kinds: str) -> Iterator[tuple[ReleaseFile, Path]]:
        return ((file, path) for file, path in self._found.items() if file.kind in kinds and isinstance(path, Path))

    @cached_property
    def _bundle(self) -> StudyBundle | None:
        return next((read_bundle(path) for _, path in self._at_hand("study")), None)

    @cached_property
    def _replies(self) -> dict[ReleaseFile, pd.DataFrame]:
        return {file: read_answer_file(path) for file, path in self._at_hand("results", "expert")}

    def _score(self, replies: pd.DataFrame, dataset: str, name: str, **about: str) -> pd.DataFrame:
        items = self.items[self.items["dataset"] == dataset]
        usable, problems = on_known_items(replies, items, name)
        self.problems += [f"{name}: {problem}" for problem in problems]
        scores = score(usable, items, **{"scoring": "generate", "image_size": "unknown", **about})
        # Without a blueprint an item's options are unknown, but the file states the mean chance of all its items.
        if (unknown := scores["chance"].isna()).any() and (stated := replies.attrs.get("chance")):
            scores.loc[unknown, "chance"] = (stated * len(scores) - scores["chance"].sum()) / unknown.sum()
        return scores
