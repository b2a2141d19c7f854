"""What a training run needs and what this machine has, found without torch and without loading weights."""

import math
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from .._core.errors import InputError
from .._core.paths import find
from ..evaluation._backends.transformers_model import TransformersModel
from ..evaluation._backends.weights import cached_folder, weights_folder
from ._settings import Sft, Stage

GIB = 2**30
FOUR_BIT_BYTES = 0.52
# A weight, its gradient, and Adam's two moments.
FULL_TUNING_COPIES = 4
_SIZE_IN_NAME = re.compile(r"(?i)(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])")


@dataclass(frozen=True)
class Needs:
    """The least memory that each process needs, in GiB, and the `problem` if this machine plainly lacks it."""

    parameters: int
    gib: float
    processes: int
    on_gpu: bool
    problem: str

    def __str__(self) -> str:
        size = (
            f"{self.parameters / 1e9:.1f} billion" if self.parameters >= 1e9 else f"{self.parameters / 1e6:.3g} million"
        )
        return (
            f"Training {size} parameters in {self.processes} process{'es' * (self.processes > 1)} needs at least "
            f"{self.gib:.1f} GiB of {'GPU' if self.on_gpu else 'main'} memory for each, before activations."
        )

    def check(self) -> None:
        if self.problem:
            raise InputError(f"{self} {self.problem}")


def needs(model: TransformersModel, settings: Stage) -> Needs:
    """A lower bound on what training `model` needs. A run that passes can still run out of memory on long batches."""
    full = isinstance(settings, Sft) and settings.method == "full"
    if full and (model.load_in_4bit or model.adapter):
        raise InputError("sft.method is 'full', which cannot start from 4-bit weights or an adapter; use 'lora'")
    gpus = gpu_memory()
    on_gpu = model.device.startswith("cuda") or (model.device == "auto" and bool(gpus))
    width = 4 if model.dtype == "float32" or (model.dtype == "auto" and not on_gpu) else 2
    parameters = _parameters(model)
    gib = parameters * (FOUR_BIT_BYTES if model.load_in_4bit else width * (FULL_TUNING_COPIES if full else 1)) / GIB
    remedy = "Use a larger machine, a smaller model, or LoRA with `load_in_4bit: true`."
    problem = ""
    if not on_gpu:
        if gib * settings.processes > (memory := psutil.virtual_memory().total / GIB):
            problem = f"This machine has {memory:.0f} GiB in all. {remedy}"
    elif not gpus:
        problem = "This machine has no NVIDIA GPU. Run it on one that has, or train a small model with `device: cpu`."
    elif len(gpus) < settings.processes:
        problem = f"Each process needs a GPU of its own, and this machine has {len(gpus)}. Lower `processes`."
    elif gib > (memory := min(gpus[: settings.processes])):
        problem = f"A GPU here has {memory:.0f} GiB. {remedy}"
    return Needs(parameters, gib, settings.world_size, on_gpu, problem)


def visible_gpus() -> list[str] | None:
    """The devices that CUDA_VISIBLE_DEVICES lists, or None when it leaves them all visible."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if listed is None else [name for name in listed.replace(" ", "").split(",") if name not in ("", "-1")]


def gpu_memory() -> list[float]:
    """The GiB of each NVIDIA GPU that this process may use. One that does not tell its size counts as boundless."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    sizes = {str(index): int(line) / 1024 if line.strip().isdigit() else math.inf for index, line in enumerate(lines)}
    visible = visible_gpus()
    return [sizes.get(name, max(sizes.values())) for name in (sizes if visible is None else visible) if sizes]


def local_weights(model: TransformersModel) -> Path | None:
    """The model's folder, if its weights are on this machine already."""
    if find(model.model).is_dir():
        return find(model.model)
    folder = cached_folder(model.model, model.revision)
    return folder if folder and any(folder.glob("*.safetensors")) else None


def _parameters(model: TransformersModel) -> int:
    from safetensors import SafetensorError, safe_open

    folder = local_weights(model)
    # The size in a name such as Qwen3-VL-8B spares a download that the machine could not use.
    if folder is None and (named := _SIZE_IN_NAME.search(Path(model.model).name)):
        return round(float(named[1]) * (1e9 if named[2] in "bB" else 1e6))
    total = 0
    for path in (folder or weights_folder(model.model, model.revision)).glob("*.safetensors"):
        try:
            with safe_open(path, "np") as file:
                total += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
        except SafetensorError:
            raise InputError(f"{path}: not a whole safetensors file; download it again") from None
    if not total:
        raise InputError(f"{model.model}: there are no .safetensors weights in it")
    return total
