"""Try generation, SFT, a kill and a resume, GRPO and 4-bit weights on this machine's GPU. Nothing is downloaded.

The weights are random, in the shape of the `gpu` profile's student, and the settings are that profile's. They take
about 12 GB under TMPDIR while this runs. It is meant to end within ten minutes.
"""

import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import torch
from PIL import Image

from mapreason import InputError, evaluation, params, training

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from tiny_model import build_tiny_qwen

# From the config.json of Qwen/Qwen3-VL-4B-Instruct.
QWEN3_VL_4B = {
    "text_config": {
        **{"vocab_size": 151936, "hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36},
        **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True},
        "rope_parameters": {"rope_type": "default", "rope_theta": 5_000_000, "mrope_section": [24, 20, 20]},
    },
    "vision_config": {
        **{"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16, "out_hidden_size": 2560},
        **{"deepstack_visual_indexes": [5, 11, 17], "num_position_embeddings": 2304},
    },
    "tie_word_embeddings": True,
}
# This tokenizer takes a token for each character, so these are as long as the real ones.
PROMPT, REPLY = "Along which arrow does the camera look?", "Answer: "
CHANGES = {"max_hours": None, "balance": False, "warmup": 0}


def examples(folder, count, side):
    images = [folder / "map.png", folder / "view.png"]
    for path in images:
        Image.effect_noise((side, side), 60).convert("RGB").save(path)
    rows = [{"id": str(x), "prompt": PROMPT, "images": images, "completion": REPLY + "AB"[x % 2]} for x in range(count)]
    return pd.DataFrame(rows)


def killed_and_resumed(model, rows, settings, folder):
    """SFT, whose process is killed once it has a checkpoint, and which is then run again."""
    before = set(psutil.Process().children())
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(training.sft, model, rows, rows[:0], settings, folder)
        while not (first.done() or any(folder.glob("sft-*/checkpoint-*/trainer_state.json"))):
            time.sleep(0.01)
        if first.done():
            first.result()
            raise RuntimeError("training ended before it could be killed")
        for worker in set(psutil.Process().children()) - before:
            worker.kill()
    resumed = training.sft(model, rows, rows[:0], settings, folder)
    if resumed.reused or not resumed.resumed_from:
        raise RuntimeError("the killed run did not go on from its checkpoint")
    return resumed


def no_reward(reply, row):
    return 0.0


def report(name, trained, model, settings):
    """Print one stage's line, with the plan's estimate for the batch that it used."""
    shape, used = training.Shape.of(model), settings
    for used in training.smaller_batches(settings):
        if used.batch_size == trained.batch_size:
            break
    prompt = shape.tokens(0, 2, model.image_size) + len(PROMPT)
    estimate = training.memory_gb(shape, model, used, prompt, getattr(settings, "max_tokens", len(REPLY) + 2))
    show(name, trained.batch_size, f"{trained.step_seconds:.2f}", trained.peak_gb or "-", f"{estimate:.1f}")


def show(*cells):
    print("{:<24}{:>6}{:>10}{:>9}{:>12}".format(*cells), flush=True)


def generate(model, rows, folder):
    if model.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    replies = evaluation.evaluate(model, rows[["id", "prompt", "images"]][: model.batch_size], folder)
    if (replies["status"] == "error").any():
        raise RuntimeError(f"generation failed: {replies['error'].max()}")
    peak = f"{torch.cuda.max_memory_reserved() / 1e9:.2f}" if model.device == "cuda" else "-"
    show("generation", model.batch_size, f"{replies['seconds'].sum():.2f}", peak, "-")


def check(run, folder, shape, device):
    """Go through every path with the settings of `run`, on random weights of a `shape`, or else tiny ones."""
    with torch.device(device):
        weights = build_tiny_qwen(folder / "weights", shape=shape)
    torch.cuda.empty_cache()
    own = {"model": str(weights), "device": device, "scoring": "generate", "max_tokens": run.rl.max_tokens}
    base, runs = run.student.model_copy(update=own), folder / "training"
    rows = examples(folder, 2 * run.sft.per_step, base.image_size)
    show("", "batch", "s a step", "peak GB", "planned GB")

    sft = run.sft.model_copy(update=CHANGES | {"max_steps": 6, "check_every": 2})
    tuned = killed_and_resumed(base, rows, sft, runs)
    report("SFT, killed and resumed", tuned, base, sft)
    start = tuned.checkpoints[tuned.steps]

    # Random weights earn nothing, and a tie that is dropped would skip the pass that is to be measured.
    rl = run.rl.model_copy(update=CHANGES | {"max_steps": 2, "drop_ties": False})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "GRPO is learning nothing")
        report("GRPO", training.grpo(start, rows, no_reward, rl, runs), start, rl)

    small = base.model_copy(update={"load_in_4bit": True})
    sft = sft.model_copy(update={"max_steps": 2, "batch_size": tuned.batch_size, "trial": False})
    report("SFT, 4-bit", training.sft(small, rows, rows[:0], sft, runs), small, sft)
    generate(start, rows, folder / "predictions")


def main():
    if not torch.cuda.is_available():
        sys.exit("Nothing was checked: this machine has no NVIDIA GPU that torch can use. `nvidia-smi` may say why.")
    gpu, started = torch.cuda.get_device_properties(0), time.monotonic()
    print(f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB")
    with tempfile.TemporaryDirectory() as folder:
        try:
            check(params.load("gpu", student=None, sft=None, rl=None), Path(folder), QWEN3_VL_4B, "cuda")
        except InputError as error:
            sys.exit(f"The check failed: {error}")
        except RuntimeError as error:  # The logs are about to be removed with their folder.
            logs = sorted(Path(folder).rglob("train.log"), key=lambda path: path.stat().st_mtime)
            ending = logs[-1].read_text(errors="replace")[-3000:] if logs else ""
            sys.exit(f"{ending}\nThe check failed: {error}")
    print(f"All passed, in {(time.monotonic() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
