"""A job as one of trl's trainers: its arguments, its network, its examples, and what it reports as it goes."""

import math
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
import trl.trainer.utils
from accelerate.utils import gather_object

from .._io.errors import InputError
from .._io.files import atomic_write
from .._io.pictures import read_header
from ..evaluation import conversation, load_images
from .job import (
    NOTE_MARK,
    PROJECT,
    SECONDS,
    STEP_MARK,
    WARNING_MARK,
    Job,
    Reward,
    Row,
    checkpoint,
    duration,
    request,
    schedule,
)
from .settings import Lora, Rl, Sft

IGNORED = -100  # The label of a token that the loss leaves out.
# trl corrects for the gap between vLLM's probabilities and its own, and under `top_p` needs a bounded set to do so.
TOP_K_UNDER_TOP_P = 512
TIMED_STEPS = 3
# So many groups do not all tie by luck, unless nearly all groups do.
ENOUGH_GROUPS = 12
# The vision tower has layers called q_proj too.
LANGUAGE_MODEL = r"(.*\.)?(language_model|text_model)\."
CONNECTOR = r"(.*\.)?(connector|merger|deepstack_merger_list|multi_modal_projector)\."


def build_trainer(job: Job) -> Any:
    """Check the examples, and only then load the weights."""
    processor = job.start.load_processor()
    longest = refuse_unfit(job, processor)
    if job.is_trial:
        job = replace(job, train=[longest] * job.settings.per_step, validation=[])
    transformers.set_seed(job.seed)
    if isinstance(job.settings, Rl) and job.reward:
        return _grpo_trainer(job, job.settings, job.reward, processor)
    assert isinstance(job.settings, Sft)
    return _sft_trainer(job, job.settings, processor)


def _sft_trainer(job: Job, settings: Sft, processor: Any) -> Any:
    validating = bool(job.validation)
    config = trl.SFTConfig(
        **_arguments(job),
        max_length=None,  # The default cuts at 1,024 tokens, without a word.
        completion_only_loss=True,
        train_sampling_strategy="sequential" if settings.is_scheduled else "random",
        per_device_eval_batch_size=settings.batch_size,
        eval_strategy="steps" if validating else "no",
        eval_steps=settings.check_every,
        eval_on_start=validating and not job.resume_step,
        prediction_loss_only=True,
        metric_for_best_model="eval_loss" if validating else None,
        save_total_limit=None if settings.keep_all else 2,
    )
    stopping = [transformers.EarlyStoppingCallback(settings.patience)] if validating and settings.patience else []
    trainer = trl.SFTTrainer(
        _network(job, full=settings.method == "full"),
        config,
        train_dataset=_training_set(job),
        eval_dataset=dataset(job.validation, job) if validating else None,
        processing_class=processor,
        callbacks=[Watch(job), *stopping],
    )
    trainer.data_collator = partial(without_last_newline, trainer.data_collator, processor.tokenizer)
    return trainer


def _grpo_trainer(job: Job, settings: Rl, reward: Reward, processor: Any) -> Any:
    def earned(completions: list[Any], completion_ids: list[list[int]], row: list[int], **_: Any) -> list[float]:
        return [
            float(reward(reply[0]["content"].strip(), job.train[number])) if tokens[-1] in trainer.eos_token_ids else 0
            for reply, tokens, number in zip(completions, completion_ids, row, strict=True)
        ]

    if settings.vllm and hasattr(processor.image_processor, "do_image_splitting"):
        raise InputError(f"rl.vllm: vLLM would cut {job.start.model}'s images into tiles, which training does not")
    config = trl.GRPOConfig(
        **_arguments(job),
        **vllm_arguments(settings),
        shuffle_dataset=not settings.is_scheduled,
        num_generations=settings.generations,
        generation_batch_size=settings.replies_at_once,
        beta=settings.beta,
        loss_type=settings.loss,
        max_completion_length=settings.max_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p,
        repetition_penalty=settings.repetition_penalty,
        generation_kwargs={"min_new_tokens": settings.max_tokens} if job.is_trial else None,
        disable_dropout=True,  # Its noise would count as distance from the reference.
    )
    # Given an adapter, trl takes a frozen copy of it as the KL reference.
    trainer = (WithoutTies if settings.drop_ties else trl.GRPOTrainer)(
        _network(job, full=False),
        earned,
        config,
        train_dataset=_training_set(job),
        processing_class=processor,
        callbacks=[Watch(job)],
    )
    return trainer


