"""A methods paragraph for a paper, from what a run has stored and not from what its profile now says."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

import pandas as pd

from .. import stats
from .._io.files import atomic_write, without_paths
from .._io.latex import escape, standalone
from .._io.settings import Settings
from ..evaluation import ANSWERS, LOG, TransformersModel, as_scores, read_log, read_manifest
from ..notebook import count
from ..params import Run
from .pages import static
from .results import SavedRun

FOLDER, MAX_CREDITS = "methods", 5
_SOURCES = {
    "rendered": "rendered imagery",
    "photographs": "photographs",
    "scans": "scanned maps",
    "supplied": "supplied maps",
}
_KINDS = {"choice": "the choice of one option", "text": "a written answer", "position": "a position and a heading"}
_DECODING = ("temperature", "max_tokens", "repetition_penalty")
_TOLD_ELSEWHERE = ("backend", "model", "weights", "adapter", "base_url", "scoring", "image_size", "function")
_TRAINING = ("method", "lora", "learning_rate", "batch_size", "accumulation", "generations", "beta")
# Models are told from their logs, and tasks by their summaries. The rest are people's names and addresses.
_UNTOLD_KEYS = (
    *("models", "experiments", "predictions", "judge", "extractor", "tasks"),
    *("analysis.expert", "study.contact", "study.host", "study.port", "study.public_url"),
    *("study.crowd.completion_url", "study.crowd.consent"),
)


@dataclass(frozen=True)
class _Log:
    manifest: dict[str, Any]
    dates: list[str]
    served: list[str]


def write_methods(saved: SavedRun) -> str:
    """Write the paragraph as text and LaTeX, and its BibTeX, in the run's folder. Returns what to print."""
    entries = {re.split("[{,]", entry)[1]: entry for entry in static("references.bib").strip().split("\n\n")}
    text = without_paths(" ".join(" ".join(_sentences(saved)).split()))
    # A name that only looks like a citation stays as it is.
    pieces = re.split(rf" \[@({'|'.join(entries)})\]", text)
    latex = escape(pieces[0])
    for key, after in zip(pieces[1::2], pieces[2::2], strict=True):
        space = " " if after.startswith(" ") else ""
        latex += rf"~\cite{{{key}}}{space}{escape(after)}"
    bibtex = "\n\n".join(entries[key] for key in dict.fromkeys(pieces[1::2]))
    folder = saved.folder / FOLDER
    for name, content in {"methods.txt": text, "methods.tex": standalone(latex), "methods.bib": bibtex}.items():
        atomic_write(folder / name, f"{content}\n")
    return "\n\n".join(filter(None, [text, bibtex, f"Written as text, LaTeX and BibTeX in {folder}"]))


def _sentences(saved: SavedRun) -> Iterator[str]:
    if saved.warning:
        yield f"STALE. {saved.warning}"
    # Notebooks that score one task, and tasks that share a description, are told of together.
    parts_of: dict[tuple[str, str], list[int]] = {}
    for part, each in enumerate(saved.results):
        task = each.task
        summary = task.summary or f"We evaluate on the task {task.name}, whose items ask for {_KINDS[task.kind]}."
        parts_of.setdefault((summary, task.logs), []).append(part)
    used: list[_Log] = []
    for (summary, logs), parts in parts_of.items():
        scores = saved.scores[saved.scores["part"].isin(parts)].dropna(axis="columns", how="all")
        if len(scores):
            scores = as_scores(scores)
            yield summary
            yield from _datasets(scores)
            yield from _runs(scores, _logs(saved.folder / logs), used)
            yield from _readers(saved.folder, scores)
    yield from _trained(saved.folder, set(saved.scores["run"]))
    yield from _settings(saved)
    yield from _statistics(saved.scores)
    libraries = {f"{name} {number}" for log in used for name, number in _libraries(log.manifest)}
    yield f"We used {_and(sorted(libraries or ['mapreason ' + version('mapreason')]))}."
    credits = [each.rstrip(".") for each in saved.items["credit"].unique() if each]
    if len(credits) > MAX_CREDITS:
        credits[MAX_CREDITS:] = [f"and {len(credits) - MAX_CREDITS:,} more, listed with the items"]
    if credits:
        yield f"Credits: {'; '.join(credits)}."


