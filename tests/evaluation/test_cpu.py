"""What makes a local model faster on a CPU must not change what it computes."""

import pytest

pytestmark = pytest.mark.slow


def test_a_network_gives_the_same_logits_and_looks_at_each_image_once(monkeypatch):
    import torch
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    from mapreason.evaluation.backends import cpu

    torch.manual_seed(0)
    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Idefics3Config(
        vision_config=small | {"image_size": 16, "patch_size": 8, "initializer_range": 1.0},
        text_config=small | {"model_type": "llama", "vocab_size": 20},
        image_token_id=9,
        pad_token_id=0,
    )
    network, pictures = Idefics3ForConditionalGeneration(config).eval(), torch.randn(4, 3, 16, 16)

    def logits(*pairs):
        tokens = torch.tensor([[1, 9, 9, 2]] * len(pairs))
        with torch.inference_mode():
            return network(input_ids=tokens, pixel_values=pictures[torch.tensor(pairs)]).logits

    batches = [[(0, 1), (0, 2)], [(2, 0)], [(3, 1), (1, 3)]]
    plain, looked_at = [logits(*batch) for batch in batches], []
    assert not torch.allclose(plain[0][0], plain[0][1], atol=1e-3)
    network.model.vision_model.post_layernorm.register_forward_hook(lambda _, __, seen: looked_at.append(len(seen)))
    cpu.speed_up(network)
    for batch, expected in zip(batches, plain, strict=True):
        torch.testing.assert_close(logits(*batch), expected, atol=1e-4, rtol=0)
    assert looked_at == [3, 1]

    monkeypatch.setattr(cpu, "REMEMBERED_BYTES", 0)
    for _ in range(2):
        torch.testing.assert_close(logits(*batches[0]), plain[0], atol=1e-4, rtol=0)
    assert looked_at == [3, 1, 3]
