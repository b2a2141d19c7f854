"""Probes: making changed copies of items, and asking a model them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from ..._io.errors import InputError, progress
from ..._io.files import atomic_write, file_digest, fingerprint
from ..._io.pictures import jpeg
from ...evaluation import Model, as_model, evaluate
from ...osm import Cues
from ...stats import comparison
from ..blueprint import read_blueprint
from ..dataset_card import is_whole
from ..dataset_images import Job, Workers, image_names
from ..geometry import angle_between
from ..imagery.arrows import ARROWS_VERSION
from ..imagery.base import Item
from ..imagery.rendered import RenderedImagery
from ..matcher import EXTRA_BLUEPRINT, for_extra_views
from ..settings import Probing
from .arrows import Prompt, requests_for, score
from .arrows import evaluate as evaluate_arrows
from .probe_kinds import CUE_CHANGES, PROBES, TURNS, Original, idle_probes

# The items of a drawn benchmark, drawn again with a cue changed and all else held.

IMAGES = Path("probes", "images")
# Fewer are drawn sooner than other processes could start.
_FEWEST_FOR_WORKERS = 500


def redraw(items: pd.DataFrame, imagery: RenderedImagery, folder: Path | str, **cues: Any) -> pd.DataFrame:
    """`items` of the run in `folder`, with the images that they have under other `cues`, such as `trees="map"`.

    `imagery` is what drew them, and its other cues stay. They are rows of `built_items` or `matcher_items`.
    Each image is drawn once, and one that the change leaves alone is the item's own file.
    """
    redrawing = Redrawing(imagery, Path(folder))
    if reason := redrawing.obstacle(items):
        raise InputError(f"these items cannot be drawn again: {reason}")
    images = [redrawing.add(row, cues, bare_map=True) for row in items.to_dict("records")]
    redrawing.make()
    return items.assign(**pd.DataFrame(images, items.index))


class Redrawing:
    """Collects the images that are wanted, so that `make` loads each place once."""

    def __init__(self, imagery: RenderedImagery, folder: Path) -> None:
        self._imagery, self._folder = imagery.as_built(folder / "dataset"), folder.absolute()
        self._cues = self._imagery.settings.cues
        self._jobs: dict[Path, Job] = {}

    @cached_property
    def _poses(self) -> dict[str, Any]:
        paths = [self._folder / name for name in (EXTRA_BLUEPRINT, "blueprint.jsonl")]
        return {row["id"]: row for path in paths if path.exists() for row in read_blueprint(path).to_dict("records")}

    def obstacle(self, items: pd.DataFrame) -> str:
        """Why the cues of these items cannot be changed, or nothing if they can."""
        if (items["source"] != "rendered").any() or (items.filter(["map_source"]) != "drawn").any(axis=None):
            return "only drawings have cues to change, and this data set holds photographs"
        for row in items.to_dict("records"):
            pose = self._poses.get(row["id"])
            if not pose or image_names(pose, self._drew(row))["image_sv"] != Path(row["image_sv"]).name:
                return "the data set was drawn from other `rendering` settings or extracts; run notebook 02 again"
        return ""

    def add(self, row: Item, changes: Mapping[str, Any], bare_map: bool = False) -> dict[str, Any]:
        """The path of each of an item's images under the `changes` of cues. Its `image_base` is made if `bare_map`."""
        imagery = self._drew(row).with_cues(Cues.model_validate(self._cues.model_dump() | dict(changes)))
        item = {**self._poses[row["id"]], "imagery": imagery}
        names = image_names(item, imagery)
        paths = {x: row[x] if name == Path(row[x]).name else self._folder / IMAGES / name for x, name in names.items()}
        base = paths["image_base"] if bare_map else paths.pop("image_base")
        self._jobs |= {path: Job(column, path, item, base) for column, path in paths.items()}
        return {"image_base": None} | paths

    def make(self) -> None:
        missing = [job for job in self._jobs.values() if not is_whole(job.path)]
        alone = {"workers": 1} if len(missing) < _FEWEST_FOR_WORKERS else {}
        with Workers(_EachItemsOwn(self._imagery.settings.model_copy(update=alone))) as workers:  # type: ignore[arg-type]
            for _, batch in groupby(sorted(missing, key=_place_and_map), _place_and_map):
                workers.submit(list(batch))
            workers.finish()

    def _drew(self, row: Item) -> RenderedImagery:
        return (
            self._imagery.with_settings(for_extra_views(self._imagery.settings)) if row.get("extra") else self._imagery
        )