def _datasets(scores: pd.DataFrame) -> Iterator[str]:
    for (dataset, source), rows in scores.groupby(["dataset", "source"], sort=False):
        items = rows.drop_duplicates("id")
        sentence = f"We score {count(len(items), 'item')} of {dataset}"
        if provenance := _first(items, "provenance"):
            sentence += f" ({provenance[0].lower()}{provenance[1:]})"
        if source:
            sentence += f", on {_SOURCES.get(str(source), source)}"
        sentence += f", in {count(items['cluster'].nunique(), 'cluster')}"
        if items["chance"].notna().any():
            sentence += f", with chance at {items['chance'].mean():.1%}"
        yield f"{sentence}."


def _runs(scores: pd.DataFrame, logs: list[tuple[Path, dict[str, Any]]], used: list[_Log]) -> Iterator[str]:
    """The logs that hold these `scores` are added to `used`."""
    elsewhere, of_models = [], scores[~scores["scoring"].isin(["baseline", "person"])]
    for (name, _), rows in of_models.groupby(["run", "dataset"], sort=False):
        counted = _counted(rows, with_dataset=scores["dataset"].nunique() > 1)
        prompt = _first(rows, "prompt")
        prompt = "" if prompt in ("", "none", "unknown") else f"prompt: {prompt}"
        if log := _log_of(rows, logs):
            used.append(log)
            yield f"{name} ({counted}) is {_model(log, [prompt, *_ways(rows, log.manifest)])}."
        else:
            elsewhere.append(f"{name} ({'; '.join(filter(None, [counted, prompt]))})")
    if elsewhere:
        yield f"The answers of {_and(elsewhere)} were made elsewhere, and their settings and dates are not on record."
    for scoring, kind in {"baseline": "The baselines are", "person": "People's answers are those of"}.items():
        runs = scores[scores["scoring"] == scoring].groupby("run", sort=False)["id"].nunique()
        if len(runs):
            yield f"{kind} {_and(f'{name} (n = {n:,})' for name, n in runs.items())}."


def _first(rows: pd.DataFrame, column: str) -> str:
    values = rows[column].dropna() if column in rows else ()
    return str(next(iter(values), ""))