def _training_set(job: Job) -> Any:
    return dataset(job.train, job, schedule(job.train, job.settings, job.seed) if job.settings.is_scheduled else None)


def _arguments(job: Job) -> dict[str, Any]:
    settings = job.settings
    checkpointing = settings.activation_checkpointing
    half = job.start.dtype == "float16" or (job.on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False))
    return {
        "output_dir": str(job.folder),
        "seed": job.seed,
        "use_cpu": not job.on_gpu,
        "bf16": not half if job.on_gpu else job.start.dtype == "bfloat16",
        "fp16": job.on_gpu and half,
        "activation_checkpointing": job.on_gpu if checkpointing is None else checkpointing,
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": settings.warmup,  # Below 1, it is read as a share of the steps.
        "weight_decay": settings.weight_decay,
        "num_train_epochs": 1 if settings.is_scheduled else settings.epochs,  # Its schedule spans the whole run.
        "max_steps": settings.max_steps or -1,
        "per_device_train_batch_size": settings.batch_size,
        "gradient_accumulation_steps": settings.accumulation,
        "save_strategy": "no" if job.is_trial else "steps",
        "save_steps": settings.check_every,
        "restore_callback_states_from_checkpoint": True,
        "ddp_find_unused_parameters": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": job.on_gpu,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": settings.report_to or "none",
        "project": PROJECT,
        "run_name": job.folder.name,
        "trackio_static_space_id": False,
    }


def _network(job: Job, full: bool) -> Any:
    """The starting weights, of which only the language model's, or only its adapter's, will be trained."""
    if job.on_gpu and not torch.cuda.is_available():
        raise InputError("this machine has a GPU, but this build of torch cannot use it; check the driver's version")
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if job.on_gpu else "cpu"
    network = job.start.model_copy(update={"adapter": None, "device": device}).load_network()
    if not job.on_gpu:
        _score_replies_only()
    if job.start.adapter:
        return peft.PeftModel.from_pretrained(network, str(job.start.adapter), is_trainable=True, torch_device=device)
    if job.resume_step and not full:  # The optimiser's state is for the layers that the checkpoint has.
        adapter = peft.LoraConfig.from_pretrained(str(checkpoint(job.folder, job.resume_step)))
        adapter.inference_mode = False
        return peft.get_peft_model(network, adapter)
    if not full:
        return peft.get_peft_model(network, _lora(job.settings.lora, network))
    for name, weight in network.named_parameters():
        weight.requires_grad_(bool(re.match(rf"{LANGUAGE_MODEL}|lm_head\.", name)))
    return network


def _score_replies_only() -> None:
    """Off a GPU, trl puts every token of the prompt through the output head too, for the sake of compiled devices."""
    # In this module the name chooses only which positions are scored, and not the kernel.
    vars(trl.trainer.utils)["_use_triton"] = lambda device: True


def _lora(lora: Lora, network: Any) -> Any:
    linear = [name for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)]
    present = {name.rpartition(".")[2] for name in linear if re.match(LANGUAGE_MODEL, name)}
    if absent := [name for name in lora.targets if name not in present]:
        raise InputError(f"lora.targets: the language model has no {absent[0]}, only {', '.join(sorted(present))}")
    targets = [rf"{LANGUAGE_MODEL}.*\.({'|'.join(lora.targets)})"] if lora.targets else []
    joining = [re.escape(name) for name in linear if lora.connector and re.match(CONNECTOR, name)]
    if lora.connector and not joining:
        raise InputError("lora.connector: no layer of this model is known as its connector")
    return peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules="|".join([*targets, *joining]),
    )


def _reply(row: Row) -> list[dict[str, Any]]:
    return [{"role": "assistant", "content": [{"type": "text", "text": row["completion"]}]}]


def dataset(rows: list[Row], job: Job, order: list[int] | None = None) -> Any:
    """`rows`, or those that `order` numbers, as a data set that reads its images only when a batch needs them.

    Their chat and images come from the code that evaluation uses.
    """

    def load(batch: dict[str, list[int]]) -> dict[str, list[Any]]:
        chosen = [rows[number] for number in batch["row"]]
        examples: dict[str, list[Any]] = {
            "prompt": [conversation(request(row)) for row in chosen],
            "images": [load_images(request(row), job.start.image_size) for row in chosen],
        }
        extra: dict[str, list[Any]] = {"row": batch["row"]} if job.reward else {"completion": list(map(_reply, chosen))}
        return examples | extra

    return datasets.Dataset.from_dict({"row": order or list(range(len(rows)))}).with_transform(load)


