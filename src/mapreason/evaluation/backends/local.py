"""Models run on this machine through transformers."""

import gc
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from safetensors import SafetensorError

from ..._io.errors import InputError
from ..._io.files import fingerprint
from ..._io.pictures import UNREADABLE, open_picture
from ..request import Backend, Reply, Request, messages
from .cpu import speed_up


class Decoding(NamedTuple):
    """How a loaded model is asked. `TransformersModel` has a setting of each name."""

    scoring: str
    image_size: int | None
    max_tokens: int
    temperature: float
    repetition_penalty: float
    seed: int
    batch_size: int


@contextmanager
def _loading(name: object) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} cannot be loaded; are all its files there, and whole? {cause}") from error


def load_processor(name: str, folder: Path, size: int | None) -> Any:
    with _loading(folder):
        processor = transformers.AutoProcessor.from_pretrained(folder)
    if not hasattr(processor, "image_processor"):
        raise InputError(f"{name} is not a model that takes both images and text")
    processor.tokenizer.padding_side = "left"
    images = processor.image_processor
    if hasattr(images, "do_image_splitting"):
        # SmolVLM's default enlarges each image and cuts it into 17 tiles, and it rescales whatever size it is given.
        images.do_image_splitting = False
        if size:
            token_side = images.max_image_size["longest_edge"] // round(processor.image_seq_len**0.5)
            if size % token_side:
                raise InputError(f"{name}: image_size must be a multiple of {token_side}, not {size}")
            images.size = images.max_image_size = {"longest_edge": size}
            processor.image_seq_len = (size // token_side) ** 2
    return processor


def load_network(folder: Path, device: str, dtype: str, load_in_4bit: bool, adapter: Path | None) -> Any:
    if device == "auto" and not torch.cuda.is_available():
        device = "cpu"
    if dtype == "auto" and device == "cpu":
        dtype = "float32"  # Checkpoints come in bfloat16, which most CPUs multiply several times slower.
    quantisation = None
    if load_in_4bit:
        quantisation = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=getattr(torch, "bfloat16" if dtype == "auto" else dtype),
        )
    with _loading(folder):
        network = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, device_map=device, quantization_config=quantisation
        )
    for layer in network.modules():
        # On CPUs with AVX-512 BF16, bitsandbytes repacks 4-bit weights at their first evaluation. That fails for
        # widths that 64 does not divide, and no gradient passes through the others afterwards.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    if adapter:
        from peft import PeftModel

        # peft would take a folder that lacks these for a name on the hub.
        for needed in ("adapter_config.json", "adapter_model.*"):
            if not any(adapter.glob(needed)):
                raise InputError(f"{adapter} is no adapter: it has no {needed}")
        with _loading(adapter):
            network = PeftModel.from_pretrained(network, str(adapter))
    return network.eval()


def conversation(request: Request) -> list[dict[str, Any]]:
    """The chat that a request becomes: any system prompt, then each turn's images and its text."""
    system = [{"role": "system", "content": [{"type": "text", "text": request.system}]}] if request.system else []
    return system + [
        {"role": turn.role, "content": [*({"type": "image"} for _ in turn.images), {"type": "text", "text": turn.text}]}
        for turn in messages(request)
    ]


def load_images(request: Request, size: int | None) -> list[Image.Image]:
    """A request's images, shrunk to at most `size` pixels a side."""
    images = []
    for path in request.all_images:
        try:
            image = open_picture(Path(path))
        except UNREADABLE as error:
            raise InputError(f"item {request.id}: cannot read {path}: {error}") from None
        if size:
            image.thumbnail((size, size), Image.Resampling.LANCZOS)
        images.append(image)
    return images