def _logs(folder: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The latest first."""
    logs = sorted(folder.glob(f"*/{LOG}"), key=lambda log: -log.stat().st_mtime_ns)
    return [(log, read_manifest(log.parent)) for log in logs]


def _log_of(rows: pd.DataFrame, logs: list[tuple[Path, dict[str, Any]]]) -> _Log | None:
    """A name may have been run with several settings. The scores' own log has their replies, and their timings.

    A control is scored under another name than it was logged, and with other ids, so only its timings tell its log.
    """
    answered = rows[rows["status"] != "error"]
    replies = set(zip(answered["id"], answered["raw"], strict=True))
    timed = set(zip(answered["raw"], answered["seconds"], strict=True))
    found = []
    for path, manifest in logs:
        is_namesake = manifest.get("run") == _first(rows, "run")
        if not replies or not (is_namesake or manifest.get("model") == _first(rows, "model")):
            continue
        logged = finals = [row for row in read_log(path) if row["status"] != "error"]
        if path.with_name(ANSWERS).is_file():  # A solver's log holds its turns.
            finals = list(map(json.loads, path.with_name(ANSWERS).read_bytes().splitlines()))
        alike = len(timed & {(row["raw"], row.get("seconds")) for row in [*logged, *finals]})
        if alike == len(timed) or (is_namesake and replies <= {(row["id"], row["raw"]) for row in finals}):
            found.append(((alike, is_namesake), _summary(manifest, logged)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _summary(manifest: dict[str, Any], rows: list[dict[str, Any]]) -> _Log:
    dates, served = ({row[name] for row in rows if row.get(name)} for name in ("date", "served_model"))
    return _Log(manifest, sorted({date[:10] for date in dates}), sorted(served))


def _counted(rows: pd.DataFrame, with_dataset: bool) -> str:
    graded = rows.dropna(subset="correct")
    counted = f"n = {graded['id'].nunique():,}"
    if with_dataset:
        counted += f" of {rows['dataset'].iloc[0]}"
    return f"{counted}; {len(rows) - len(graded):,} failed or undecided" if len(graded) < len(rows) else counted


def _ways(rows: pd.DataFrame, manifest: dict[str, Any]) -> list[str]:
    samples = rows["sample"].nunique() if "sample" in rows else 1
    ways = {
        f"image size {manifest.get('image_size')}": manifest.get("image_size") not in (None, "none"),
        f"view {manifest.get('view')}": manifest.get("view"),
        "scored by the letters' probabilities": manifest.get("scoring") == "letters",
        f"{samples} samples an item": samples > 1,
        f"solver {_plain(manifest.get('solver'))}": manifest.get("solver"),
    }
    return [way for way, applies in ways.items() if applies]


def _model(log: _Log, ways: list[str]) -> str:
    """Which model, how and when it was asked. Of an address only the host is told, as the rest may hold a secret."""
    about, settings = log.manifest, log.manifest.get("settings", {})
    name, weights = str(about.get("model")), str(settings.get("weights") or "")
    if settings.get("backend") == "openai":
        host = urlsplit(settings.get("base_url", "https://api.openai.com")).hostname
        name = f"{settings.get('model', name)} at {host}"
        if log.served:
            name += f", served as {_and(log.served)}"
        if "temperature" not in settings:
            ways = [*ways, "the server's default temperature"]
    elif settings.get("backend") == "python":
        name = f"a Python function, {name}" if ":" in name else "a Python function"
    elif settings.get("backend") == "matcher":
        name = f"a small network trained for this task, with weights {weights}"
    elif weights:
        repository, _, commit = weights.rpartition("@")
        name = f"{repository} at commit {commit[:12]}" if repository else f"{name}, with weights {weights}"
        name += f" and adapter {settings['adapter']}" if settings.get("adapter") else ""
    if settings.get("backend") == "transformers" and about.get("scoring") == "generate":
        settings = {key: TransformersModel.model_fields[key].default for key in _DECODING} | settings
    told = [f"{key} {_plain(value)}" for key, value in settings.items() if key not in _TOLD_ELSEWHERE]
    days = dict.fromkeys([*log.dates[:1], *log.dates[-1:]])
    when = f"{'from' if len(days) > 1 else 'on'} {' to '.join(days)}" if days else "on a date that was not recorded"
    how = "; ".join(filter(None, [*ways, *told]))
    return f"{name}, asked {when} ({how})" if how else f"{name}, asked {when}"


def _trained(folder: Path, runs: set[str]) -> Iterator[str]:
    with suppress(OSError, ValueError, KeyError):
        for name, variant in json.loads((folder / "variants.json").read_bytes())["variants"].items():
            home = re.match(r"run:(training/[^/]+)/checkpoint-(\d+)", str(variant["adapter"] or variant["model"]))
            if home and name != "Base" and any(run.endswith(f"({name})") for run in runs):
                made = json.loads((folder / home[1] / "manifest.json").read_bytes())
                told = {key: made["settings"][key] for key in _TRAINING if made["settings"].get(key) is not None}
                told["seed"] = made["seed"]
                yield f"The {name} model is that of training step {int(home[2]):,} ({_plain(told)})."


def _readers(folder: Path, scores: pd.DataFrame) -> Iterator[str]:
    judge = _first(scores, "judge")
    extracted = int(scores["extracted"].sum()) if "extracted" in scores else 0
    roles = {
        "verdicts": judge not in ("", "rules") and "Replies were judged by",
        "extractions": extracted and f"The letters of {extracted:,} replies that rules could not read were read by",
    }
    for kind, opening in roles.items():
        logs = [each for each in _logs(folder / kind) if kind != "verdicts" or each[1].get("run") == judge]
        if opening and logs:
            # Each new batch of cases has a log of its own.
            same = [path for path, manifest in logs if manifest.get("settings") == logs[0][1].get("settings")]
            yield f"{opening} {_model(_summary(logs[0][1], [row for path in same for row in read_log(path)]), [])}."
    if judge == "rules":
        yield "Replies were judged by rules, which call an answer right, wrong or undecided."


def _settings(saved: SavedRun) -> Iterator[str]:
    """Every key that a notebook ran with, if it is not the default. So a new key needs no mention here."""
    usual = _defaults(Run)
    built_with = {key: value for each in saved.results for key, value in each.built_with.items()}
    changed: set[str] = set()
    for record in sorted(saved.folder.glob("records/[0-9]*.json")):
        with suppress(OSError, ValueError, KeyError):
            keys = json.loads(record.read_bytes())["keys"] | built_with
            changed.update(_changes(keys, usual, Run))
    if changed:
        yield f"The settings that differ from the defaults are: {'; '.join(sorted(changed))}."


def _changes(given: dict[str, Any], usual: dict[str, Any], block: type[Settings] | None, at: str = "") -> Iterator[str]:
    """Each dotted key with its value, where that is not the `usual` one of this `block` of settings."""
    for name, value in given.items():
        key, default = f"{at}{name}", usual.get(name)
        if key in _UNTOLD_KEYS or value == default or (not default and value in (None, "", [], {})):
            continue
        if isinstance(value, dict) and "digest" not in value:
            inner = _block(block, name)
            if default is None and inner:  # A block that is absent by default has defaults of its own.
                yield f"{key} on"
                default = _defaults(inner)
            yield from _changes(value, default or {}, inner, f"{key}.")
        else:
            yield f"{key} {_plain(value) if value not in (None, '', []) else 'none'}"


def _block(outer: type[Settings] | None, name: str) -> type[Settings] | None:
    """The one kind of settings that a key holds, if there is just one."""
    kind = outer.model_fields[name].annotation if outer and name in outer.model_fields else None
    kinds = [each for each in (kind, *get_args(kind)) if isinstance(each, type) and issubclass(each, Settings)]
    return kinds[0] if len(kinds) == 1 else None


def _defaults(block: type[Settings]) -> dict[str, Any]:
    return block.model_construct().model_dump(mode="json", warnings=False)


def _statistics(scores: pd.DataFrame) -> Iterator[str]:
    table = stats.accuracy_table(scores, ["dataset", "run"])
    yield "A reply that is cut off or gives no answer counts as wrong."
    yield (
        "A failed request or an undecided verdict is left out of n and the accuracy, and counts as wrong in an "
        "interval's lower limit and as right in its upper limit."
    )
    if scores.get("sample", pd.Series()).nunique() > 1:
        yield "An item with several samples counts once, with its share of right replies."
    few = table["clusters"] < stats.MIN_CLUSTERS
    if not few.all():
        yield "Accuracies have 95% Wilson intervals [@wilson1927]" + (
            ", at Korn and Graubard's effective sample size [@korn1998] from CR2 variances [@bell2002] where items "
            "share a cluster."
            if (table["interval"] == "clustered").any()
            else "."
        )
    if any(stats.crowd_size(rows) for _, rows in scores.groupby(["dataset", "run"])):
        yield (
            "A crowd's intervals and tests also allow for the choice of people, by a two-way cluster-robust variance "
            f"[@cameron2011], and need {stats.MIN_CLUSTERS} people."
        )
    if few.any():
        yield (
            f"The scores of {_and(table['run'][few].unique())} rest on fewer than {stats.MIN_CLUSTERS} clusters, and "
            "so have no interval and no test."
        )
    if (~few).sum() > 1:
        yield (
            "Runs are ordered by the lower limit, and compared on the items that both were asked, by an exact test "
            "that swaps their outcomes within whole clusters and takes unknown outcomes against the leading run, with "
            "Holm's correction [@holm1979]."
        )


def _libraries(manifest: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A manifest lists them all, whichever the back end used."""
    used = {"openai": ("openai",), "transformers": ("torch", "transformers"), "matcher": ("torch",)}
    wanted = ("mapreason", *used.get(manifest.get("settings", {}).get("backend"), ()))
    return ((name, number) for name, number in manifest.get("libraries", {}).items() if name in wanted)


def _plain(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"file", "digest"}:
        return Path(value["file"].rpartition(":")[2]).name
    if isinstance(value, str) and "://" in value:  # The rest of an address may hold a secret.
        return urlsplit(value).hostname or ""
    if isinstance(value, dict):
        parts = (
            f"{key} ({_plain(each)})" if isinstance(each, dict) else f"{key} {_plain(each)}"
            for key, each in sorted(value.items(), key=lambda pair: pair[0] != "name")
            if key != "base_url" and each not in (None, [])
        )
        return ", ".join(part.removeprefix("name ") for part in parts)
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    return Path(value).name if isinstance(value, str) and value.startswith("/") else str(value)


def _and(names: Iterable[str]) -> str:
    *first, last = list(names) or [""]
    return f"{', '.join(first)} and {last}" if first else last
