#!/usr/bin/env python3
"""Writes a GGUF file with Llama 2 7B's shapes and random Q4_0 weights, for llama-bench."""

import math
import random
import struct
import sys
from pathlib import Path

LAYERS, WIDTH, HIDDEN, VOCABULARY, HEADS = 32, 4096, 11008, 32000, 32
F32, Q4_0 = 0, 2
BLOCK_WEIGHTS, BLOCK_BYTES, ALIGNMENT = 32, 18, 32

METADATA: dict[str, str | int | float] = {
    "general.architecture": "llama",
    "general.file_type": Q4_0,
    "tokenizer.ggml.model": "no_vocab",
    "llama.vocab_size": VOCABULARY,
    "llama.context_length": 4096,
    "llama.block_count": LAYERS,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": HIDDEN,
    "llama.attention.head_count": HEADS,
    "llama.attention.head_count_kv": HEADS,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.rope.dimension_count": WIDTH // HEADS,
}


def shapes() -> dict[str, list[int]]:
    """GGUF lists the innermost dimension first."""
    table = [WIDTH, VOCABULARY]
    tensors = {"token_embd": table, "output": table, "output_norm": [WIDTH]}
    layer = {f"attn_{part}": [WIDTH, WIDTH] for part in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": [WIDTH, HIDDEN], "ffn_up": [WIDTH, HIDDEN]}
    layer |= {"ffn_down": [HIDDEN, WIDTH], "attn_norm": [WIDTH], "ffn_norm": [WIDTH]}
    for index in range(LAYERS):
        tensors |= {f"blk.{index}.{name}": dims for name, dims in layer.items()}
    return tensors


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def typed(value: str | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + string(value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    return struct.pack("<If", 6, value)


def main(path: Path) -> None:
    scale = struct.pack("<e", 0.005)
    sample = b"".join(scale + random.randbytes(BLOCK_BYTES - 2) for _ in range(251))
    blocks = memoryview(sample * (WIDTH * VOCABULARY // BLOCK_WEIGHTS // 251 + 1))
    ones = memoryview(struct.pack("<f", 1) * WIDTH)

    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes()), len(METADATA))
    header += b"".join(string(key) + typed(value) for key, value in METADATA.items())
    contents, offset = [], 0
    for name, dims in shapes().items():
        size = math.prod(dims) // BLOCK_WEIGHTS * BLOCK_BYTES
        dtype, data = (F32, ones) if len(dims) == 1 else (Q4_0, blocks[:size])
        header += string(f"{name}.weight")
        header += struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, dtype, offset)
        contents.append(data)
        offset += len(data)
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        file.writelines(contents)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FILE")
    main(Path(sys.argv[1]))
