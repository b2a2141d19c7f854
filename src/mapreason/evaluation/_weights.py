"""Finding a model's files, and telling one version of them from another, without loading torch."""

import errno
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._errors import InputError
from .._files import file_digest, fingerprint
from .._paths import find
from .._progress import progress

# Hub repositories also hold ONNX and other exports, several times the size of the weights.
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


def weights_folder(model: str, revision: str | None = None, files: list[str] = MODEL_FILES) -> Path:
    """The folder named `model`, or else the hub model of that name, whose `files` are downloaded on first use."""
    if find(model).is_dir():
        return find(model)
    import httpx2

    try:
        return _download(model, revision, files)
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError) as error:
        # The hub's client falls back on its cache for some faults only, and not for a proxy's or a sign-in page.
        if cached := cached_folder(model, revision, files):
            return cached
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES):
            advice = f"{error.strerror}: make room for it, or set HF_HOME to another folder"
        else:
            advice = "Check its name and the network, or give the folder of a copy"
        raise InputError(
            f"the model '{model}' is not a folder and could not be downloaded from huggingface.co "
            f"({type(error).__name__}). {advice}."
        ) from None


def cached_folder(model: str, revision: str | None, files: list[str] = MODEL_FILES) -> Path | None:
    """The folder of a hub model whose `files` have been downloaded before."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        return Path(snapshot_download(model, revision=revision, allow_patterns=files, local_files_only=True))
    return None


def _download(model: str, revision: str | None, files: list[str]) -> Path:
    from huggingface_hub import HfApi, constants, snapshot_download
    from huggingface_hub.utils import logging

    logging.set_verbosity_error()
    # The download asks this too, but would wait for ever on a network that swallows requests.
    HfApi().model_info(model, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    shown = progress(description=f"Downloading {Path(model).name}", unit="MB")

    class Hidden(tqdm):
        """The hub's stacked bars would be left behind in notebooks, so they only move ours."""

        def __init__(self, *given: Any, **options: Any) -> None:
            super().__init__(*given, **options | {"file": io.StringIO(), "position": 0, "mininterval": 60})

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            if self.unit == "B" and self.n // 10**6 > shown.n:
                shown.total = self.total // 10**6 if self.total else None
                shown.update(self.n // 10**6 - shown.n)

    with shown:
        return Path(snapshot_download(model, revision=revision, allow_patterns=files, tqdm_class=Hidden))


def weights_version(folder: Path) -> str:
    """A hub snapshot's repository and commit, or a digest of any other folder's model files."""
    if folder.match("models--*/snapshots/*"):
        return f"{folder.parents[1].name.removeprefix('models--').replace('--', '/')}@{folder.name}"
    files = sorted(path for pattern in [*MODEL_FILES, "*.bin"] for path in folder.glob(pattern))
    return fingerprint([(path.name, file_digest(path)) for path in files])
