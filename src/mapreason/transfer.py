"""Scoring a model on other benchmarks through lmms-eval, which runs in an environment of its own."""

import json
import os
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import yaml
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from ._io.errors import InputError, progress
from ._io.files import atomic_write, file_digest, find, fingerprint, lock_folder, read_text
from ._io.settings import InputFolder, Settings
from .evaluation import weights_version
from .tasks import TransferSet, distinct_names

__all__ = ["LmmsEval", "Transfer", "read_lmms_results", "run_lmms_eval"]

RESULTS, LOG = "results.json", "lmms-eval.log"
SIMPLE = "--force_simple"
COLUMNS = ["task", "metric", "value", "n"]
# The tasks that load their data only with a hub token in lmms-eval 0.7.3, for when we cannot find its task files.
KNOWN_TO_NEED_ONE = ("mme", "mmstar")


class LmmsEval(Settings):
    """How to run lmms-eval, which lives in an environment of its own."""

    python: str
    """The Python of the environment in which lmms-eval is installed."""
    tasks: list[str] = Field(["mmmu_val", "mme", "mmstar", "mindcube_full"], min_length=1)
    """The names of its tasks. Each is run once for each stage of the student, and kept."""
    wrapper: str = "qwen3_vl"
    """Its `--model`, which names the kind of model. It has none for SmolVLM."""
    model_args: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """Added to its `--model_args`, as in `{max_pixels: 409600}`."""
    include_path: InputFolder | None = None
    """A folder of your own task files."""
    limit: PositiveInt | None = None
    """The most questions of each task. By default, all."""
    batch_size: PositiveInt = 1
    """Its `--batch_size`."""

    def interpreter(self) -> Path:
        """The file that `python` names. It need exist only when there is something to run."""
        if not find(self.python).is_file():
            raise InputError(f"transfer.lmms_eval.python: there is no {self.python}; see docs/training.md to make it")
        return find(self.python)

    def check(self) -> None:
        """Raise InputError now for what would stop lmms-eval after hours of training: no interpreter, or no token."""
        refuse_without_token(self.tasks, self.interpreter(), self.include_path, KNOWN_TO_NEED_ONE)


class Transfer(Settings):
    """The other benchmarks on which the base and adapted models are scored."""

    lmms_eval: LmmsEval | None = None
    """Benchmarks that lmms-eval runs."""
    datasets: Annotated[list[TransferSet], AfterValidator(distinct_names)] = Field(default_factory=list)
    """Sets that we score ourselves. Only the columns that an entry names are read, `scoring` is `generate` unless it
    says otherwise, and an integer answer counts the options from 0."""
    arrow_counts: NonNegativeInt = 0
    """Adds a set of this many test maps, which asks how many arrows each has."""
    swapped_sides: NonNegativeInt = 0
    """Adds this many questions of the rung `road`, asked as a lesson asks them and with their two options swapped."""


def run_lmms_eval(weights: Path | str, settings: LmmsEval, folder: Path | str) -> pd.DataFrame:
    """Score the model in the folder `weights` on each task, as `read_lmms_results` gives them.

    Each task has its own folder under `folder`, with lmms-eval's log and replies, and is not run twice.
    """
    weights = Path(weights)
    own_tasks = sorted(settings.include_path.rglob("*")) if settings.include_path else []
    identity = [
        weights_version(weights),
        settings.model_dump(mode="json", include={"wrapper", "model_args", "limit"}),
        [(path.name, file_digest(path)) for path in own_tasks if path.is_file() and path.suffix != ".pyc"],
    ]
    outputs = {}
    for task in settings.tasks:
        key = fingerprint(identity, task, SIMPLE) if _needs_simple(settings, task) else fingerprint(identity, task)
        outputs[task] = Path(folder).absolute() / f"lmms-eval-{key[:12]}"
    if pending := [task for task, output in outputs.items() if not _has_result(output)]:
        refuse_without_token(pending, settings.interpreter(), settings.include_path)
    tables = []
    for task in progress(settings.tasks, description="lmms-eval", unit="task"):
        output = outputs[task]
        if not _has_result(output):
            _run(_command(weights, settings, task, output), task, output)
        tables.append(read_lmms_results(output / RESULTS))
    return pd.concat(tables, ignore_index=True)


def _needs_simple(settings: LmmsEval, task: str) -> bool:
    """Whether to use a wrapper's "simple" form, which sends every image of a question, within the pixel limits.

    Its "chat" form sends MindCube's images only at <image> marks, which those prompts lack, and limits only videos.
    """
    return "mindcube" in task.lower() or bool({"min_pixels", "max_pixels"} & settings.model_args.keys())


