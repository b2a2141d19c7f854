"""One training process: `python -m mapreason.training.worker FOLDER`, alone or under torchrun."""

import hashlib
import importlib
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import dill

from .._io import formats
from .._io.errors import InputError
from .._io.files import atomic_write
from .job import JOB, OUT_OF_MEMORY, REFUSAL, RESULT, Job, checkpoint, saved_steps


def work(job: Job) -> None:
    """Train, and write the result that marks the run as finished."""
    import torch
    from accelerate.utils import gather_object

    from .trainers import Watch, build_trainer

    for (module, name), value in job.module_values.items():
        with suppress(ImportError):  # One that cannot be imported has travelled with its values.
            setattr(importlib.import_module(module), name, value)
    trainer = build_trainer(job)
    if trainer.args.world_size != job.settings.world_size:
        raise InputError(f"{job.settings.world_size} processes should train together, but {trainer.args.world_size} do")
    started = time.monotonic()
    trainer.train(resume_from_checkpoint=str(checkpoint(job.folder, job.resume_step)) if job.resume_step else None)

    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    if not all(weight.isfinite().all() for weight in weights):
        raise InputError("training diverged, and left weights that are not numbers; lower learning_rate")
    checksums = gather_object([_checksum(weights)])
    if len(set(checksums)) > 1:
        raise RuntimeError(f"the processes ended with different weights: {checksums}")
    if trainer.is_world_process_zero():
        watch = trainer.pop_callback(Watch)
        result = formats.TRAINING.stamp(
            steps=trainer.state.global_step,
            planned_steps=trainer.state.max_steps,
            checkpoints=saved_steps(job.folder),
            trainable_parameters=sum(weight.numel() for weight in weights),
            checksums=checksums,
            seconds=round(time.monotonic() - started, 1),
            resumed_from=job.resume_step,
            ended_by_hours=job.settings.max_hours if watch.is_out_of_time else None,
            batch_size=job.settings.batch_size,
            step_seconds=round(watch.step_seconds, 3),
            peak_gb=round(torch.cuda.max_memory_reserved() / 1e9, 2) if job.on_gpu else None,
            history=[entry for entry in trainer.state.log_history if "train_runtime" not in entry],
        )
        atomic_write(job.folder / RESULT, json.dumps(result) + "\n")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _checksum(weights: list[Any]) -> str:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _end_with_the_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def main(folder: Path) -> int:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    import torch

    try:
        work(dill.loads((folder / JOB).read_bytes()))
    except InputError as error:
        atomic_write(folder / REFUSAL, str(error))
        return 2
    except torch.OutOfMemoryError:
        atomic_write(folder / REFUSAL, OUT_OF_MEMORY)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
