"""The machine that trains: whether it has the memory, and starting the processes on it.

One process, several through torchrun, or several on each node of a cluster all run the same worker, and its memory is
free again afterwards. Nothing here imports torch or loads weights.
"""

import math
import os
import re
import shutil
import socket
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import psutil

from .._io.errors import InputError, announce, progress
from .._io.files import atomic_write, find
from ..evaluation import TransformersModel, cached_folder, weights_folder
from .job import (
    JOB,
    LOG,
    NOTE_MARK,
    OUT_OF_MEMORY,
    PROJECT,
    REFUSAL,
    RESULT,
    STEP_MARK,
    WARNING_MARK,
    Job,
    OutOfMemoryError,
)
from .settings import Rl, Sft, Stage, Vllm

GIB = 2**30
FOUR_BIT_BYTES = 0.52
# A weight, its gradient, and Adam's two moments.
FULL_TUNING_COPIES = 4
# Beside its weights, vLLM needs room for its cache of keys and values.
VLLM_ROOM = 1.15
RENDEZVOUS_PORT = "29400"
FULL_BELOW_BYTES = 10_000_000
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
        processes = "1 process" if self.processes == 1 else f"{self.processes} processes"
        return (
            f"Training {size} parameters in {processes} needs at least "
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
        memory = psutil.virtual_memory().total / GIB
        if gib * settings.processes > memory:
            problem = f"This machine has {memory:.0f} GiB in all. {remedy}"
    elif not gpus:
        problem = "This machine has no NVIDIA GPU. Run it on one that has, or train a small model with `device: cpu`."
    elif len(gpus) < settings.processes:
        problem = f"Each process needs a GPU of its own, and this machine has {len(gpus)}. Lower `processes`."
    elif gib > (memory := min(gpus[: settings.processes])):
        problem = f"A GPU here has {memory:.0f} GiB. {remedy}"
    elif isinstance(settings, Rl) and settings.vllm and not settings.vllm.url:
        problem = _no_room_for_vllm(settings.vllm, gib, memory)
    return Needs(parameters, gib, settings.world_size, on_gpu, problem)


def _no_room_for_vllm(vllm: Vllm, weights_gib: float, memory_gib: float) -> str:
    """vLLM holds a second copy of the weights within its share of a GPU, and training has the rest."""
    least, most = VLLM_ROOM * weights_gib / vllm.tensor_parallel / memory_gib, 1 - weights_gib / memory_gib
    if least <= vllm.gpu_share <= most:
        return ""
    problem = f"vLLM needs a second copy of the weights, and a GPU here has {memory_gib:.0f} GiB."
    if least > most:
        return f"{problem} Both do not fit: turn rl.vllm off, or give it a server on another GPU."
    return f"{problem} Set rl.vllm.gpu_share above {least:.2f} and well below {most:.2f}."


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


def stated_parameters(model: TransformersModel) -> int:
    """By its `parameters_b`, or else by a name such as Qwen3-VL-8B. 0 if neither tells."""
    if model.parameters_b:
        return round(model.parameters_b * 1e9)
    named = _SIZE_IN_NAME.search(Path(model.model).name)
    return round(float(named[1]) * (1e9 if named[2] in "bB" else 1e6)) if named else 0


def _parameters(model: TransformersModel) -> int:
    from safetensors import SafetensorError, safe_open

    folder = local_weights(model)
    # A stated size spares a download that the machine could not use.
    if folder is None and stated_parameters(model):
        return stated_parameters(model)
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


def launch(job: Job) -> None:
    """Run `job` to its end, with a progress bar here and all other output in its log."""
    (job.folder / REFUSAL).unlink(missing_ok=True)
    atomic_write(job.folder / JOB, _pickled(job))
    try:
        cause = _follow(job)
    finally:
        (job.folder / JOB).unlink()
    if (job.folder / REFUSAL).exists():
        refusal = (job.folder / REFUSAL).read_text(encoding="utf-8")
        if refusal == OUT_OF_MEMORY:
            raise OutOfMemoryError(
                "training ran out of GPU memory. Stop any other program on that GPU, and run again to resume; "
                "`trial: true` then finds a batch size that fits."
            )
        raise InputError(refusal)
    if not (job.folder / RESULT).exists():
        if shutil.disk_usage(job.folder).free < FULL_BELOW_BYTES:  # torch speaks only of an "unexpected pos".
            cause = f"the disk is full, so make room. {cause}"
        raise RuntimeError(f"training stopped: {cause}\nRun again to resume. The whole log: {job.folder / LOG}")


def _pickled(job: Job) -> bytes:
    """Unlike pickle, dill carries the code that it cannot import, such as a reward that was written in a notebook."""
    import dill

    # No other process can import a file that a profile names as FILE.py:NAME, so its module is hidden from dill.
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("_own_")}
    try:
        return dill.dumps(job, recurse=True)
    finally:
        sys.modules.update(hidden)


def _follow(job: Job) -> str:
    """Start the processes and wait for them. Returns the likeliest cause, should they have failed."""
    arguments = _command(job)
    try:
        process = subprocess.Popen(
            arguments,
            env=_environment(job),
            stdin=subprocess.PIPE,  # The workers end when it closes, so none outlives a killed kernel.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise InputError(f"cannot start {arguments[0]}: {error.strerror}; see `nodes` and `launcher`") from None
    last_error = ""
    bar = progress(description="GRPO" if job.reward else "SFT", unit="step")
    with process, bar, (job.folder / LOG).open("a", encoding="utf-8", buffering=1) as log:
        try:
            for line in process.stdout or ():
                log.write(line)
                if line.startswith(STEP_MARK):
                    step, bar.total = map(int, line.removeprefix(STEP_MARK).split()[:2])
                    bar.update(step - bar.n)
                elif line.startswith(NOTE_MARK):
                    announce(line.removeprefix(NOTE_MARK).strip())
                elif line.startswith(WARNING_MARK):
                    bar.clear()
                    warnings.warn(line.removeprefix(WARNING_MARK).strip(), stacklevel=5)
                elif "Error: " in line and "ChildFailedError" not in line:
                    last_error = line.strip()
            process.wait()
        finally:
            process.terminate()
    return last_error or f"its process ended with status {process.returncode}, perhaps out of memory"


def _command(job: Job) -> list[str]:
    settings, worker = job.settings, ["-m", "mapreason.training.worker", str(job.folder)]
    if settings.world_size == 1:
        return [sys.executable, *worker]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings.processes}"]
    if settings.nodes == 1:
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1", *worker]
    # A Slurm job's script runs on its first node, so the others can meet here.
    host, port = os.environ.get("MASTER_ADDR", socket.gethostname()), os.environ.get("MASTER_PORT", RENDEZVOUS_PORT)
    meeting = [f"--nnodes={settings.nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={host}:{port}"]
    return [*settings.launcher, *torchrun, *meeting, f"--rdzv-id={job.folder.name}", *worker]


def _environment(job: Job) -> dict[str, str]:
    environment = {"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ, "PYTHONUNBUFFERED": "1"}
    environment = {"WANDB_PROJECT": PROJECT, "WANDB_DIR": str(job.folder), **environment}
    # The module that holds the reward must be found there as it is here.
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)  # noqa: PTH100
    if job.on_gpu and job.settings.world_size == 1:
        # With several GPUs in sight, a lone trainer would spread its batch over them.
        index, visible = int(job.start.device.partition(":")[2] or 0), visible_gpus()
        environment["CUDA_VISIBLE_DEVICES"] = visible[index] if visible else str(index)
    return environment