def _command(weights: Path, settings: LmmsEval, task: str, output: Path) -> list[str]:
    model_args = [f"{key}={value}" for key, value in {"pretrained": weights, **settings.model_args}.items()]
    if broken := [each for each in model_args if "," in each]:
        raise InputError(f"lmms-eval cannot take a comma in {broken[0]}")
    options = {"model": settings.wrapper, "model_args": ",".join(model_args), "tasks": task, "output_path": output}
    options |= {"batch_size": settings.batch_size, "limit": settings.limit, "include_path": settings.include_path}
    given = [part for key, value in options.items() if value for part in (f"--{key}", str(value))]
    if _needs_simple(settings, task):
        given.append(SIMPLE)
    return [str(settings.interpreter()), "-m", "lmms_eval", *given, "--log_samples"]


def _run(command: list[str], task: str, output: Path) -> None:
    # Our own packages must not hide those of its environment, nor a notebook's plotting back end upset it.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MPLBACKEND")}
    # lmms-eval prints HF_TOKEN in its log. The hub's client also reads this older name, which lmms-eval leaves alone.
    if token := environment.pop("HF_TOKEN", ""):
        environment["HUGGING_FACE_HUB_TOKEN"] = token
    held: list[int] = []
    with lock_folder(output, held.append), (output / LOG).open("wb") as log:
        # It outlives a killed kernel, and then holds the lock itself, so that no second copy starts beside it.
        inherited = held if os.name == "posix" else []
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=inherited)
    # It ends with status 0 even when it has failed, so only a result file tells of success.
    if not _has_result(output):
        lines = (output / LOG).read_text(encoding="utf-8", errors="replace").strip().splitlines() or ["no output"]
        cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
        raise RuntimeError(f"lmms-eval gave no result for {task}: {cause}\nThe whole log: {output / LOG}")


def _has_result(output: Path) -> bool:
    """Whether a whole result is there, under our name for it. One that came after we were killed counts too."""
    for path in [output / RESULTS, *sorted(output.rglob("*_results.json"), reverse=True)]:
        with suppress(InputError):
            read_lmms_results(path)
            atomic_write(output / RESULTS, path.read_bytes())
            return True
    return False


def read_lmms_results(path: Path | str) -> pd.DataFrame:
    """The `task`, `metric`, `value` and `n` in one of lmms-eval's result files. Values keep its scale."""
    rows = []
    try:
        stored = json.loads(read_text(Path(path)))
        for task, metrics in stored["results"].items():
            n = stored.get("n-samples", {}).get(task, {}).get("effective")
            for key, value in metrics.items():
                metric, _, reply_filter = key.partition(",")
                if reply_filter and "_stderr" not in metric and type(value) in (int, float):
                    rows.append((task, metric if reply_filter == "none" else key, float(value), n))
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: not a result file of lmms-eval, whose name ends in _results.json") from None
    if not rows:
        raise InputError(f"{path}: there is no score in it")
    return pd.DataFrame(rows, columns=COLUMNS)


def refuse_without_token(tasks: Iterable[str], python: Path, own: Path | None, assumed: Collection[str] = ()) -> None:
    """Refuse `tasks` whose files, in `own` or beside `python`, ask for a token when there is none.

    A task whose file is not found needs one if it is among `assumed`.
    """
    from huggingface_hub import get_token

    # Offline, the data comes from the cache.
    offline = (os.environ.get(name, "").upper() for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"))
    if any(value in ("1", "ON", "YES", "TRUE") for value in offline) or get_token():
        return
    folders = [*filter(None, [own]), *python.parent.parent.glob("lib/python*/site-packages/lmms_eval/tasks")]
    texts = {path: path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.yaml"))}

    def needs_one(task: str, within: tuple[str, ...] = ()) -> bool:
        for config in (_config(path) for path, text in texts.items() if task.encode() in text):
            members = config.get("task")
            if members == task:
                arguments = config.get("dataset_kwargs")
                return isinstance(arguments, dict) and str(arguments.get("token")).lower() == "true"
            if config.get("group") == task and isinstance(members, list) and task not in within:
                return any(needs_one(each, (*within, task)) for each in members if isinstance(each, str))
        return task in assumed

    if needing := [task for task in tasks if needs_one(task)]:
        raise InputError(
            f"lmms-eval loads {' and '.join(needing)} only with a Hugging Face token, and there is none. Set HF_TOKEN "
            "or run `hf auth login` (a free read token will do), or change transfer.lmms_eval.tasks."
        )


def _config(path: Path, depth: int = 0) -> dict[str, Any]:
    """A task file over those that it includes. One that cannot be read is left for lmms-eval to report."""
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)  # All text, so `!function` names no code.
    except (OSError, yaml.YAMLError):
        return {}
    if not isinstance(config, dict):
        return {}
    included = config.get("include", []) if depth < 10 else []
    for name in [included] if isinstance(included, str) else included:
        config = _config(path.parent / name, depth + 1) | config
    return config
