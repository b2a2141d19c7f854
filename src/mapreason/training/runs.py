"""Starting, resuming, reusing and exporting training runs."""

import gc
import inspect
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import warnings
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd
import psutil

from .._io import formats
from .._io.errors import InputError, announce, progress
from .._io.files import atomic_write, find, fingerprint, lock_folder, locked
from .._io.own_code import being_called, load_function, watched
from .._io.own_files import inputs
from ..evaluation import TransformersModel, cached_folder, image_digests, refuse_damaged, weights_folder
from .job import (
    JOB,
    LOG,
    LOST_RESULT,
    MANIFEST,
    NOTE_MARK,
    PROJECT,
    REFUSAL,
    RESULT,
    REWARD,
    STEP_MARK,
    WARNING_MARK,
    Job,
    Reward,
    Row,
    Trained,
    checkpoint,
    read_trained,
    refuse_unschedulable,
    saved_steps,
)
from .settings import Rl, Sft, Stage

# What a training run needs and what this machine has, found without torch and without loading weights.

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


# Starting the processes that train: one, several through torchrun, or several on each node of a cluster.
#
# Even one gets a process of its own. The same code then runs at every scale, and its memory is free again afterwards.

RENDEZVOUS_PORT = "29400"
FULL_BELOW_BYTES = 10_000_000


def launch(job: Job) -> None:
    """Run `job` to its end, with a progress bar here and all other output in its log."""
    import dill

    (job.folder / REFUSAL).unlink(missing_ok=True)
    # Unlike pickle, dill can carry a reward that was written in a notebook.
    atomic_write(job.folder / JOB, dill.dumps(job, recurse=True))
    try:
        cause = _follow(job)
    finally:
        (job.folder / JOB).unlink()
    if (job.folder / REFUSAL).exists():
        raise InputError((job.folder / REFUSAL).read_text(encoding="utf-8"))
    if not (job.folder / RESULT).exists():
        if shutil.disk_usage(job.folder).free < FULL_BELOW_BYTES:  # torch speaks only of an "unexpected pos".
            cause = f"the disk is full, so make room. {cause}"
        raise RuntimeError(f"training stopped: {cause}\nRun again to resume. The whole log: {job.folder / LOG}")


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
    errors: deque[str] = deque(maxlen=1)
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
                    errors.append(line.strip())
            process.wait()
        finally:
            process.terminate()
    return errors[0] if errors else f"its process ended with status {process.returncode}, perhaps out of memory"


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


# Finding a training run's folder from all that shapes it, and then reusing, resuming or starting it.

REQUEST_COLUMNS = ["id", "prompt", "images"]
LIBRARIES = ("mapreason", "torch", "transformers", "trl", "peft", "bitsandbytes")
# The rest of a model's settings say only how it is asked.
SHAPES_TRAINING = ("weights", "adapter", "image_size", "load_in_4bit", "dtype")


def sft(
    start: TransformersModel,
    train: pd.DataFrame,
    validation: pd.DataFrame,
    settings: Sft,
    folder: Path | str,
    seed: int = 0,
) -> Trained:
    """Teach `start` to write each row's `completion`, in a folder of the run's own under `folder`.

    Rows are requests as `evaluation.evaluate` takes them, with `id`, `prompt`, `images` and perhaps a `system` prompt.
    Without `validation` rows there is no early stopping. A finished run is reused, and an interrupted one goes on from
    its last checkpoint. With a `settings.curriculum`, each training row also has a `difficulty`, from 0 to 1, and
    with `settings.balance` an `answer`.
    """
    columns = [*REQUEST_COLUMNS, "completion"]
    ordering = {"difficulty": settings.curriculum, "answer": settings.balance}
    rows = _rows(train, columns, columns + [name for name, is_used in ordering.items() if is_used and name in train])
    held_out = _rows(validation.iloc[: settings.validation_limit], columns, columns) if len(validation) else []
    if shared := {row["id"] for row in rows} & {row["id"] for row in held_out}:
        raise InputError(f"example {min(shared)} is in both the training and the validation examples")
    for row in (*rows, *held_out):
        if not (isinstance(row["completion"], str) and row["completion"].strip()):
            raise InputError(f"example {row['id']} has no completion to learn")
    return _train(start, settings, rows, held_out, None, Path(folder), seed)