def _place_and_map(job: Job) -> tuple[str, Path]:
    return job.item["place"], job.base


class _EachItemsOwn:
    """Draws each item with the imagery that it carries."""

    draws_both = True

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def overhead(self, item: Item) -> Image.Image:
        return item["imagery"].overhead(item)

    def street_view(self, item: Item) -> Image.Image:
        return item["imagery"].street_view(item)


# Changed copies of items, each with the images, arrows and right answer that follow from its probe.

# Raise this whenever the same probe of the same item would be drawn differently.
PROBES_VERSION = 1
JPEG_QUALITY = 90


def obstacle(probe: str, items: pd.DataFrame) -> str:
    """Why `probe` cannot be made of these items, or nothing if it can."""
    needs = PROBES[probe].needs
    if needs == "map" and ("image_base" not in items or items["image_base"].isna().any()):
        return "it needs the map without arrows, and this data set has its arrows burnt in"
    if needs in ("map", "directions") and items["azimuths"].isna().any():
        return "it needs the arrows' directions, and some items have none"
    if needs == "another junction" and items["cluster"].nunique() < 2:
        return "it needs a second junction"
    return ""


def variants(
    items: pd.DataFrame,
    probes: Sequence[str],
    count: int,
    folder: Path,
    seed: int,
    redrawing: "Redrawing | None" = None,
) -> pd.DataFrame:
    """A row for each of the first `count` items and each probe, whose `images` are all in `folder` or the data set.

    `item` is the id of the original. The other items only lend their views.
    """
    images, rows = DerivedImages(folder), items.to_dict("records")
    copies = [
        {**row, **PROBES[probe].of(Original(row, rows, seed, images.add, redrawing))}
        | {"id": f"{row['id']}/{probe}", "item": row["id"], "probe": probe}
        for row in rows[:count]
        for probe in probes
    ]
    images.make()
    if redrawing:
        redrawing.make()
    return pd.DataFrame([{"images": [each["image_map"], each["image_sv"]], **each} for each in copies])


class DerivedImages:
    """Derived images, named by what shapes them, so that each is made once and no name tells an answer."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._digest = folder, cache(file_digest)
        self._wanted: dict[Path, Callable[[], None]] = {}

    def add(self, change: Callable[..., Image.Image], source: Path, *details: object) -> Path:
        # The first release hashed these names with a leading underscore.
        name = fingerprint(PROBES_VERSION, ARROWS_VERSION, f"_{change.__name__}", self._digest(source), details)
        path = self._folder / f"{name}.jpg"
        self._wanted[path] = partial(_save, path, change, source, details)
        return path

    def make(self) -> None:
        missing = [job for path, job in self._wanted.items() if not is_whole(path)]
        pool = ThreadPoolExecutor(4)
        try:
            done = pool.map(lambda job: job(), missing)
            list(progress(done, description="Drawing", total=len(missing), unit="image"))
        finally:
            pool.shutdown(cancel_futures=True)


def _save(path: Path, change: Callable[..., Image.Image], source: Path, details: Iterable[object]) -> None:
    with Image.open(source) as image:
        atomic_write(path, jpeg(change(image.convert("RGB"), *details), JPEG_QUALITY))


# Asking a model changed copies of its items, and reading faults from how its choices move.

FOLDER = "probes"
_AID_PROMPT = r"""The last image is a street view from a road junction. Before it come overhead maps of that junction, one for each of the options {options}, in that order. Each has one lettered arrow, which runs from its centre along a road. ORIENTATION

The camera stands at the centre of the maps and looks along one of the arrows. The lettered circles only name the arrows; they are not camera positions.

Compare lasting things, such as buildings, trees, open ground and the shape of the road, and note what lies to the left and right along each arrow. Ignore things that come and go, such as vehicles, people, shadows and weather.

