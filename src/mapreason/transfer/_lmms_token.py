"""Which of lmms-eval's tasks load their data only with a token for the Hugging Face hub."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import yaml

from .._core.errors import InputError

# As in lmms-eval 0.7.3, for an environment whose task files we cannot find.
KNOWN_TO_NEED_ONE = ("mme", "mmstar")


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