class TransformersBackend(Backend):
    def __init__(self, name: str, processor: Any, network: Any, settings: Decoding) -> None:
        self._name, self._processor, self._network, self._settings = name, processor, network, settings
        self._interrupted = threading.Event()
        speed_up(network)
        # Samples drawn in a batch would depend on the batch, and so on where a run was resumed.
        self.batch_size = 1 if settings.temperature and settings.scoring == "generate" else settings.batch_size

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        with torch.inference_mode():
            return self._score_letters(requests) if self._settings.scoring == "letters" else self._generate(requests)

    def interrupt(self) -> None:
        self._interrupted.set()

    def _unless_interrupted(self, tokens: Any, *_: Any, **__: Any) -> Any:
        """A stopping rule that stops no reply, but drops the batch, which on a CPU might take minutes more."""
        if self._interrupted.is_set():
            raise InterruptedError
        return torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)

    def close(self) -> None:
        del self._network
        gc.collect()
        torch.cuda.empty_cache()

    def _encode(self, requests: Sequence[Request], with_prefix: bool) -> Any:
        texts = []
        for request in requests:
            text = self._processor.apply_chat_template(conversation(request), add_generation_prompt=True)
            if with_prefix:
                prefix = request.answer_prefix.removesuffix(self._gap(request))
                text += f" {prefix}" if prefix and not text[-1].isspace() else prefix
            texts.append(text)
        images = [load_images(request, self._settings.image_size) for request in requests]
        # The chat template has already written the special tokens.
        inputs = self._processor(
            text=texts,
            images=images if any(images) else None,
            padding=True,
            add_special_tokens=False,
            return_tensors="pt",
        )
        return inputs.to(self._network.device, dtype=self._network.dtype)

    def _score_letters(self, requests: Sequence[Request]) -> list[Reply]:
        inputs = self._encode(requests, with_prefix=True)
        # One step of generate() and not a bare forward pass, because only it numbers left-padded positions rightly.
        step = self._network.generate(
            **inputs, max_new_tokens=1, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        replies = []
        for request, logits, mask in zip(requests, step.logits[0], inputs["attention_mask"], strict=True):
            tokens = [self._token(self._gap(request) + option) for option in request.options]
            shares = logits[tokens].float().softmax(0).tolist()
            probabilities = {option: round(share, 6) for option, share in zip(request.options, shares, strict=True)}
            best = max(probabilities, key=probabilities.__getitem__)
            replies.append(
                Reply(best, input_tokens=int(mask.sum()), output_tokens=1, option_probabilities=probabilities)
            )
        return replies

    def _gap(self, request: Request) -> str:
        """A space that ends the answer's prefix, if it is part of the letter's token, as it is in most tokenizers."""
        spaced = (self._processor.tokenizer.encode(f" {x}", add_special_tokens=False) for x in request.options)
        if request.answer_prefix.endswith(" ") and all(len(tokens) == 1 for tokens in spaced):
            return " "
        return ""

    def _token(self, option: str) -> int:
        tokens = self._processor.tokenizer.encode(option, add_special_tokens=False)
        if len(tokens) != 1:
            raise InputError(f"{self._name}: option '{option}' is not one token; use `scoring: generate`")
        return tokens[0]

    def _generate(self, requests: Sequence[Request]) -> list[Reply]:
        settings, tokenizer = self._settings, self._processor.tokenizer
        inputs = self._encode(requests, with_prefix=False)
        sampling: dict[str, Any] = {"do_sample": bool(settings.temperature)}
        if settings.temperature:
            sampling["temperature"] = settings.temperature
            sample = [requests[0].sample] if requests[0].sample else []
            torch.manual_seed(int(fingerprint(settings.seed, requests[0].id, *sample), 16))
        ends = {
            tokenizer.eos_token_id,
            *torch.tensor(self._network.generation_config.eos_token_id or []).view(-1).tolist(),
        }
        written = self._network.generate(
            **inputs,
            **sampling,
            max_new_tokens=settings.max_tokens,
            repetition_penalty=settings.repetition_penalty,
            eos_token_id=sorted(ends),
            pad_token_id=tokenizer.pad_token_id,
            stopping_criteria=[self._unless_interrupted],
        )[:, inputs["input_ids"].shape[1] :]
        replies = []
        for tokens, mask in zip(written.tolist(), inputs["attention_mask"], strict=True):
            end = next((place for place, token in enumerate(tokens) if token in ends), None)
            reply = Reply(
                tokenizer.decode(tokens[:end], skip_special_tokens=True).strip(),
                status="truncated" if end is None else "complete",
                input_tokens=int(mask.sum()),
                output_tokens=len(tokens) if end is None else end + 1,
            )
            replies.append(reply)
        return replies
