"""Writes one layer of Kimi K3 at its real width, with all 896 experts and random weights (17 GB), and times the disk.

Example: python3 scripts/expert_layer.py /nvme/layer && caravan bench -m /nvme/layer --expert-cache 3GB -p 0
"""

import argparse
import base64
import json
import math
import mmap
import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HIDDEN, HEADS, HEAD, LATENT, INNER, EXPERTS, VOCABULARY = 7168, 96, 128, 3584, 3072, 896, 4096
CHANNELS = HEADS * HEAD
POOL_BYTES = 32 << 20
VALUE_BYTES = {"BF16": 2, "U8": 1}

CONFIG = {
    "model_type": "kimi_linear",
    "num_hidden_layers": 1,
    "hidden_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "attn_res_block_size": 12,
    "linear_attn_config": {
        "kda_layers": [1],
        "full_attn_layers": [],
        "num_heads": HEADS,
        "head_dim": HEAD,
        "short_conv_kernel_size": 4,
        "gate_lower_bound": -5.0,
        "use_full_rank_gate": True,
    },
    "num_attention_heads": HEADS,
    "mla_use_nope": True,
    "mla_use_output_gate": True,
    "first_k_dense_replace": 0,
    "num_experts": EXPERTS,
    "num_experts_per_token": 16,
    "num_shared_experts": 2,
    "routed_expert_hidden_size": LATENT,
    "moe_intermediate_size": INNER,
    "moe_router_activation_func": "sigmoid",
    "moe_renormalize": True,
    "routed_scaling_factor": 1.0,
    "latent_moe_use_norm": True,
    "hidden_act": "situ",
    "activation_situ_beta": 4.0,
    "activation_situ_linear_beta": 25.0,
}


def list_tensors() -> dict[str, tuple[str, list[int]]]:
    """Returns, for each tensor, the name of the pool of random bytes that fills it, and its shape."""
    tensors = {name + ".weight": ("small", [VOCABULARY, HIDDEN]) for name in ("lm_head", "model.embed_tokens")}
    layer = "model.layers.0."
    attention, moe = layer + "self_attn.", layer + "block_sparse_moe."
    gains = {"model.norm": HIDDEN, attention + "o_norm": HEAD, moe + "routed_expert_norm": LATENT}
    gains |= {layer + "input_layernorm": HIDDEN, layer + "post_attention_layernorm": HIDDEN}
    matrices = {
        attention + "o_proj": [HIDDEN, CHANNELS],
        attention + "b_proj": [HEADS, HIDDEN],
        attention + "f_a_proj": [HEAD, HIDDEN],
        attention + "f_b_proj": [CHANNELS, HEAD],
        moe + "gate": [EXPERTS, HIDDEN],
        moe + "routed_expert_down_proj": [LATENT, HIDDEN],
        moe + "routed_expert_up_proj": [HIDDEN, LATENT],
        moe + "shared_experts.gate_proj": [2 * INNER, HIDDEN],
        moe + "shared_experts.up_proj": [2 * INNER, HIDDEN],
        moe + "shared_experts.down_proj": [HIDDEN, 2 * INNER],
    }
    matrices |= {f"{attention}{part}_proj": [CHANNELS, HIDDEN] for part in "qkvg"}
    matrices |= {f"{attention}{part}_conv1d": [CHANNELS, 1, 4] for part in "qkv"}
    for score in ("model.output_attn", layer + "self_attention", layer + "mlp"):
        gains[score + "_res_norm"] = HIDDEN
        matrices[score + "_res_proj"] = [1, HIDDEN]
    tensors |= {name + ".weight": ("ones", [size]) for name, size in gains.items()}
    tensors |= {name + ".weight": ("small", shape) for name, shape in matrices.items()}
    vectors = {
        attention + "A_log": HEADS,
        attention + "dt_bias": CHANNELS,
        moe + "gate.e_score_correction_bias": EXPERTS,
    }
    tensors |= {name: ("zeros", [size]) for name, size in vectors.items()}
    for expert in range(EXPERTS):
        for part, rows, cols in (("w1", INNER, LATENT), ("w2", LATENT, INNER), ("w3", INNER, LATENT)):
            tensors[f"{moe}experts.{expert}.{part}.weight_packed"] = ("codes", [rows, cols // 2])
            tensors[f"{moe}experts.{expert}.{part}.weight_scale"] = ("scales", [rows, cols // 32])
    return tensors


def make_pools() -> dict[str, tuple[str, bytes]]:
    """Returns each pool's dtype and bytes. Tensors are copied from random offsets in them."""
    noise = random.randbytes(POOL_BYTES)
    small = bytearray(noise)
    small[1::2] = noise[1::2].translate(bytes(byte & 0x80 | 0x3B for byte in range(256)))  # from 0.002 to 0.008
    return {
        "small": ("BF16", bytes(small)),
        "ones": ("BF16", b"\x80\x3f" * (POOL_BYTES // 2)),
        "zeros": ("BF16", bytes(POOL_BYTES)),
        "codes": ("U8", noise),
        "scales": ("U8", bytes([119]) * POOL_BYTES),
    }


def write_weights(path: Path) -> None:
    pools = make_pools()
    header, contents, end = {}, [], 0
    for name, (pool, shape) in list_tensors().items():
        dtype, values = pools[pool]
        size = math.prod(shape) * VALUE_BYTES[dtype]
        header["language_model." + name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        contents.append((memoryview(values), size))
        end += size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for count, (source, left) in enumerate(contents, 1):
            while left > 0:
                left -= file.write(source[2 * random.randrange(POOL_BYTES // 4) :][:left])
            if count % 256 == 0 or count == len(contents):  # so that it pushes nothing out of the page cache
                file.flush()
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_checkpoint(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "kimi_k3", "text_config": CONFIG}))
    tokens = [bytes([i]) if i < 256 else str(i).encode() for i in range(VOCABULARY - 256)]
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)]
    (folder / "tiktoken.model").write_text("".join(lines))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"added_tokens_decoder": {VOCABULARY - 1: {"content": "[EOS]"}}})
    )
    write_weights(folder / "model.safetensors")


def read_rate(path: Path, readers: int, seconds: float = 3) -> float:
    """Returns the bytes per second of O_DIRECT reads at random offsets."""
    piece = 4 << 20
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    pieces = path.stat().st_size // piece
    start = time.monotonic()

    def read(_: int) -> int:
        buffer, done = mmap.mmap(-1, piece, flags=mmap.MAP_PRIVATE), 0
        buffer.madvise(mmap.MADV_HUGEPAGE)
        while time.monotonic() - start < seconds:
            done += os.preadv(descriptor, [buffer], random.randrange(pieces) * piece)
        return done

    with ThreadPoolExecutor(readers) as threads:
        total = sum(threads.map(read, range(readers)))
    os.close(descriptor)
    return total / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written unless it exists")
    folder = parser.parse_args().folder
    if not folder.exists():
        random.seed(1)
        write_checkpoint(folder)
    for readers in (1, 4, 16):
        print(f"{readers:2} at once: {read_rate(folder / 'model.safetensors', readers) / 1e9:.2f} GB/s")


if __name__ == "__main__":
    main()
