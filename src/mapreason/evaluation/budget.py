"""What a model has cost, and what more it may spend."""

import json
import math
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from .._io.files import fingerprint, locked
from .log import LOG, Row, is_billed, read_log, read_manifest, without_body
from .models import Account, Model
from .request import Request

# One budget for each model entry: what it has ever spent in a profile, by the logs, and what is left.

PROOFS = "proofs.jsonl"
BATCH_SHARE = 0.5
# Where a profile keeps logs. The longer names come first, since they end in a shorter one.
LOG_FOLDERS = (
    *("probes/predictions", "locate/predictions", "skills/predictions", "curation/predictions", "curation/replies"),
    *("curation/verdicts", "transfer/predictions", "predictions", "verdicts", "extractions", "tagging"),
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


# What a run has bought, what it has cost, and what more it may buy.

# The estimate, where a server gives no count.
BYTES_PER_TOKEN, TOKENS_PER_IMAGE = 3, 1500
# The worst case of a request in flight. A token of text is at least a byte.
MOST_TOKENS_PER_IMAGE, MOST_OUTPUT_TOKENS = 6000, 1 << 17
# How often one item may be billed for failures that could pass.
PURCHASES_IN_ONE_GO, PURCHASES_IN_ALL = 3, 6


class Ledger:
    """Takes each of a run's rows, from its log or from any thread, and keeps the sending within its entry's `budget`.

    A request may go out if a reply of the average price fits beside the worst case of all others in flight. So only
    that one reply can pass the cap. `requests` may grow from round to round, and rows of later rounds count at once.
    """

    def __init__(self, model: Model, requests: Mapping[str, Request], budget: Budget) -> None:
        self._model, self._requests, self._lock = model, requests, threading.RLock()
        self._limit, self._limit_holds = model.token_limit(), model.limit_is_known_to_hold()
        self._priced, self._rate = model.is_priced(), BATCH_SHARE if model.in_batches() else 1
        self.budget, self._name = budget, model.describe()["model"]
        self._is_capped = self._priced and bool(budget.cap or model.budget())
        earlier = [each.dollars for each in budget.purchases if each.model == self._name]
        self._spent_on_model, self._bought_from_model = sum(earlier), len(earlier)
        self._rebuys = getattr(model, "rebuys", 0)
        self.rows: dict[str, Row] = {}  # For each key the first answer, or else the latest error.
        self.dollars: dict[str, float] = {}
        self.estimated: Counter[str] = Counter()
        self.served: Counter[str] = Counter()
        self.failures: dict[str, list[Row]] = {}  # The billed ones.
        self.over_limit = self.longest = self.purchases = 0
        self.spent = self._input_per_size = 0.0
        self.has_sent = False
        self._counted = self._counted_input = self._counted_output = 0
        self._in_flight: dict[str, float] = {}
        self._held = 0.0
        self._retried: Counter[str] = Counter()

    def add(self, row: Row) -> None:
        """Take a row in from a log. If it is billed and lacks token counts, it gains an `estimate` of them."""
        key = row["key"]
        with self._lock:
            if is_billed(row):
                self._charge(row)
                if row["status"] == "error":
                    self.failures.setdefault(key, []).append(without_body(row))
            if key not in self.rows or self.rows[key]["status"] == "error":
                self.rows[key] = without_body(row)

    def buy(self, row: Row) -> None:
        """Take in a row that has just come. If it has a price, it gains its `dollars` and the `account` that paid."""
        with self._lock:
            before = self.spent
            self.add(row)
            if is_billed(row) and (self._priced or self._model.is_hosted()):
                row["account"] = self.budget.account.as_logged()
            if is_billed(row) and self._priced:
                row["dollars"] = round(self.spent - before, 10)
                self.budget.add(Purchase(self._name, row["dollars"], self.budget.account.shard))
                self._spent_on_model += row["dollars"]
                self._bought_from_model += 1

    def lacks(self, row: Row) -> bool:
        """Whether a row from another log is news: an answer where there is none, or a failure not yet counted."""
        if row["status"] != "error":
            return self.rows.get(row["key"], {"status": "error"})["status"] == "error"
        stamps = [(each.get("date"), each["seconds"]) for each in self.failures.get(row["key"], ())]
        return (row.get("date"), row["seconds"]) not in stamps

    def answered(self) -> set[str]:
        return {key for key, row in self.rows.items() if row["status"] != "error"}

    def set_aside(self) -> set[str]:
        """The failed requests that are not to be bought again."""
        return {key for key in self.failures.keys() - self.answered() if self.rebuys_needed(key) > self._rebuys}

    def rebuys_needed(self, key: str, more_failures: int = 0) -> int:
        """The least `rebuys` at which this request is sent again."""
        failures = self.failures.get(key, [])
        lasting = sum(bool(row.get("lasting")) for row in failures)
        return max(lasting, len(failures) + more_failures + 1 - PURCHASES_IN_ALL)

    def left(self) -> float:
        """Dollars. A model that another's solver asks keeps to that entry's cap, and to its own."""
        own_cap = self._model.budget() or math.inf
        return min(self.budget.left(), own_cap - self._spent_on_model)

    def why_capped(self) -> str:
        cap = self.budget.cap if self.left() == self.budget.left() else self._model.budget()
        return f"the spending cap of ${cap or 0:g} is reached; raise max_dollars to go on"

    def reserve(self, keys: Iterable[str]) -> bool:
        """Set money aside for these requests, if they may go out now."""
        if not self._is_capped:
            return True
        with self._lock:
            if not self._fits():
                return False
            self.hold(keys)
            return True

    def hold(self, keys: Iterable[str]) -> None:
        """Set money aside for these requests, which have gone out."""
        with self._lock:
            for key in keys if self._is_capped else ():
                if key not in self._in_flight:
                    self._in_flight[key] = self._rate * self._worst_case(self._requests[key])
                    self._held += self._in_flight[key]

    def release(self, keys: Iterable[str]) -> None:
        with self._lock:
            self._held -= sum(self._in_flight.pop(key, 0) for key in keys)

    def buy_again(self, failed: Row) -> bool:
        """Whether a request in flight may be sent again after this billed failure. Only then is the row taken in."""
        key = failed["key"]
        with self._lock:
            if self._retried[key] + 1 >= PURCHASES_IN_ONE_GO or self.rebuys_needed(key, 1) > self._rebuys:
                return False
            price = self._price(*self._tokens(failed))
            if not self._fits(price - self._in_flight.get(key, 0), at_least=price):
                return False
            self._retried[key] += 1
            self.buy(failed)
            return True

    def _fits(self, change: float = 0, at_least: float = 0) -> bool:
        # This run's own replies are the best guide to its next, and until it has any, the entry's others are.
        if self.purchases:
            average = self.spent / self.purchases
        else:
            average = self._spent_on_model / max(self._bought_from_model, 1)
        return not self._is_capped or self._held + change + max(at_least, average) <= self.left() + 1e-9

    def _price(self, input_tokens: int, output_tokens: int) -> float:
        return self._model.dollars(input_tokens, output_tokens) or 0

    def _worst_case(self, request: Request) -> float:
        stated = text_bytes(request) + MOST_TOKENS_PER_IMAGE * len(request.all_images)
        input_tokens = max(stated, round(self._input_per_size * _size(request)))
        if self._limit and self._limit_holds and not self.over_limit:
            return self._price(input_tokens, self._limit)
        return self._price(input_tokens, max(MOST_OUTPUT_TOKENS, self._limit or 0, 2 * self.longest))

    def _tokens(self, row: Row) -> tuple[int, int]:
        """The server's counts. In place of a missing one: by the size of the text, or the run's average if more."""
        if is_counted(row):
            return row["input_tokens"], row["output_tokens"]
        if "estimate" not in row:
            written = len(f"{row['raw']}{row['reasoning']}".encode(errors="replace")) // BYTES_PER_TOKEN + 1
            counted = max(self._counted, 1)
            row["estimate"] = [
                row["input_tokens"] or max(_size(self._requests.get(row["key"])), self._counted_input // counted),
                row["output_tokens"] or max(written, self._counted_output // counted),
            ]
        return row["estimate"][0], row["estimate"][1]

    def _charge(self, row: Row) -> None:
        if not (self._priced or self._limit or row.get("billed")):
            return
        key, (input_tokens, output_tokens) = row["key"], self._tokens(row)
        self.purchases += 1
        if name := row.get("served_model"):
            self.served[name] += 1
        if is_counted(row):
            self._counted += 1
            self._counted_input += input_tokens
            self._counted_output += output_tokens
            if key in self._requests:
                self._input_per_size = max(self._input_per_size, input_tokens / _size(self._requests[key]))
        elif self._priced:
            self.estimated[key] += 1
        if self._priced:
            price = self._price(input_tokens, output_tokens) * (BATCH_SHARE if row.get("batch") else 1)
            self.dollars[key] = self.dollars.get(key, 0) + price
            self.spent += price
        # A word is at least a token.
        length = row["output_tokens"] or len(f"{row['raw']} {row['reasoning']}".split())
        self.longest = max(self.longest, length)
        if self._limit:
            self.over_limit += length > self._limit + 1  # Some servers count the token that ends a reply.
            self._limit_holds |= row["status"] == "truncated" and abs(length - self._limit) <= 1


def is_counted(row: Row) -> bool:
    """No request has no input, and no text has no tokens: such zeros stand for counts that are missing."""
    wrote = row["raw"] or row["reasoning"]
    return bool(row["input_tokens"] and row["output_tokens"] is not None and (row["output_tokens"] or not wrote))


def text_bytes(request: Request) -> int:
    """The size of all its text, earlier turns and tools included."""
    parts = [
        request.system,
        request.prompt,
        request.tools,
        *(x for t in request.history for x in (t.text, t.tool_calls)),
    ]
    return len("".join(map(str, filter(None, parts))).encode(errors="replace"))


def _size(request: Request | None) -> int:
    """A request's estimated tokens."""
    return text_bytes(request) // BYTES_PER_TOKEN + 1 + TOKENS_PER_IMAGE * len(request.all_images) if request else 0