def without_last_newline(collate: Any, tokenizer: Any, examples: list[Any]) -> Any:
    """A batch whose loss ends at each reply's end token.

    Chat templates put a newline after it. No model writes that, and its 15 nats would drown SmolVLM's letter.
    """
    batch = collate(examples)
    for labels in batch["labels"]:
        last = int((labels != IGNORED).nonzero().max())
        if tokenizer.decode(labels[last]).isspace():
            labels[last] = IGNORED
    return batch


def refuse_unfit(job: Job, processor: Any) -> Row:
    """Return the longest example. Any that is too long is refused, since cutting it would lose its answer."""
    settings, tokenizer = job.settings, processor.tokenizer
    marks = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    image_tokens: dict[tuple[Any, ...], int] = {}
    rows, lengths = [*job.train, *job.validation], []
    for row in rows:
        texts = request(row).system + row["prompt"] + ("" if job.reward else row["completion"])
        if mark := next((mark for mark in marks if mark in texts), None):
            raise InputError(f"example {row['id']} holds {mark}, which this model reads as a control token; remove it")
        chat = conversation(request(row)) + ([] if job.reward else _reply(row))
        text = processor.apply_chat_template(chat, add_generation_prompt=bool(job.reward))
        length = len(tokenizer.encode(text, add_special_tokens=False))
        # An image's tokens depend only on its size, so few images need to be decoded.
        sizes = tuple(read_header(Path(path)).size for path in row["images"])
        if sizes not in image_tokens:
            images = load_images(request(row), job.start.image_size)
            encoded = processor(text=[text], images=[images] if images else None, add_special_tokens=False)
            image_tokens[sizes] = len(encoded["input_ids"][0]) - length
        length += image_tokens[sizes] + (settings.max_tokens if isinstance(settings, Rl) else 0)
        lengths.append(length)
    longest = rows[lengths.index(max(lengths))]
    if too_long := sum(length > settings.max_length for length in lengths):
        raise InputError(
            f"example {longest['id']} needs {max(lengths):,} tokens with its images and its reply, but max_length is "
            f"{settings.max_length:,}; {too_long:,} in all are too long. Nothing is ever cut: "
            "raise max_length, or lower image_size."
        )
    return longest


