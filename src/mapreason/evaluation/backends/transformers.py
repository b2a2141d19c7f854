"""`backend: transformers`: its settings, and finding its weights. Neither loads torch."""

import errno
import fnmatch
import io
import logging
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from tqdm import tqdm

from ..._io.errors import InputError, progress
from ..._io.files import atomic_write, file_digest, find, fingerprint
from ..._io.settings import InputFolder
from ..models import GREEDY_QWEN, QWEN_THINKING, Model
from ..rehearsal import is_dry_run
from ..request import Backend

# Finding a model's files, and telling one version of them from another, without loading torch.

# Hub repositories also hold ONNX and other exports, several times the size of the weights.
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
PAPERWORK = re.compile(r"(?i)readme|licen[cs]e|notice|requirements")
FIRST_COMMITS = ".mapreason"


def weights_folder(model: str, revision: str | None = None, files: list[str] = MODEL_FILES) -> Path:
    """The folder named `model`, or else the hub model of that name, whose `files` are downloaded on first use."""
    if find(model).is_dir():
        return find(model)
    if is_dry_run():
        return cached_folder(model, revision, files) or Path(model)
    import httpx2

    _note_cached(model, revision)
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


def weights_version(folder: Path, revision: str | None = None) -> str:
    """A hub snapshot's repository and commit, or a digest of any other folder's model files.

    Commits with the same model files all go by the first that was used here, unless `revision` asks for one itself.
    """
    if folder.match("models--*/snapshots/*"):
        commit = folder.name if revision == folder.name else _first_commit(folder)
        return f"{folder.parents[1].name.removeprefix('models--').replace('--', '/')}@{commit}"
    files = sorted(path for pattern in [*MODEL_FILES, "*.bin"] for path in folder.glob(pattern))
    return fingerprint([(path.name, file_digest(path)) for path in files])


def same_weights(one: str, other: str) -> bool:
    """Whether two versions are commits of one hub model with the same model files, by the cache or else by the hub."""
    (model, _, first), (also, _, second) = one.partition("@"), other.partition("@")
    if model != also or not first:
        return False
    found = [_content(_cached_files(_snapshots(model) / commit)) for commit in (first, second)]
    if not (all(found) or is_dry_run()):
        found = [_content(_listed_files(model, commit)) for commit in (first, second)]
    return all(found) and found[0] == found[1]


def _snapshots(model: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "snapshots")


def _note_cached(model: str, revision: str | None) -> None:
    """Before a download brings a new commit, note those that stored work may name: the latest in use comes first."""
    with suppress(OSError):
        in_use = cached_folder(model, revision)
        for folder in sorted(_snapshots(model).iterdir(), key=lambda each: (each != in_use, -each.stat().st_mtime)):
            _first_commit(folder)


def _first_commit(snapshot: Path) -> str:
    """The commit under which this snapshot's model files were first met. It is noted beside the cached model."""
    if not (content := _content(_cached_files(snapshot))):
        return snapshot.name
    note = snapshot.parents[1] / FIRST_COMMITS / content
    with suppress(OSError):  # A cache that cannot be written tells commits apart, which costs only time.
        if not (note.exists() or is_dry_run()):
            atomic_write(note, snapshot.name)
        return note.read_text(encoding="ascii", errors="replace") or snapshot.name
    return snapshot.name


def _content(files: dict[str, str]) -> str:
    """A digest of the files that shape replies, from each file's own. Empty if no weights are among them."""
    weights = next(filter(None, (fnmatch.filter(files, kind) for kind in ("*.safetensors", "*.bin"))), [])
    names = {name for kind in MODEL_FILES for name in fnmatch.filter(files, kind) if not PAPERWORK.match(name)}
    return fingerprint({name: files[name] for name in {*names, *weights}}) if weights else ""


def _cached_files(snapshot: Path) -> dict[str, str]:
    # The cache links each file to a blob that is named for its content, except where it cannot make links.
    return {
        path.name: path.readlink().name if path.is_symlink() else _copy_digest(path, path.stat().st_mtime_ns)
        for path in snapshot.glob("*")
        if path.is_file()
    }


@cache
def _copy_digest(path: Path, changed: int) -> str:
    return file_digest(path)


def _listed_files(model: str, commit: str) -> dict[str, str]:
    import httpx2
    from huggingface_hub import HfApi, constants

    with suppress(OSError, ValueError, RuntimeError, httpx2.HTTPError):
        info = HfApi().model_info(model, revision=commit, files_metadata=True, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return {each.rfilename: each.blob_id or commit for each in info.siblings or [] if "/" not in each.rfilename}
    return {}


# The settings.

# On CPUs with AVX-512 BF16, importing bitsandbytes warns of a missing kernel for a path that our back end turns off.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda record: "gemm_4bit" not in str(record.msg))


class TransformersModel(Model):
    """A model from the Hugging Face hub or a folder, run on this machine."""

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {"batch_size", "device", "model", "revision", "adapter"}

    backend: Literal["transformers"] = "transformers"
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    revision: str | None = None
    adapter: InputFolder | None = None
    scoring: Literal["generate", "letters"] = "generate"
    image_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    max_tokens: PositiveInt = 1024
    temperature: NonNegativeFloat = 0
    repetition_penalty: PositiveFloat = 1
    seed: NonNegativeInt = 0
    load_in_4bit: bool = False
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    batch_size: PositiveInt = 4

    def describe(self) -> dict[str, Any]:
        model = Path(self.model).name + (f" + {self.adapter.name}" if self.adapter else "")
        return self._description(model, self.scoring, f"{self.image_size} px" if self.image_size else "model's own")

    def identity(self) -> dict[str, Any]:
        weights = weights_version(weights_folder(self.model, self.revision), self.revision)
        return super().identity() | {"weights": weights, "adapter": self.adapter and weights_version(self.adapter)}

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        return stored | {"weights": ""} == identity | {"weights": ""} and same_weights(
            str(stored.get("weights")), identity["weights"]
        )

    def cautions(self) -> list[str]:
        greedy = self.scoring == "generate" and not self.temperature
        return [GREEDY_QWEN] if greedy and re.search(QWEN_THINKING, self.model) else []

    def check(self) -> None:
        weights_folder(self.model, self.revision, files=["config.json"])
        super().check()

    def open(self) -> Backend:
        from .local import TransformersBackend

        return TransformersBackend(self)

    def _why_samples_are_copies(self) -> str:
        if self.scoring == "letters":
            return "`scoring: letters` takes the likeliest letter; a solver's `jitter` varies the view"
        return "" if self.temperature else "its `temperature` is 0"
