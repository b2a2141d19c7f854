"""`backend: transformers`: its settings, and finding its weights. torch is loaded only once the model runs."""

import errno
import fnmatch
import io
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr
from tqdm import tqdm

from ..._io.errors import InputError, progress
from ..._io.files import file_digest, find, fingerprint
from ..._io.settings import InputFolder
from ..models import GREEDY_QWEN, QWEN_THINKING, Model
from ..request import Backend

# Hub repositories also hold ONNX and other exports, several times the size of the weights.
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
PAPERWORK = re.compile(r"(?i)readme|licen[cs]e|notice|requirements")

# On CPUs with AVX-512 BF16, importing bitsandbytes warns of a missing kernel for a path that our back end turns off.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda record: "gemm_4bit" not in str(record.msg))


class TransformersModel(Model):
    """A model from the Hugging Face hub or a folder, run on this machine."""

    _NEUTRAL: ClassVar[set[str]] = Model._NEUTRAL | {
        *("batch_size", "device", "model", "revision", "adapter", "trained", "parameters_b")
    }

    backend: Literal["transformers"] = "transformers"
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """A name on the hub, with safetensors weights, or a folder. It is downloaded on first use, into `HF_HOME`."""
    revision: str | None = None
    """The branch, tag or commit on the hub."""
    adapter: InputFolder | None = None
    """The folder of a peft adapter."""
    trained: str = Field("", pattern=r"^([^:/\\]+:(base|sft|rl))?$")
    """`PROFILE:base`, `PROFILE:sft` or `PROFILE:rl` takes the student of a profile with the same `out`. It is asked as
    that student is, except where this entry says otherwise."""
    parameters_b: PositiveFloat | None = None
    """The model's billions of parameters. A training plan uses it if the model's `config.json` cannot be fetched."""
    scoring: Literal["generate", "letters"] = "generate"
    """`generate` lets it write. `letters` starts the reply for it and takes the most probable option, in one forward
    pass and with no reasoning."""
    image_size: Annotated[int, Field(ge=32, le=8192)] | None = None
    """The longer side of an image, in pixels; by default, the model's own. SmolVLM needs a multiple of 64, and its
    tiling is always off."""
    max_tokens: PositiveInt = 1024
    """The longest reply."""
    temperature: NonNegativeFloat = 0
    """0 always takes the likeliest token. Above 0, items are asked one at a time, each with its own seed."""
    repetition_penalty: PositiveFloat = 1
    """Above 1, replies repeat themselves less."""
    seed: NonNegativeInt = 0
    """Decides what is sampled at a temperature above 0."""
    load_in_4bit: bool = False
    """Load the weights as NF4, through bitsandbytes. For a student, this makes the training QLoRA."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU, and the checkpoint's own type on a GPU."""
    device: str = "auto"
    """Where it runs, such as `cpu` or `cuda:1`. `auto` uses a GPU if there is one."""
    batch_size: PositiveInt = 4
    """How many items are asked at once."""

    # Why the weights that `trained` names are not at hand. Reading a profile looks for them, and sets this.
    _not_trained: str = PrivateAttr("only a profile's `models`, `experiments` and `student` can name one")

    def with_trained(self, settings: dict[str, Any], why_not: str = "") -> "TransformersModel":
        """The model that `trained` names, by its `settings`. With `why_not` it can be planned for, but not asked."""
        model = self.model_copy(update=settings)
        model._not_trained = why_not
        return model

    def require_trained(self) -> None:
        if self.trained and self._not_trained:
            raise InputError(f"trained: '{self.trained}' is not at hand; {self._not_trained}")

    def describe(self) -> dict[str, Any]:
        model = Path(self.model).name + (f" + {self.adapter.name}" if self.adapter else "")
        return self._description(model, self.scoring, f"{self.image_size} px" if self.image_size else "model's own")

    def identity(self, download: bool = True) -> dict[str, Any]:
        """Without `download`, weights that are not on this machine get a name that no stored work has."""
        if download:
            self.require_trained()
        elif self.trained and self._not_trained:
            return super().identity() | {"weights": f"{self.trained}, not trained", "adapter": None}
        folder = weights_folder(self.model, self.revision) if download else cached_folder(self.model, self.revision)
        weights = weights_version(folder, self.revision) if folder else "not downloaded"
        return super().identity() | {"weights": weights, "adapter": self.adapter and weights_version(self.adapter)}

    def local_identity(self) -> dict[str, Any]:
        return self.identity(download=False)

    def same_as(self, identity: dict[str, Any], stored: dict[str, Any]) -> bool:
        if stored | {"weights": ""} != identity | {"weights": ""}:
            return False
        return same_weights(str(stored.get("weights")), identity["weights"])

    def cautions(self) -> list[str]:
        greedy = self.scoring == "generate" and not self.temperature
        return [GREEDY_QWEN] if greedy and re.search(QWEN_THINKING, self.model) else []

    def check(self) -> None:
        self.require_trained()
        weights_folder(self.model, self.revision, files=["config.json"])
        super().check()

    def open(self) -> Backend:
        from .local import Decoding, TransformersBackend

        decoding = Decoding(**self.model_dump(include=set(Decoding._fields)))
        return TransformersBackend(self.model, self.load_processor(), self.load_network(), decoding)

    def load_processor(self) -> Any:
        """The model's processor, set to pad on the left and to keep each image whole at `image_size`."""
        from .local import load_processor

        self.require_trained()
        return load_processor(self.model, weights_folder(self.model, self.revision), self.image_size)

    def load_network(self) -> Any:
        """The weights, quantised and with their adapter if the settings ask."""
        from .local import load_network

        folder = weights_folder(self.model, self.revision)
        return load_network(folder, self.device, self.dtype, self.load_in_4bit, self.adapter)

    def _why_samples_are_copies(self) -> str:
        if self.scoring == "letters":
            return "`scoring: letters` takes the likeliest letter; a solver's `jitter` varies the view"
        return "" if self.temperature else "its `temperature` is 0"