def grpo(
    start: TransformersModel, requests: pd.DataFrame, reward: Reward, settings: Rl, folder: Path | str, seed: int = 0
) -> Trained:
    """Raise the `reward(reply, row)` that `start` earns on `requests`, with a KL term that holds it near `start`.

    `row` is the request with all its columns. A reply cut off at `settings.max_tokens` earns 0. The adapter of `start`
    is trained further, as a copy; without one, a new one is made. Runs are reused and resumed as in `sft`, unless
    the reward has changed, or any value, helper, module or file of yours that it reads.
    """
    if not callable(reward):
        raise InputError("a reward must be a function of a reply and its row")
    rows = _rows(requests, REQUEST_COLUMNS, list(requests))
    if len(rows) < (prompts := settings.replies_at_once // settings.generations):
        raise InputError(f"GRPO draws replies to {prompts} prompts at once, but has only {len(rows)}; lower the batch")
    return _train(start, settings, rows, [], reward, Path(folder), seed)


def _rows(table: pd.DataFrame, required: list[str], kept: list[str]) -> list[Row]:
    if table.empty:
        raise InputError("there are no examples to train on")
    if absent := [name for name in required if name not in table]:
        raise InputError(f"the examples lack the column(s) {', '.join(absent)}")
    systems = table["system"].fillna("") if "system" in table else [""] * len(table)
    plain = json.loads(table[kept].drop(columns="images").to_json(orient="records", default_handler=str))
    images = [[str(Path(path).absolute()) for path in paths] for paths in table["images"]]
    return [
        row | {"images": paths} | ({"system": str(system)} if system else {})
        for row, paths, system in zip(plain, images, systems, strict=True)
    ]


def _train(
    start: TransformersModel,
    settings: Stage,
    train: list[Row],
    validation: list[Row],
    reward: Reward | None,
    parent: Path,
    seed: int,
) -> Trained:
    refuse_unschedulable(train, settings)
    if local_weights(start) is None:
        needs(start, settings).check()
    identity: dict[str, Any] = {
        "start": {key: value for key, value in start.identity().items() if key in SHAPES_TRAINING},
        "settings": settings.identity(),
        "examples": [_examples_digest(rows) for rows in (train, validation)],
        "reward": _source(reward) if reward else None,
        "seed": seed,
    }
    if any(row.get("system") for row in (*train, *validation)):
        identity["system"] = True  # A stored GRPO run without this has the column in its digest, but never saw it.
    folder, module_values = _folder(parent, identity, reward), {}
    if reward and not _is_built_in(reward):
        module_values, by_source = _module_values(reward), folder
        identity["reward"] = {"digest": (digest := _reward_digest(reward, train[0]))}
        folder = _folder(parent, identity, reward)
        if not (folder / MANIFEST).exists() and _claim(by_source, digest):
            folder = by_source
    if (folder / RESULT).exists():
        return read_trained(folder, start, reused=True)

    needed = needs(start, settings)
    needed.check()
    settings.check_installed()
    refuse_damaged(path for row in (*train, *validation) for path in row["images"])
    with lock_folder(folder):
        if (folder / RESULT).exists():  # Another process has finished it since we looked.
            return read_trained(folder, start, reused=True)
        manifest = formats.TRAINING.stamp() | {**identity, "settings": settings.model_dump(mode="json")}
        manifest["libraries"] = {name: version(name) for name in LIBRARIES}
        atomic_write(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
        job = Job(start, settings, train, validation, reward, seed, folder, needed.on_gpu, _resume_step(folder))
        launch(replace(job, module_values=module_values))
        trained = read_trained(folder, start, reused=False)
        # Needed only to resume, and several times the size of the weights.
        for path in folder.glob("checkpoint-*/optimizer.pt"):
            path.unlink()
        for path in folder.glob("checkpoint-*/ref"):
            shutil.rmtree(path)
    return trained


def _examples_digest(rows: list[Row]) -> str:
    digests = image_digests(path for row in rows for path in row["images"])
    return fingerprint([{**row, "images": [digests[path] for path in row["images"]]} for row in rows])


def _folder(parent: Path, identity: dict[str, Any], reward: Reward | None) -> Path:
    return parent.absolute() / f"{'rl' if reward else 'sft'}-{fingerprint(identity)[:12]}"


def _is_built_in(reward: Reward) -> bool:
    return inspect.isfunction(reward) and reward.__globals__.get("__name__", "").startswith("mapreason.")


def _source(reward: Reward) -> list[Any] | None:
    """A reward's own text and the values that it was made with: all that names a run with a built-in reward."""
    try:
        values = [*(reward.__defaults__ or ()), *inspect.getclosurevars(reward).nonlocals.values()]
        return [inspect.getsource(reward), [getattr(value, "__qualname__", repr(value)) for value in values]]
    except (OSError, TypeError, AttributeError, ValueError):
        return None


def _reward_digest(reward: Reward, row: Row) -> str:
    """Of its code and values, and of the files that it names or opens when it is tried on an empty reply."""
    with being_called(reward):
        _, code, watch = load_function(reward)
        with watched(watch, row["images"]), suppress(Exception):  # Training will report a fault.
            reward("", row)
    return fingerprint(code, sorted({digest for _, digest in inputs(watch.known(), watch.home)}))


def _module_values(reward: Reward) -> dict[tuple[str, str], Any]:
    """The plain values that a reward uses in the user's modules, which training would otherwise import afresh."""
    from .._io.code_hash import CodeHash, used

    plain = (int, float, str, list, tuple, set, dict, np.ndarray, np.generic, pd.DataFrame, pd.Series)
    hashed, values = CodeHash(reward), dict[tuple[str, str], Any]()
    for function in hashed.functions:
        if (module := function.__globals__.get("__name__")) != "__main__" and module in sys.modules:
            _refuse_edited(function)
            values |= {(module, name): value for name, value in used(function).items()}
    for each in hashed.modules:
        values |= {(each.__name__, name): value for name, value in vars(each).items() if not name.startswith("__")}
    return {place: value for place, value in values.items() if value is None or isinstance(value, plain)}


def _refuse_edited(function: FunctionType) -> None:
    """Training would run the file as it is now, which is not the code that names the run."""
    loader, code = function.__globals__.get("__loader__"), function.__code__
    if type(loader) is SourceFileLoader and loader.path == code.co_filename:
        found = [loader.source_to_code(loader.get_data(loader.path), loader.path)]
        for each in found:
            found += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        if code not in found:
            raise InputError(
                f"{code.co_filename} has changed since {code.co_name} was imported from it; "
                "reload that module or restart the kernel"
            )


def _claim(folder: Path, digest: str) -> bool:
    """Whether to go on with a stored run that is named by a custom reward's text alone, as 0.1.0 named them.

    What that reward read is not known. The run is tied to the first state in which it is met, and to no other.
    """
    if not (folder / MANIFEST).exists():
        return False
    if not (folder / REWARD).exists():
        atomic_write(folder / REWARD, digest)
    if (folder / REWARD).read_text(encoding="utf-8") != digest:
        return False
    warnings.warn(
        f"{folder} is reused, but it was started when only a reward's own text was recorded, and not the values, "
        "helpers and modules that it reads. If you changed any of those before upgrading, move that folder away "
        "to train again. Any change from now on starts new training.",
        stacklevel=4,
    )
    return True


def _resume_step(folder: Path) -> int:
    """The last checkpoint to go on from, or 0. Any after it were cut short, or lack the result that goes with them."""
    for step in reversed(saved_steps(folder)):
        saved = checkpoint(folder, step)
        try:
            # The trainer writes this file last.
            state = json.loads((saved / "trainer_state.json").read_bytes())
            is_last = state["stateful_callbacks"]["TrainerControl"]["args"]["should_training_stop"]
        except (OSError, ValueError, LookupError, TypeError):
            shutil.rmtree(saved)
            continue
        if not (saved / "optimizer.pt").exists():
            raise InputError(f"{folder} was finished, but its {RESULT} is gone; {LOST_RESULT}")
        if not is_last:
            return step
        shutil.rmtree(saved)
    return 0


# An adapted model as one folder of ordinary weights, for tools that know nothing of adapters.


def merge(model: TransformersModel, folder: Path | str) -> Path:
    """The folder of `model` with its adapter merged in, made under `folder` once. Without an adapter, its own folder.

    An adapter that was trained on 4-bit weights is merged into the unquantised ones.
    """
    if not model.adapter:
        return weights_folder(model.model, model.revision)
    identity = model.identity()
    key = fingerprint([identity.get(name) for name in ("weights", "adapter", "image_size", "dtype")])
    merged = Path(folder).absolute() / f"merged-{key[:12]}"
    with locked(merged.with_name(".merge.lock")):
        if not merged.exists():
            partial = merged.with_name(f".{merged.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                _write_merged(model.model_copy(update={"load_in_4bit": False}), partial)
                partial.rename(merged)
            finally:
                shutil.rmtree(partial, ignore_errors=True)  # Gigabytes, perhaps on a disk that they have filled.
    return merged


def _write_merged(model: TransformersModel, folder: Path) -> None:
    import torch
    import transformers

    from ..evaluation import load_network, load_processor

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    load_network(model).merge_and_unload().save_pretrained(folder)
    load_processor(model).save_pretrained(folder)
    gc.collect()
    torch.cuda.empty_cache()