Along which arrow does the camera look: {options}? Reason step by step, then end with "Final answer: \boxed{X}", where X is the arrow's letter."""  # noqa: E501
AID_PROMPTS = {
    "north_up": Prompt("north_up", _AID_PROMPT.replace("ORIENTATION", "Each map has north at the top.")),
    "heading_up": Prompt(
        "heading_up", _AID_PROMPT.replace("ORIENTATION", "Each map is turned so its arrow points up.")
    ),
}
COLUMNS = [
    *("dataset", "source", "run", "probe", "id", "cluster", "chance", "azimuths", "labels"),
    *("answer", "status", "error", "raw", "pred", "correct", "dollars", "reused"),
]
FINDINGS = ["run", "finding", "n", "unknown", "for_it", "against_it", "p", "lead", "low", "high", "interval"]


class Probes:
    """The probes of `items`, with their images and replies kept in a run's `folder`.

    `names` are those that can be made, and `skipped` says why each of the others cannot. `expectations` says of each
    what it should do to the answer. Nothing here is saved as a score, so no probe reaches the leaderboard.
    With the `imagery` that drew the items, there is also a probe for each change of one cue.
    """

    def __init__(
        self,
        items: pd.DataFrame,
        folder: Path | str,
        settings: Probing | None = None,
        seed: int = 0,
        imagery: "RenderedImagery | None" = None,
    ) -> None:
        folder = Path(folder)
        settings = settings or Probing()
        self._items, self._folder, self._seed, self._count = items, folder, seed, settings.items
        self._redrawing = None
        wanted = [name for name in PROBES if name in (settings.only or PROBES)]
        self.skipped = {name: reason for name in wanted if (reason := obstacle(name, items))}
        cues = [name for name in wanted if name in CUE_CHANGES]
        idle = dict.fromkeys(cues, "it needs the imagery that drew the items")
        if imagery and cues:
            self._redrawing = Redrawing(imagery, folder)
            idle = {name: "it would change nothing" for name in cues if name in idle_probes(imagery.settings.cues)}
            if reason := self._redrawing.obstacle(items.iloc[: self._count]):
                self.skipped |= {name: reason for name in cues if name not in idle}
        self.names = [name for name in wanted if name not in self.skipped | idle]
        self.skipped |= idle if settings.only else {}
        self.expectations = {name: PROBES[name].expectation for name in self.names}

    def variants(self, count: int) -> pd.DataFrame:
        """The changed copies of the first `count` items: `item`, `probe`, `images`, `azimuths`, `labels`, `answer`."""
        return variants(self._items, self.names, count, self._folder / FOLDER / "images", self._seed, self._redrawing)

    def ask(self, model: Model | Callable, prompt: Path | str | None = None) -> pd.DataFrame:
        """A row for each item and `probe`, among them "plain" and, with all the turns, their "vote".

        `choice` is the chosen road, by the letter that it has in the plain item, and `same_choice` whether that is the
        plain run's. Plain replies come from the model's usual log, so none is paid for twice.
        """
        model = as_model(model)
        count = min(self._count, model.limit or self._count)
        plain = evaluate_arrows(model, self._items.iloc[:count], self._folder, prompt).assign(probe="plain")
        parts = [plain]
        if self.names:
            copies = self.variants(count)
            wording = Prompt.read(model.prompt or prompt)
            worded = [
                AID_PROMPTS.get(probe, wording).requests(rows).set_axis(rows.index)
                for probe, rows in copies.groupby("probe")
            ]
            requests = requests_for(model, pd.concat(worded).sort_index().assign(images=copies["images"]), copies)
            about = {"prompt": wording.name, "prompt_text": wording.text, "probes": self.names}
            replies = evaluate(model, requests, self._folder / FOLDER / "predictions", about)
            parts.append(score(replies, copies, **model.describe()).assign(probe=copies["probe"], id=copies["item"]))
        return _traced(pd.concat(parts, ignore_index=True)[COLUMNS])