def weights_folder(model: str, revision: str | None = None, files: list[str] = MODEL_FILES) -> Path:
    """The folder named `model`, or else the hub model of that name, whose `files` are downloaded on first use."""
    if find(model).is_dir():
        return find(model)
    import httpx2
    import huggingface_hub as hub

    hub.logging.set_verbosity_error()
    try:
        # The download asks this too, but would wait for ever on a network that swallows requests.
        hub.HfApi().model_info(model, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        with progress(description=f"Downloading {Path(model).name}", unit="MB") as bar:
            return Path(hub.snapshot_download(model, revision=revision, allow_patterns=files, tqdm_class=_moving(bar)))
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError) as error:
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
    """As `weights_folder`, but None in place of a download."""
    if find(model).is_dir():
        return find(model)
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        return Path(snapshot_download(model, revision=revision, allow_patterns=files, local_files_only=True))
    return None


def _moving(bar: tqdm) -> type[tqdm]:
    """The hub's stacked bars would be left behind in notebooks, so they are hidden and only move our `bar`."""

    class Hidden(tqdm):
        def __init__(self, *given: Any, **options: Any) -> None:
            super().__init__(*given, **options | {"file": io.StringIO(), "position": 0, "mininterval": 60})

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            if self.unit == "B" and self.n // 10**6 > bar.n:
                bar.total = self.total // 10**6 if self.total else None
                bar.update(self.n // 10**6 - bar.n)

    return Hidden


def weights_version(folder: Path, revision: str | None = None) -> str:
    """A hub snapshot's repository and commit, or a digest of any other folder's model files.

    Cached commits with the same model files all go by the first to be downloaded, unless `revision` names one itself.
    """
    if not folder.match("models--*/snapshots/*"):
        files = sorted(path for pattern in [*MODEL_FILES, "*.bin"] for path in folder.glob(pattern))
        return fingerprint([(path.name, file_digest(path)) for path in files])
    repository = folder.parents[1].name.removeprefix("models--").replace("--", "/")
    others = [each for each in folder.parent.iterdir() if each != folder]
    if others and revision != folder.name and (files_here := _cached_files(folder)):
        alike = [each for each in others if _cached_files(each) == files_here]
        folder = min([folder, *alike], key=lambda each: min(path.lstat().st_mtime for path in each.iterdir()))
    return f"{repository}@{folder.name}"


def same_weights(one: str, other: str) -> bool:
    """Whether two versions are commits of one hub model with the same model files, by the cache or else by the hub."""
    model, _, first = one.partition("@")
    other_model, _, second = other.partition("@")
    if model != other_model or not first:
        return False
    snapshots = [cached_folder(model, commit) for commit in (first, second)]
    files = [_cached_files(snapshot) if snapshot else {} for snapshot in snapshots]
    if not all(files):
        files = [_listed_files(model, commit) for commit in (first, second)]
    return all(files) and files[0] == files[1]


def _cached_files(snapshot: Path) -> dict[str, str]:
    # The cache links each file to a blob that is named for its content, except where it cannot make links.
    paths = [path for path in snapshot.glob("*") if path.is_file()]
    return _model_files({path.name: path.readlink().name if path.is_symlink() else file_digest(path) for path in paths})


def _listed_files(model: str, commit: str) -> dict[str, str]:
    import httpx2
    from huggingface_hub import HfApi, constants

    try:
        info = HfApi().model_info(model, revision=commit, files_metadata=True, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError):
        return {}
    top_level = [each for each in info.siblings or [] if "/" not in each.rfilename]
    return _model_files({each.rfilename: each.blob_id or commit for each in top_level})


def _model_files(digests: dict[str, str]) -> dict[str, str]:
    """Of files' `digests` by name, those that shape replies. Empty if no weights are among them."""
    weights = fnmatch.filter(digests, "*.safetensors") or fnmatch.filter(digests, "*.bin")
    if not weights:
        return {}
    names = [name for pattern in MODEL_FILES for name in fnmatch.filter(digests, pattern) if not PAPERWORK.match(name)]
    return {name: digests[name] for name in [*names, *weights]}
