#!/usr/bin/env python3
"""Times training steps beside PyTorch, and prints a table in Markdown."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

MODELS = ["gpt", "gpt-sdpa", "gpt-lm", "resnet18"]
WARM_UPS, ROUNDS, PASSES_PER_ROUND = 2, 5, 3
WIDTH, VOCABULARY = 768, 50257

Model = tuple[nn.Module, Callable[[], Tensor]]


def gpt(options: argparse.Namespace, name: str) -> Model:
    """As the example `train_speed` has it."""
    batch, length, size = options.batch or 8, options.length, options.head_size
    shapes = [(1, 3), (1, 1), (1, 4), (4, 1)]
    blocks = [[nn.Linear(a * WIDTH, b * WIDTH) for a, b in shapes] for _ in range(12)]
    norm, has_head = nn.LayerNorm(WIDTH), name == "gpt-lm"
    head = nn.Linear(WIDTH, VOCABULARY if has_head else 1, bias=False)
    layers = [layer for block in blocks for layer in block]
    whole = nn.ModuleList([*layers, norm, head]).cuda().bfloat16()
    start = torch.randn(batch, length, WIDTH).cuda().bfloat16()
    tokens = torch.randint(VOCABULARY, (batch, length)).cuda()
    mask = ((torch.ones(length, length).tril() - 1) * 1e4).cuda().bfloat16()

    def attend(qkv: Tensor) -> Tensor:
        q, k, v = qkv.reshape(batch, length, 3, -1, size).permute(2, 0, 3, 1, 4)
        if name == "gpt":
            heads = (q @ k.mT * size**-0.5 + mask).softmax(-1) @ v
        else:
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return heads.transpose(1, 2).reshape(batch, length, WIDTH)

    def loss() -> Tensor:
        x = functional.embedding(tokens, head.weight) if has_head else start
        for qkv, out, up, down in blocks:
            x = x + out(attend(qkv(norm(x))))
            x = x + down(functional.gelu(up(norm(x)), approximate="tanh"))
        if has_head:
            logits = head(norm(x)).flatten(0, 1)
            return functional.cross_entropy(logits, tokens.flatten())
        return x.square().mean()

    return whole, loss


def resnet18(options: argparse.Namespace, compiled: bool) -> Model:
    batch = options.batch or 32
    layout = torch.channels_last if compiled else torch.contiguous_format
    model = timm.create_model("resnet18").cuda().bfloat16().to(memory_format=layout)
    images = torch.randn(batch, 3, 224, 224).cuda().bfloat16().to(memory_format=layout)
    labels = torch.randint(1000, (batch,)).cuda()
    return model, lambda: functional.cross_entropy(model(images), labels)


def torch_side(options: argparse.Namespace, name: str, compiled: bool) -> None:
    model, loss = (
        resnet18(options, compiled) if name == "resnet18" else gpt(options, name)
    )
    loss = torch.compile(loss) if compiled else loss
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=compiled or None)
    times = []
    for _ in range(WARM_UPS + ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(PASSES_PER_ROUND):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / PASSES_PER_ROUND)
    peak = torch.cuda.max_memory_reserved() >> 20
    print(f"{statistics.median(times[WARM_UPS:]):.2f} ms, with {peak} MiB")


def measure(command: list[str]) -> tuple[float, int]:
    """Each side has a process of its own, so that its peak of memory is its own."""
    line = subprocess.check_output(command, text=True)
    millis, peak = re.findall(r"([\d.]+) (?:ms|MiB)", line)
    return float(millis), int(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument("--eager-only", action="store_true")
    parser.add_argument("--side", choices=["eager", "compiled"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        torch_side(options, options.models[0], options.side == "compiled")
        return

    sizes = [f"--length={options.length}", f"--head-size={options.head_size}"]
    sizes += [f"--batch={options.batch}"] if options.batch else []
    sides = ["eager"] if options.eager_only else ["eager", "compiled"]

    def theirs(name: str, side: str) -> list[str]:
        return [sys.executable, __file__, *sizes, "--side", side, "--models", name]

    # Compiling takes most of the time, so PyTorch's cache is filled for all at once.
    warming = [theirs(name, side) for name in options.models for side in sides[1:]]
    for process in [subprocess.Popen(c, stdout=subprocess.DEVNULL) for c in warming]:
        process.wait()

    columns = "".join(
        f" {side}, ms | Our speed | MiB | Ours over it |" for side in sides
    )
    print(f"| Step | Ours, ms | MiB |{columns}")
    print("|---|--:|--:|" + "--:|" * 4 * len(sides))
    for name in options.models:
        millis, peak = measure(["train_speed", name, *sizes])
        row = f"| {name} | {millis:.2f} | {peak} |"
        for side in sides:
            their_millis, their_peak = measure(theirs(name, side))
            row += f" {their_millis:.2f} | {their_millis / millis:.2f} |"
            row += f" {their_peak} | {peak / their_peak:.2f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
