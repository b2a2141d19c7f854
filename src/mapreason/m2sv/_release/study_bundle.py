"""The authors' human-study bundle: its items, people's timed answers, and some models' letters."""

import json
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import read_text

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
