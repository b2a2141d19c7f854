"""The rows of an image-question data set, wherever it is stored, and its images as files."""

import glob
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from .._core.errors import InputError
from .._core.files import read_text, write_whole
from .._core.paths import find
from .._core.tables import read_table
from ._settings import QuestionSet


def open_rows(settings: QuestionSet) -> Sequence[dict[str, Any]]:
    """The rows, read only when asked for where the format allows, with no image decoded."""
    path = find(settings.path)
    if path.suffix.lower() in (".csv", ".tsv"):
        return read_table(path, [column_key(settings.answer)]).to_dict("records")
    if path.suffix.lower() == ".jsonl":
        return [_json_row(path, *line) for line in enumerate(read_text(path).split("\n"), start=1) if line[1].strip()]
    return _dataset(settings, path)


def column_key(name: str) -> str:
    """A column's name without the differences of letter case and spacing that a spreadsheet brings."""
    return "_".join(name.lower().replace("-", " ").split())


def _json_row(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(line), dict):
            return row
    except ValueError:
        pass
    raise InputError(f"{path}, line {number}: not a JSON object")


def _dataset(settings: QuestionSet, path: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        if path.suffix.lower() == ".parquet":
            opened = datasets.Dataset.from_parquet(glob.escape(str(path)))
        elif (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            opened = datasets.load_from_disk(path)
        else:
            opened = datasets.load_dataset(str(path) if path.is_dir() else settings.path, settings.subset)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        unreadable = isinstance(error, datasets.exceptions.DatasetGenerationError)
        cause = f"a file of it is damaged or has no rows ({error.__cause__})" if unreadable else str(error)
        if path.is_dir() and glob.escape(str(path.resolve())) != str(path.resolve()):
            cause = "`datasets` cannot read a folder whose path holds *, ? or [; move it, or name one Parquet file"
        raise InputError(f"{settings.name}: '{settings.path}' could not be opened: {cause}") from None
    if isinstance(opened, dict):
        if settings.split not in opened and (settings.split or len(opened) > 1):
            raise InputError(f"{settings.name}: set `split` to one of {', '.join(opened)}")
        opened = opened[settings.split or next(iter(opened))]
    undecoded = datasets.Image(decode=False)
    for name, feature in opened.features.items():
        if isinstance(feature, datasets.Image):
            opened = opened.cast_column(name, undecoded)
        elif isinstance(getattr(feature, "feature", None), datasets.Image):
            opened = opened.cast_column(name, datasets.List(undecoded))
    return opened


def image_files(value: Any, base: Path, folder: Path) -> list[Path]:
    """The images in one cell: none, one or a list, each a path from `base`, or bytes that are kept in `folder`."""
    if isinstance(value, list):
        return [path for each in value for path in image_files(each, base, folder)]
    if isinstance(value, dict):
        return image_files(value.get("bytes") or value.get("path"), base, folder)
    if isinstance(value, bytes):
        kind = str(Image.open(io.BytesIO(value)).format).lower()
        path = folder / f"{hashlib.sha256(value).hexdigest()[:16]}.{kind}"
        write_whole(path, value)
        return [path]
    return [base / str(value)] if value else []
