"""A Qwen3-VL of 0.2 million random parameters, built offline, and an easy task that only the images can answer."""

from importlib.resources import files

import pandas as pd
from PIL import Image

VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def build_tiny_qwen(folder, width=64, layers=2, shape=None):
    """A `shape`, as in a config.json, takes the place of the tiny one. Its weights are in bfloat16."""
    import tokenizers
    import torch
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytes_only = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    bytes_only.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytes_only.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytes_only,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        additional_special_tokens=["<|im_start|>", *VISION_TOKENS.values()],
    )
    processor = transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(
            patch_size=16, merge_size=2, size={"shortest_edge": 32**2, "longest_edge": 640**2}
        ),
        video_processor=transformers.Qwen3VLVideoProcessor(),
        tokenizer=tokenizer,
        chat_template=(files("trl") / "chat_templates" / "qwen3_vl.jinja").read_text(),
    )
    text = {"vocab_size": len(tokenizer), "hidden_size": width, "intermediate_size": 2 * width}
    text |= {"num_hidden_layers": layers, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 10_000, "mrope_section": [6, 5, 5]}
    vision = {"depth": layers, "hidden_size": width // 2, "intermediate_size": width, "num_heads": 2}
    vision |= {"out_hidden_size": width, "deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in VISION_TOKENS.items()}
    torch.manual_seed(0)
    config = transformers.Qwen3VLConfig(**shape or {"text_config": text, "vision_config": vision}, **ids)
    network = transformers.AutoModelForImageTextToText.from_config(config, dtype="bfloat16" if shape else "float32")
    if not shape:
        # An adapter leaves these alone, and at their usual scale the images would be faint and no token ever certain.
        network.lm_head.weight.data *= 10
        network.model.visual.merger.linear_fc2.weight.data *= 10
    network.generation_config.eos_token_id = tokenizer.eos_token_id
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def colour_task(folder, shades):
    """Two requests for each shade, with the same words and first image. The second is red for A, and blue for B."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for shade in shades:
        grey = folder / f"grey-{shade}.png"
        Image.new("RGB", (32, 32), (100 + shade,) * 3).save(grey)
        for answer, colour in {"A": (255 - shade, shade, 20), "B": (20, shade, 255 - shade)}.items():
            path = folder / f"{answer}-{shade}.png"
            Image.new("RGB", (32, 32), colour).save(path)
            rows.append({"id": path.stem, "prompt": "Which?", "images": [grey, path], "answer": answer})
    return pd.DataFrame(rows).assign(completion=lambda table: table.answer)


def exact(reply, row):
    return float(reply == row["answer"])