def _traced(results: pd.DataFrame) -> pd.DataFrame:
    plain = results[results["probe"] == "plain"].set_index("id")
    choices = [
        plain.at[row.id, "labels"][list(row.labels).index(row.pred)]
        if row.probe == "letters" and pd.notna(row.pred)
        else row.pred
        for row in results.itertuples()
    ]
    results = results.assign(choice=pd.array(choices, dtype="str"))
    if set(TURNS) <= set(results["probe"]):
        results = pd.concat([results, _vote(results)], ignore_index=True)
    failed = (results["status"] == "error") | (results["id"].map(plain["status"]) == "error")
    same = results["choice"] == results["id"].map(plain["pred"])
    return results.assign(same_choice=same.astype("boolean").mask(failed))


def _vote(results: pd.DataFrame) -> pd.DataFrame:
    """The road chosen most often over the four turns. A tie goes to the choice made with the least turning."""
    voters = results[results["probe"].isin(["plain", *TURNS])].groupby("id", sort=False)
    winners = [next((x for x, _ in Counter(rows.dropna()).most_common(1)), None) for _, rows in voters["choice"]]
    vote = results[results["probe"] == "plain"].assign(probe="vote", raw="", dollars=None, reused=True)
    vote = vote.assign(pred=pd.array(winners, dtype="str"), choice=pd.array(winners, dtype="str"))
    failed = voters["status"].agg(lambda statuses: (statuses == "error").any()).to_numpy(bool)
    return vote.astype({"dollars": float}).assign(
        status=["error" if each else "complete" for each in failed],
        correct=(vote["choice"] == vote["answer"]).astype("boolean").mask(failed),
    )


def probe_findings(results: pd.DataFrame) -> pd.DataFrame:
    """Each fault or skill that the probes can tell, as a paired test over the rows of `Probes.ask`.

    `for_it` and `against_it` count the cases that point each way. `p` is two-sided and not yet corrected, but is 1
    unless more cases are for the finding than against it. `lead` is the share for it less the share against
    it, with its 95% interval. A case with a failed request is `unknown`, and may point either way.
    """
    rows = []
    for run, answers in results.groupby("run", sort=False):
        for finding, cases in _evidence(answers):
            if len(cases):
                row = comparison(cases["yes"], cases["no"], cases["cluster"])
                row |= {"run": run, "finding": finding, "for_it": row["only_first"], "against_it": row["only_second"]}
                if not row["lead"] > 0 and pd.notna(row["p"]):
                    row["p"] = 1.0
                rows.append(row)
    return pd.DataFrame(rows, columns=FINDINGS)


def _evidence(answers: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    def paired(probes: Sequence[str], against: str = "plain") -> pd.DataFrame:
        before = answers[answers["probe"] == against].drop(columns="cluster")
        both = answers[answers["probe"].isin(probes)].merge(before, on="id", suffixes=("", "_before"))
        return both.assign(failed=(both["status"] == "error") | (both["status_before"] == "error"))

    both = paired(["letters"])
    same_letter = (both["pred"] == both["pred_before"]).astype("boolean").mask(both["failed"])
    yield "follows the letter", both.assign(yes=same_letter, no=both["same_choice"])
    both = paired(list(TURNS))
    picked = both.dropna(subset=["pred", "pred_before"])
    both = both.assign(yes=pd.Series(_same_direction(picked), picked.index, "boolean"), no=both["same_choice"])
    yield "follows a direction on the page", both[both["yes"].notna() | both["failed"]]
    for finding, probe, against in (
        ("uses the view", "plain", "other_view"),
        ("reads left and right", "plain", "view_mirrored"),
        ("swaps left and right", "view_mirrored", "plain"),
        ("gains from heading-up maps", "heading_up", "north_up"),
        ("gains from a vote", "vote", "plain"),
    ):
        both = paired([probe], against)
        yield finding, both.assign(yes=both["correct"], no=both["correct_before"])


def _same_direction(both: pd.DataFrame) -> list[bool]:
    """Whether each pick is the arrow that now points most nearly as the plain pick did."""
    same = []
    for row in both.itertuples():
        before = row.azimuths_before[list(row.labels_before).index(row.pred_before)]
        turns = {letter: angle_between(x, before) for letter, x in zip(row.labels, row.azimuths, strict=True)}
        same.append(turns[row.pred] <= min(turns.values()) + 1e-6)
    return same
