"""Two ways to run a network faster on a CPU. Both keep its precision, so they change no reply but by rounding."""

import hashlib
from collections import OrderedDict
from functools import partial
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

# Their vision towers take each image apart from the others, so its features do not depend on the batch.
SMOLVLM_TOWERS = ("Idefics3VisionTransformer", "SmolVLMVisionTransformer")
REMEMBERED_BYTES = 256 << 20


def speed_up(network: Any) -> None:
    """Change a `network` that is on the CPU, for good. It can then answer, but not be trained."""
    if network.device.type != "cpu":
        return
    # Torch multiplies 32-bit floats with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on all.
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    for layer in network.modules():
        if "forward" in vars(layer):  # It has been here before, or another library has a hook on it.
            continue
        if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32 and has_onednn:
            layer.forward = partial(_linear, layer)
        elif type(layer).__name__ in SMOLVLM_TOWERS:
            layer.forward = _RememberedImages(layer.forward)


def _linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    if not inputs.numel():  # An expert of a mixture may be given no token.
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    return torch.nn.functional.linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()


class _RememberedImages:
    """Stands in for a vision tower, and runs it only on images that it has not lately seen.

    The items of a junction share a map, the questions about a sheet share its tiles, and samples share everything.
    """

    def __init__(self, tower: Any) -> None:
        self._tower = tower
        self._features: OrderedDict[bytes, torch.Tensor] = OrderedDict()

    def __call__(self, pixel_values: torch.Tensor, patch_attention_mask: torch.Tensor, **options: Any) -> Any:
        keys = list(map(_digest, pixel_values, patch_attention_mask))
        new = {key: place for place, key in enumerate(keys) if key not in self._features}
        if new:
            places = list(new.values())
            seen = self._tower(pixel_values[places], patch_attention_mask[places], **options).last_hidden_state
            self._features.update(zip(new, map(torch.clone, seen), strict=True))  # A view would keep the whole batch.
        features = torch.stack([self._features[key] for key in keys])
        for key in keys:
            self._features.move_to_end(key)
        while len(self._features) * features[0].nbytes > REMEMBERED_BYTES:
            self._features.popitem(last=False)
        return BaseModelOutput(last_hidden_state=features)


def _digest(pixels: torch.Tensor, mask: torch.Tensor) -> bytes:
    return hashlib.sha256(pixels.float().numpy().tobytes() + mask.numpy().tobytes()).digest()