class WithoutTies(trl.GRPOTrainer):
    """A group whose replies all earn the same has no advantage, but would still dilute the others and cost a pass."""

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        # A group may span processes.
        groups = self.accelerator.gather(batch["advantages"]).view(-1, self.num_generations)
        varies = (groups.amax(1) > groups.amin(1)).repeat_interleave(self.num_generations)
        ours = varies.view(self.accelerator.num_processes, -1)[self.accelerator.process_index]
        batch["completion_mask"] = batch["completion_mask"] * ours[:, None]
        batch["num_items_in_batch"] = self.accelerator.gather(batch["completion_mask"].sum()).sum()
        return batch

    def compute_loss(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        # trl sorts a step's replies by length, so the dropped ones fill whole passes. Processes must keep in step.
        if self.accelerator.num_processes == 1 and not inputs["completion_mask"].any():
            return 0 * sum(weight.sum() for weight in model.parameters() if weight.requires_grad)
        return super().compute_loss(model, inputs, *more, **named)


def vllm_arguments(settings: Rl) -> dict[str, Any]:
    vllm = settings.vllm
    if not vllm:
        return {}
    corrected = settings.repetition_penalty == 1  # trl refuses both at once.
    arguments: dict[str, Any] = {"use_vllm": True, "vllm_importance_sampling_correction": corrected}
    if corrected and settings.top_p < 1:
        arguments["top_k"] = TOP_K_UNDER_TOP_P
    if vllm.url:
        return arguments | {"vllm_mode": "server", "vllm_server_base_url": vllm.url.rstrip("/")}
    return arguments | {
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": vllm.gpu_share,
        "vllm_tensor_parallel_size": vllm.tensor_parallel,
        "vllm_enable_sleep_mode": vllm.sleep,
        "vllm_max_model_length": settings.max_length,
    }


class Watch(transformers.TrainerCallback):
    """Tells the notebook the step, the time left and early signs of a lost run. It also keeps to `max_hours`."""

    def __init__(self, job: Job) -> None:
        self._job, self._rewards = job, list[dict[str, float]]()
        # Replies that are drawn for several steps at once make the first of them slow, so whole rounds are timed.
        self._round = math.ceil(getattr(job.settings, "replies_at_once", 1) / job.settings.per_step)
        self._began = self._step_began = monotonic()
        self.step_seconds, self.is_out_of_time = 0.0, False
        # The time up to the checkpoint from which this attempt goes on counts too.
        spent = job.folder / SECONDS
        self._first_began = monotonic() - (float(spent.read_text()) if job.resume_step and spent.exists() else 0)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step_began = monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            atomic_write(self._job.folder / SECONDS, f"{monotonic() - self._first_began:.1f}")
        if control.should_training_stop:  # It would have ended here anyway.
            self.is_out_of_time = False
        elif self.is_out_of_time:
            # Only now, or the checkpoint would be marked as the last, and more hours could not go on from it.
            control.should_training_stop = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.step_seconds = monotonic() - self._step_began
        if self._job.is_trial:
            return
        hours = self._job.settings.max_hours
        if hours and state.global_step < state.max_steps:
            # The processes must agree.
            self.is_out_of_time = any(gather_object([monotonic() - self._first_began >= 3600 * hours]))
        if state.global_step >= state.max_steps or self.is_out_of_time:
            control.should_save, control.should_evaluate = True, args.eval_strategy != "no"
        _tell(state, STEP_MARK, f"{state.global_step} {state.max_steps}")
        done, left = state.global_step - self._job.resume_step, state.max_steps - state.global_step
        timed = self._round * math.ceil(TIMED_STEPS / self._round)
        if done == 1:  # The first step also pays for warming up.
            self._began = monotonic()
        elif done == 1 + timed and left:
            pace = (monotonic() - self._began) / timed
            about = f"{left:,} steps at {pace:.1f} s each, without checks"
            _tell(state, NOTE_MARK, f"About {duration(left * pace)} of training left: {about}.")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        # With float16 the loss scaler lets gradients overflow on purpose, and skips those steps.
        for name in ("loss", "eval_loss", *(() if args.fp16 else ("grad_norm",))):
            if not math.isfinite(logs.get(name, 0)):
                cause = _why_no_number(self._job, state.global_step, args.fp16)
                raise InputError(f"training stopped at step {state.global_step}: its {name} is {logs[name]}. {cause}")
        if isinstance(settings := self._job.settings, Rl) and "frac_reward_zero_std" in logs:
            self._rewards.append(logs)
            enough = math.ceil(ENOUGH_GROUPS * settings.generations / max(settings.replies_at_once, settings.per_step))
            is_flat = len(self._rewards) == enough and all(x["frac_reward_zero_std"] == 1 for x in self._rewards)
            if is_flat and not (self._job.resume_step or self._job.is_trial):
                found = f"by step {state.global_step}, no prompt's replies have differed in reward"
                _tell(state, WARNING_MARK, f"GRPO is learning nothing: {found}. {_why_flat(self._rewards, settings)}")


def _tell(state: Any, mark: str, text: str) -> None:
    if state.is_world_process_zero:
        print(f"\n{mark} {text}\n", end="", flush=True)


def _why_no_number(job: Job, step: int, is_float16: bool) -> str:
    if is_float16 or job.start.dtype == "float16":
        return "float16 overflows easily; give the student `dtype: bfloat16` or `float32`."
    if step <= 1:
        return "Nothing had been learned yet, so the starting weights or the adapter are probably damaged."
    return f"The likeliest cause is too high a learning_rate ({job.settings.learning_rate:g}); try a tenth of it."


def _why_flat(logs: list[dict[str, float]], settings: Rl) -> str:
    rewards = {each["reward"] for each in logs}
    if all(each["completions/clipped_ratio"] == 1 for each in logs):
        return f"Every reply was cut off at {settings.max_tokens:,} tokens, which earns 0; raise rl.max_tokens."
    if rewards == {0}:
        return "Every reply earned 0. Try the reward on a reply by hand; if it is sound, teach the format by SFT first."
    if len(rewards) == 1 and not any(each["reward_std"] for each in logs):
        return f"Every reply earned {rewards.pop():g}: the prompts are too easy, or the reward ignores the reply."
    return "The model gives each prompt the same answer every time; raise rl.temperature, or rl.top_p."
