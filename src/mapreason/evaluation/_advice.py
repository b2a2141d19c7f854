"""What a run's replies show about its server, which the user must hear."""

import re
from collections import Counter

from ._ledger import BYTES_PER_TOKEN, TOKENS_PER_IMAGE, Ledger
from ._models import Model

# A server may add or drop a folder, a date, a tag or a revision.
_DECORATION = re.compile(r"^.*/|[@:].*$|-(\d{4}-\d\d-\d\d|\d{3,8}|latest)$")


def advice(model: Model, ledger: Ledger) -> list[str]:
    """Whole sentences, about reused replies too, so that they stand beside the score whenever it is shown."""
    return [*_failures(ledger), *_estimates(ledger), *about_server(model, ledger)]


def about_server(model: Model, ledger: Ledger) -> list[str]:
    """An ignored token limit, and replies from another model than was asked for."""
    notes = []
    if ledger.over_limit:
        limit = model.token_limit()
        remedy = (
            "It ignores `max_tokens` too, so set a limit on the server"
            if "max_tokens" in getattr(model, "extra_body", {})
            else f"The older field works there: set `extra_body: {{max_tokens: {limit}}}`, which starts a new run"
        )
        notes.append(
            f"The server ignores `max_completion_tokens`: {ledger.over_limit:,} reply(s) passed the limit of {limit:,} "
            f"tokens, the longest with {ledger.longest:,}. {remedy}."
        )
    asked = model.describe()["model"]
    if len(ledger.served) > 1:
        shares = ", ".join(f"{count:,} from {name}" for name, count in ledger.served.items())
        notes.append(f"The server changed its model part of the way, so the score mixes replies: {shares}.")
    elif other := [name for name in ledger.served if _bare(name) != _bare(asked)]:
        notes.append(f"The server was asked for {asked}, and says that {other[0]} replied. Check that they are one.")
    return notes


def _bare(name: str) -> str:
    return _DECORATION.sub("", name.lower())


def _failures(ledger: Ledger) -> list[str]:
    if not ledger.failures:
        return []
    causes = Counter(row["error"] for rows in ledger.failures.values() for row in rows)
    notes = [f"{causes.total():,} billed attempt(s) gave nothing to score. They are logged, and count as spent."]
    notes += [f"  {count:,} × {cause}." for cause, count in causes.most_common(3)]
    aside = ledger.set_aside()
    if retried := ledger.failures.keys() - ledger.answered() - aside:
        notes.append(f"{len(retried):,} such item(s) are errors, outside n, and the next run buys them again.")
    if aside:
        notes.append(
            f"{len(aside):,} such item(s) are errors, outside n, and are set aside. Once the cause is mended, "
            f"`rebuys: {max(map(ledger.rebuys_needed, aside))}` in the model's settings buys them again."
        )
    return notes


def _estimates(ledger: Ledger) -> list[str]:
    if not ledger.estimated:
        return []
    return [
        f"{ledger.estimated.total():,} of {ledger.purchases:,} billed replies came with no token counts. Their price "
        f"is estimated: a token for {BYTES_PER_TOKEN} bytes of text and {TOKENS_PER_IMAGE:,} for an image, or the "
        "average counted reply if that is more. Hidden reasoning can cost more, so check the provider's bill."
    ]
