"""Asking a model changed copies of its items, and reading faults from how its choices move."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ...evaluation import _loop, _models
from ...evaluation._backends.python_model import as_model
from ...stats import comparison
from .._geometry import angle_between
from .._scoring.prompt import Prompt
from .._scoring.scores import evaluate, requests_for, score
from .probe_kinds import CUE_CHANGES, PROBES, TURNS, idle_probes
from .probe_variants import obstacle, variants
from .settings import Probing

if TYPE_CHECKING:
    from .._imagery.rendered import RenderedImagery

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
            from .redrawing import Redrawing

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

    def ask(self, model: _models.Model | Callable, prompt: Path | str | None = None) -> pd.DataFrame:
        """A row for each item and `probe`, among them "plain" and, with all the turns, their "vote".

        `choice` is the chosen road, by the letter that it has in the plain item, and `same_choice` whether that is the
        plain run's. Plain replies come from the model's usual log, so none is paid for twice.
        """
        model = as_model(model)
        count = min(self._count, model.limit or self._count)
        plain = evaluate(model, self._items.iloc[:count], self._folder, prompt).assign(probe="plain")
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
            replies = _loop.evaluate(model, requests, self._folder / FOLDER / "predictions", about)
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
