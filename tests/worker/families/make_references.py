#!/usr/bin/env python3
"""Writes NAME.json for a tiny model of each family: its configuration, its tensors and transformers' logprobs.

The files hold no weights. A tensor's values follow from its name, by a rule that tests/support/family_reference.cc has
too. This script needs torch and transformers, which the tests do not.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

TOKENS = 70  # more than one page of the KV cache
COMMON = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "eos_token_id": None,
}
QWEN3 = {"num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 32, "rope_theta": 1e6}
QWEN3_MOE = QWEN3 | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.3,
    "logits_scaling": 1.5,
    "rms_norm_eps": 0.05,  # large enough that a wrong one shows
    "tie_word_embeddings": True,
}
GRANITE_MOE = GRANITE | {"num_local_experts": 7, "num_experts_per_tok": 3, "intermediate_size": 32}
DEEPSEEK = {
    "num_key_value_heads": 2,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 32,
    "first_k_dense_replace": 0,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "num_nextn_predict_layers": 0,
}

# Each has its model_type, its settings, and whether it is saved under the names of the published checkpoints, as
# opposed to those that transformers uses in memory.
FAMILIES = {
    "llama": ("llama", {}, True),
    "qwen2": ("qwen2", {"rope_theta": 1e6}, True),
    "qwen3": ("qwen3", QWEN3 | {"tie_word_embeddings": True}, True),
    "qwen3_moe": ("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}, True),
    "qwen3_moe_mixed": (
        "qwen3_moe",
        QWEN3_MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        False,
    ),
    "granite": ("granite", GRANITE, True),
    "granitemoe": ("granitemoe", GRANITE_MOE, True),
    "granitemoe_renamed": ("granitemoe", GRANITE_MOE, False),
    "deepseek_v3_groups": ("deepseek_v3", DEEPSEEK, True),
}


def uniform(name: str, count: int) -> np.ndarray:
    """Values in [-1, 1): SplitMix64, seeded with the name's FNV-1a hash."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    z = np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((z ^ z >> np.uint64(31)) >> np.uint64(40)).astype(np.float32) / 2**23 - 1


def distribution(name: str, shape: list[int]) -> tuple[float, float]:
    """The middle and the half-width of a tensor's values."""
    if "norm" in name:
        return 1, 0.5
    if len(shape) == 1:
        return 0, 0.125 if "correction" in name else 1
    return 0, 0.25


def reference(model_type: str, settings: dict[str, object], published_names: bool) -> dict[str, object]:
    config = transformers.AutoConfig.for_model(model_type, **(COMMON | settings))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        untrained = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        untrained.save_pretrained(folder, save_original_format=published_names)
        shapes = {name: list(tensor.shape) for name, tensor in load_file(folder / "model.safetensors").items()}
        tensors = [[name, shape, *distribution(name, shape)] for name, shape in sorted(shapes.items())]
        weights = {
            name: torch.from_numpy(middle + width * uniform(name, int(np.prod(shape)))).reshape(shape)
            for name, shape, middle, width in tensors
        }
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        saved_config = json.loads((folder / "config.json").read_text())
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    tokens = ((uniform("tokens", TOKENS) + 1) / 2 * config.vocab_size).astype(int).tolist()
    with torch.no_grad():
        logprobs = model(torch.tensor([tokens])).logits[0].log_softmax(dim=-1)
    best = logprobs.max(dim=-1)
    return {
        "version": 1,
        "made_with": {"torch": torch.__version__, "transformers": transformers.__version__},
        "config": saved_config,
        "tensors": tensors,
        "tokens": tokens,
        "best_tokens": best.indices.tolist(),
        "best_logprobs": [round(value, 5) for value in best.values.tolist()],
        "last_logprobs": [round(value, 5) for value in logprobs[-1].tolist()],
    }


def main() -> None:
    for name in sys.argv[1:] or FAMILIES:
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in reference(*FAMILIES[name]).items()]
        Path(__file__).with_name(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
