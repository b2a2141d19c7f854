"""Reading a file of answers: anybody's CSV or JSON, the m2sv authors' result files, and our own logs."""

import json
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from .._io.errors import InputError
from .._io.files import read_text, refuse_larger
from .._io.tables import read_table
from .log import ANSWERS, LOG, MANIFEST, Row, read_log, read_manifest, standing_rows
from .scores import first_samples

# Reading takes about twelve times a file's size in memory.
MAX_MEGABYTES = 200
ALIASES = {
    **dict.fromkeys(("intersection_id", "item", "item_id", "question_id", "pid", "uid"), "id"),
    **dict.fromkeys(
        ("prediction", "predicted", "predicted_answer", "model_answer", "letter", "choice", "selected"), "pred"
    ),
    **dict.fromkeys(("raw_response", "raw_reply", "response", "reply", "output", "completion"), "raw"),
    **dict.fromkeys(("ground_truth", "correct_answer"), "gold"),
}
_FAILED_REPLY = r"(?is)\W*(?:(?:api|request|http)[ _]?)?error(?:\W*|\s*[:\]].*| code\b.*)"
_STATUSES = {
    "error": r"(?i).*(?:error|fail|time[d _-]*out|exception|cancel|expired|abort).*|[45]\d\d(?:\.0)?",
    "truncated": r"(?i)truncated|length|max_tokens",
    "refused": r"(?i)refus(?:ed|al)|content_filter|blocked",
}


def read_answer_file(path: Path, known_ids: Collection[str] = ()) -> pd.DataFrame:
    """A file's rows as it gives them: id, raw and status, and `pred` and `gold` where it records answers."""
    path = path / LOG if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.name == LOG and "solver" in read_manifest(path.parent):  # Its log holds turns, and not answers.
        if not (path := path.with_name(ANSWERS)).is_file():
            raise InputError(f"{path.parent}: this solver's run has not finished, so it has no answers yet")
        table = first_samples(samples := _read_lines(path)).drop(columns="sample")
        _tell_of_repeats(path, len(samples) - len(table))
    elif path.name == LOG and path.with_name(MANIFEST).exists():
        table = _one_row_each(read_log(path), path)  # Of any size, since its replies may have been paid for.
    else:
        refuse_larger(path, MAX_MEGABYTES, "a file of predictions")
        table = {".json": _read_results, ".jsonl": _read_lines}.get(path.suffix.lower(), _read_csv)(path)
    if table.empty:
        raise InputError(f"{path}: there are no predictions in it")
    if "id" not in table or not {"raw", "pred"} & set(table):
        raise InputError(
            f"{path}: each row needs an id, and an answer (`pred`) or a reply (`raw`). In a CSV file the answer's "
            f"column may also be called {_other_names('pred')}, and the reply's {_other_names('raw')}. "
            "`answer` is the right answer, and is never taken for a prediction."
        )
    raw = table.get("raw", table.get("pred")).fillna("").astype(str)
    table = table.assign(id=_clean_ids(table["id"], path, known_ids), raw=raw)
    if "key" in table and "status" in table:
        return table
    answers = table.get("pred", raw).fillna("").astype(str)
    status = _statuses(table, answers.mask(answers == "", raw))
    if (raw == "").all() and (answers == "").all() and (status == "complete").all():
        raise InputError(f"{path}: every answer and reply in it is empty")
    return table.assign(status=status)


def _other_names(column: str) -> str:
    return ", ".join(f"`{name}`" for name in ALIASES if ALIASES[name] == column)


def _read_results(path: Path) -> pd.DataFrame:
    try:
        stored = json.loads(read_text(path), object_hook=_whole_characters)
        table = pd.DataFrame.from_records(stored["results"] if isinstance(stored, dict) else stored)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: not a JSON result file with a list of `results` ({error})") from None
    table.index += 1
    table.attrs["chance"] = stored.get("random_baseline") if isinstance(stored, dict) else None
    return table.drop(columns="correct", errors="ignore").rename(columns={"elapsed_seconds": "seconds"})


def _read_lines(path: Path) -> pd.DataFrame:
    rows, faulty = {}, []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            row = json.loads(line, object_hook=_whole_characters)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            rows[number] = row
        elif line.strip():
            faulty.append(number)
    # One of our logs, copied from its folder.
    if rows and all({"id", "key", "status"} <= row.keys() for row in rows.values()):
        return _one_row_each(rows.values(), path)
    if faulty:
        raise InputError(f"{path}, line {faulty[0]}: not a whole JSON object, as each line must be")
    return pd.DataFrame(list(rows.values()), index=list(rows))


def _one_row_each(log: Iterable[Row], path: Path) -> pd.DataFrame:
    standing = standing_rows((row | {"asked": (row["id"], row.get("sample") or 0)} for row in log), "asked")
    rows = [row for row in standing.values() if not row.pop("asked")[1]]
    _tell_of_repeats(path, len(standing) - len(rows))
    return pd.DataFrame(rows, index=range(1, len(rows) + 1))


def _tell_of_repeats(path: Path, left_out: int) -> None:
    if left_out:
        warnings.warn(f"{path}: each item's first sample is read, and {left_out:,} later ones are not", stacklevel=4)


def _whole_characters(row: dict[str, Any]) -> dict[str, Any]:
    """A reply cut inside an emoji ends in half a character, which no table can store."""
    return {
        key: value.encode(errors="replace").decode() if isinstance(value, str) else value for key, value in row.items()
    }


def _read_csv(path: Path) -> pd.DataFrame:
    table = read_table(path, ["id"], ALIASES)
    # The authors' files, which have the right answer too, record an unparsed reply as a blank. In others it is a gap.
    if "pred" in table and "raw" in table and "gold" not in table:
        table["pred"] = table["pred"].mask(table["pred"] == "", table["raw"])
    return table.filter(regex="^(id|pred|raw|gold|status|error|version|prompt|image_.*)$")


def _clean_ids(ids: pd.Series, path: Path, known: Collection[str]) -> pd.Series:
    """Ids as they were before a spreadsheet took them for numbers, if that can be told. A `known` id stays as it is."""
    given = ids.fillna("").astype(str).str.strip()
    ids = given.where(given.isin(known), given.str.replace(r"^(\d+)[.,]0{1,2}$", r"\1", regex=True))
    if len(spoilt := ids[ids.str.fullmatch(r"|\d(?:[.,]\d+)?[eE]\+\d+") & ~ids.isin(known)]):
        cause = f"was rounded by a spreadsheet, to {spoilt.iloc[0]}; format that column as text"
        raise InputError(f"{path}, row {spoilt.index[0]}: the id {cause if spoilt.iloc[0] else 'is missing'}")
    return ids


def _statuses(table: pd.DataFrame, answers: pd.Series) -> pd.Series:
    """What happened to each row's request: by its `status`, by an `error` in place of an answer, or by the answer."""
    said, cause, answers = (
        column.fillna("").astype(str).str.strip()
        for column in (*(table.get(name, pd.Series("", table.index)) for name in ("status", "error")), answers)
    )
    status = pd.Series("complete", table.index, dtype="str")
    for name, pattern in _STATUSES.items():
        status = status.mask(said.str.fullmatch(pattern), name)
    explained = (answers == "") & ~cause.str.fullmatch(r"(?i)|0|false|no|none|null") & (status == "complete")
    # A model may begin a real reply with that word, so a file that says "complete" is believed.
    return status.mask(explained | (answers.str.fullmatch(_FAILED_REPLY) & (said != "complete")), "error")
