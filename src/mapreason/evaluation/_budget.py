"""One budget for each model entry: what it has ever spent in a profile, by the logs, and what is left."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from .._core.files import fingerprint, locked
from ._log import LOG, Row, is_billed, read_log, read_manifest
from ._models import Account, Model

PROOFS = "proofs.jsonl"
BATCH_SHARE = 0.5
# Where a profile keeps logs. The longer names come first, since they end in a shorter one.
LOG_FOLDERS = (
    *("probes/predictions", "locate/predictions", "skills/predictions", "curation/predictions", "curation/replies"),
    *("curation/verdicts", "predictions", "verdicts", "extractions", "tagging", "transfer"),
)


class Purchase(NamedTuple):
    model: str
    dollars: float
    shard: str


def profile_folder(logs: Path) -> Path:
    """The folder of the profile that keeps `logs`. Any other folder of logs stands alone."""
    for place in LOG_FOLDERS:
        if logs.match(place):
            return logs.parents[place.count("/")]
    return logs


class Budget:
    """All that one entry has bought under a profile's `folder`, and what its `max_dollars` still allows."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.account, self.cap = model.account(), model.budget()
        self.purchases: list[Purchase] = []
        self._model, self._folder = model, folder
        self.spent = self._spent_before_shards = self._spent_by_shard = 0.0

    def lock(self) -> AbstractContextManager[Any]:
        """Two processes would each spend what is left, so the second waits. Shards have their own parts of it."""
        if self.cap is None:
            return nullcontext()
        return locked(self._folder / ".budgets" / fingerprint(self.account.model, self.account.shard))

    def read(self) -> "Budget":
        """Take in the entry's purchases from every log of the profile."""
        others = self._model.solver.other_models() if self._model.solver else []
        priced = {each.describe()["model"]: each for each in (*others, self._model)}
        seen = set()
        for bought_from, buyer, row in _billed_rows(self._folder):
            # A reply that one run has taken from another stands in both logs.
            stamp = (bought_from, row.get("key"), row.get("date"), row.get("seconds"))
            if stamp in seen or not self.account.pays_for(buyer):
                continue
            seen.add(stamp)
            dollars = _price(priced[bought_from], row) if bought_from in priced else None
            if dollars is None:
                dollars = row.get("dollars") or 0
            self.add(Purchase(bought_from, dollars, buyer.shard))
        return self

    def add(self, purchase: Purchase) -> None:
        self.purchases.append(purchase)
        self.spent += purchase.dollars
        if purchase.shard == self.account.shard:
            self._spent_by_shard += purchase.dollars
        if _shards(purchase.shard) != _shards(self.account.shard):
            self._spent_before_shards += purchase.dollars

    def left(self) -> float:
        """Dollars. Shards cannot see each other as they run, so each has an equal part of what was left for all."""
        if self.cap is None:
            return float("inf")
        part = (self.cap - self._spent_before_shards) / _shards(self.account.shard)
        return min(self.cap - self.spent, part - self._spent_by_shard)


def spending(models: Iterable[Model], folder: Path) -> pd.DataFrame:
    """For each entry that has prices: its name as `model`, all that it has `spent` in `folder`, and its cap."""
    entries = {(each.account().role, each.account().name): each for each in models if each.is_priced()}
    rows = []
    for (role, name), model in entries.items():
        title = name if role in ("", "models") else f"{name} ({role})"
        rows.append((title, Budget(model, folder).read().spent, model.budget()))
    return pd.DataFrame(rows, columns=["model", "spent", "max_dollars"])


def _shards(shard: str) -> int:
    return int(shard.partition("/")[2] or 1)


def _price(model: Model, row: Row) -> float | None:
    """At today's prices, so that correcting a price corrects the total."""
    tokens = row.get("estimate") or (row.get("input_tokens"), row.get("output_tokens"))
    dollars = model.dollars(*tokens)
    if dollars and row.get("batch"):
        return dollars * BATCH_SHARE
    return dollars


def _billed_rows(folder: Path) -> Iterator[tuple[str, Account, Row]]:
    """Each with the model that was asked, and the entry that asked it. If a row names none, its run is the entry."""
    for place in (".", *LOG_FOLDERS):
        for log in sorted((folder / place).glob(f"*/{LOG}")):
            manifest = read_manifest(log.parent)
            if manifest.get("scoring") in ("baseline", "letters", "specialist"):
                continue
            model = manifest.get("model", "")
            for row in filter(is_billed, read_log(log)):
                yield model, Account(*row.get("account") or ("", manifest.get("run", ""), model)), row
    with suppress(FileNotFoundError), (folder / PROOFS).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                row = json.loads(line)
                if is_billed(row):
                    yield row["model"], Account(*row.get("account") or ("", "", row["model"])), row
