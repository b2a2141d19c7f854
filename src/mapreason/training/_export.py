"""An adapted model as one folder of ordinary weights, for tools that know nothing of adapters."""

import gc
import shutil
from pathlib import Path

from .._core.files import fingerprint, locked
from ..evaluation._backends.transformers_model import TransformersModel
from ..evaluation._backends.weights import weights_folder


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

    from ..evaluation._backends.transformers_backend import load_network, load_processor

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    load_network(model).merge_and_unload().save_pretrained(folder)
    load_processor(model).save_pretrained(folder)
    gc.collect()
    torch.cuda.empty_cache()
