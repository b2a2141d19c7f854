"""Finding a model's files, and telling one version of them from another, without loading torch."""

from pathlib import Path

from .._errors import InputError
from .._files import file_digest, fingerprint
from .._paths import find

# Hub repositories also hold ONNX and other exports, several times the size of the weights.
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


def weights_folder(model: str, revision: str | None = None, files: list[str] = MODEL_FILES) -> Path:
    """The folder named `model`, or else the hub model of that name, whose `files` are downloaded on first use."""
    if find(model).is_dir():
        return find(model)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars, logging

    logging.set_verbosity_error()
    try:
        # The hub's stacked bars would be left behind in notebooks, even when there is nothing to download.
        with disable_progress_bars():
            return Path(snapshot_download(model, revision=revision, allow_patterns=files))
    except (OSError, ValueError) as error:
        raise InputError(
            f"the model '{model}' is not a folder and could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check its name and the network, or give the folder of a copy."
        ) from None


def weights_version(folder: Path) -> str:
    """A hub snapshot's repository and commit, or a digest of any other folder's model files."""
    if folder.parent.name == "snapshots":
        return f"{folder.parents[1].name.removeprefix('models--').replace('--', '/')}@{folder.name}"
    files = sorted(path for pattern in [*MODEL_FILES, "*.bin"] for path in folder.glob(pattern))
    return fingerprint([(path.name, file_digest(path)) for path in files])
