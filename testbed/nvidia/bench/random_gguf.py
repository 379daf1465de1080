#!/usr/bin/env python3
"""Writes a GGUF file with a published model's shapes and random weights.

Both llama.cpp and candle-transformers load it. It has no tokenizer.
"""

import argparse
import math
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ALIGNMENT = 32
# A tensor repeats this many random blocks: a prime, so that no two rows are alike.
DISTINCT_BLOCKS = 65521


@dataclass(frozen=True)
class Encoding:
    number: int
    weights: int
    size: int
    # Where a block's f16 factors stand, with values that give weights of a usual size.
    factors: tuple[tuple[int, float], ...] = ()


F32 = Encoding(0, 1, 4)
Q4_0 = Encoding(2, 32, 18, ((0, 4e-3),))
Q8_0 = Encoding(8, 32, 34, ((0, 2e-4),))
Q4_K = Encoding(12, 256, 144, ((0, 6e-5), (2, 4.5e-4)))
Q6_K = Encoding(14, 256, 210, ((208, 1e-5),))


@dataclass(frozen=True)
class Model:
    architecture: str
    encoding: Encoding
    layers: int
    width: int
    hidden: int
    vocabulary: int
    heads: int
    key_heads: int
    head_size: int
    experts: int = 0

    @property
    def finer(self) -> Encoding:
        """What a Q4_K_M file has for its most sensitive matrices."""
        return Q6_K if self.encoding is Q4_K else self.encoding


MODELS = {
    "Llama 2 7B Q4_0": Model("llama", Q4_0, 32, 4096, 11008, 32000, 32, 32, 128),
    "Llama 3 8B Q4_K_M": Model("llama", Q4_K, 32, 4096, 14336, 128256, 32, 8, 128),
    "Qwen2 1.5B Q8_0": Model("qwen2", Q8_0, 28, 1536, 8960, 151936, 12, 2, 128),
    "Gemma 3 4B Q4_K_M": Model("gemma3", Q4_K, 34, 2560, 10240, 262144, 8, 4, 256),
    "Phi-3 mini Q4_K_M": Model("phi3", Q4_K, 32, 3072, 8192, 32064, 32, 32, 96),
    "Qwen3 30B-A3B Q4_K_M, 24 layers": Model(
        "qwen3moe", Q4_K, 24, 2048, 768, 151936, 32, 4, 128, experts=128
    ),
}

# A name, the sizes from the innermost, and an encoding.
Tensor = tuple[str, list[int], Encoding]


def settings(model: Model) -> dict[str, str | float]:
    own: dict[str, float] = {
        "vocab_size": model.vocabulary,
        "context_length": 4096,
        "block_count": model.layers,
        "embedding_length": model.width,
        "feed_forward_length": model.hidden,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.key_heads,
        "attention.key_length": model.head_size,
        "attention.value_length": model.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": model.head_size,
        "rope.freq_base": 1e4,
    }
    if model.architecture == "gemma3":
        own["attention.sliding_window"] = 1024
    if model.experts:
        own["expert_count"], own["expert_used_count"] = model.experts, 8
        own["expert_feed_forward_length"] = model.hidden
    return {
        "general.architecture": model.architecture,
        "tokenizer.ggml.model": "none",
        **{f"{model.architecture}.{key}": value for key, value in own.items()},
    }


def layer(model: Model, sensitive: Encoding) -> Iterator[Tensor]:
    width, hidden, usual = model.width, model.hidden, model.encoding
    queries, keys = (
        count * model.head_size for count in (model.heads, model.key_heads)
    )
    norms = {"attn": width, "ffn": width}
    if model.architecture in ("gemma3", "qwen3moe"):
        norms |= {"attn_q": model.head_size, "attn_k": model.head_size}
    if model.architecture == "gemma3":
        norms |= {"post_attention": width, "post_ffw": width}
    for name, size in norms.items():
        yield f"{name}_norm.weight", [size], F32
    yield "attn_output.weight", [queries, width], usual

    if model.architecture == "phi3":
        yield "attn_qkv.weight", [width, queries + 2 * keys], usual
        yield "ffn_up.weight", [width, 2 * hidden], usual
        yield "ffn_down.weight", [hidden, width], sensitive
        return
    for name, size in (("q", queries), ("k", keys), ("v", keys)):
        yield f"attn_{name}.weight", [width, size], sensitive if name == "v" else usual
        if model.architecture == "qwen2":
            yield f"attn_{name}.bias", [size], F32
    suffix, experts = ("_exps", [model.experts]) if model.experts else ("", [])
    yield f"ffn_gate{suffix}.weight", [width, hidden, *experts], usual
    yield f"ffn_up{suffix}.weight", [width, hidden, *experts], usual
    yield f"ffn_down{suffix}.weight", [hidden, width, *experts], sensitive
    if model.experts:
        yield "ffn_gate_inp.weight", [width, model.experts], F32


def tensors(model: Model) -> Iterator[Tensor]:
    yield "token_embd.weight", [model.width, model.vocabulary], model.encoding
    yield "output.weight", [model.width, model.vocabulary], model.finer
    yield "output_norm.weight", [model.width], F32
    for index in range(model.layers):
        for name, sizes, encoding in layer(
            model, model.finer if index % 2 else model.encoding
        ):
            yield f"blk.{index}.{name}", sizes, encoding


def random_blocks(encoding: Encoding) -> bytes:
    draws = random.Random(encoding.number)
    if encoding is F32:
        return b"".join(
            struct.pack("<f", draws.gauss(0, 0.02)) for _ in range(DISTINCT_BLOCKS)
        )
    blocks = bytearray(draws.randbytes(DISTINCT_BLOCKS * encoding.size))
    for at, factor in encoding.factors:
        for offset, byte in enumerate(struct.pack("<e", factor), at):
            blocks[offset :: encoding.size] = bytes([byte]) * DISTINCT_BLOCKS
    return bytes(blocks)


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def typed(value: str | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + string(value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    return struct.pack("<If", 6, value)


def write(model: Model, path: Path) -> None:
    listed, metadata = list(tensors(model)), settings(model)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(listed), len(metadata))
    header += b"".join(string(key) + typed(value) for key, value in metadata.items())
    samples = {encoding: random_blocks(encoding) for encoding in {t[2] for t in listed}}
    pieces, offset = [], 0
    for name, sizes, encoding in listed:
        header += string(name) + struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes)
        header += struct.pack("<IQ", encoding.number, offset)
        size = math.prod(sizes) // encoding.weights * encoding.size
        sample = (
            struct.pack("<f", 1) * sizes[0] if "norm" in name else samples[encoding]
        )
        pieces += [sample] * (size // len(sample)) + [sample[: size % len(sample)]]
        offset += size
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        file.writelines(pieces)


def named(start: str) -> str:
    found = [name for name in MODELS if name.lower().startswith(start.lower())]
    if len(found) != 1:
        raise argparse.ArgumentTypeError(f"it must start just one of {list(MODELS)}")
    return found[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=named, help="how the model's name starts")
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    write(MODELS[arguments.model], arguments.file)
