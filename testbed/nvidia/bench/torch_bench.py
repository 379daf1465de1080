"""Times in PyTorch the cases that a report of `candle-rocm bench --json` describes.

Reads that report on standard input, and writes one of its own.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Step = Callable[[], object]

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
BATCHES = 5
BATCH_MICROS = 10_000


def median_micros(step: Step) -> float:
    """The method of candle-rocm/src/bench/timing.rs."""

    def batch(steps: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / steps

    def steps_for(micros: float) -> int:
        return int(min(max(BATCH_MICROS / micros, 1), 10_000))

    batch(1)
    warm_up = steps_for(batch(1))
    steps = 1 if warm_up == 1 else steps_for(batch(warm_up))
    return statistics.median(batch(steps) for _ in range(BATCHES))


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Step:
    """By the flash back end, where it takes the dtype and the head size."""
    has_flash = q.dtype != torch.float32 and q.shape[-1] <= 256
    backend = (
        SDPBackend.FLASH_ATTENTION if has_flash else SDPBackend.EFFICIENT_ATTENTION
    )

    def step() -> object:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
            )

    return step


def prepare(case: dict[str, Any]) -> Step:
    """The workloads of candle-rocm/src/bench/workload.rs."""
    op: str = case["op"]
    shape: list[int] = case["shape"]

    def random(*sizes: int) -> torch.Tensor:
        return (torch.rand(sizes, device="cuda") * 4 - 2).to(DTYPES[case["dtype"]])

    if op in ("matmul", "linear"):
        m, k, n = shape
        rows = random(m, k)
        copies = range(4 if case["group"] == "few_rows" else 1)
        weights = itertools.cycle(
            [random(n, k).t() if op == "linear" else random(k, n) for _ in copies]
        )
        return lambda: rows @ next(weights)

    if case["group"] == "attention":
        batch, heads, key_heads, queries, length, size = shape
        keys, values = (random(batch, key_heads, length, size) for _ in range(2))
        causal = op == "causal_attention"
        return attention(random(batch, heads, queries, size), keys, values, causal)

    x, y = random(*shape), random(*shape)
    if op.startswith("conv"):
        channels = shape[1]
        groups = channels if op == "conv2d_depthwise" else 1
        filters = random(channels, channels // groups, 3, 3)
        if op == "conv_transpose2d":
            return lambda: functional.conv_transpose2d(x, filters, None, 2, 1, 1)
        return lambda: functional.conv2d(x, filters, padding=1, groups=groups)

    gain, bias = random(shape[-1]), random(shape[-1])
    mask = x > y
    ids = torch.randint(shape[0], (shape[0],), device="cuda")
    # On the host, so that the two scalars make one kernel's arguments.
    offset = torch.tensor(0.25)
    steps: dict[str, Step] = {
        "add": lambda: x + y,
        "broadcast_add": lambda: x + bias,
        "affine": lambda: torch.add(offset, x, alpha=1.5),
        "gelu": lambda: functional.gelu(x, approximate="tanh"),
        "silu": lambda: functional.silu(x),
        "cast_to_bf16": lambda: x.to(torch.bfloat16),
        "where": lambda: torch.where(mask, x, y),
        "transpose": lambda: x.transpose(-1, -2).contiguous(),
        "swap_heads": lambda: x.transpose(1, 2).contiguous(),
        "cat": lambda: torch.cat([x, y], 1),
        "sum_rows": lambda: x.sum(-1, keepdim=True),
        "sum_cols": lambda: x.sum(0, keepdim=True),
        "sum_all": x.sum,
        "argmax": lambda: x.argmax(-1, keepdim=True),
        "softmax": lambda: x.softmax(-1),
        "rms_norm": lambda: functional.rms_norm(x, shape[-1:], gain, 1e-5),
        "layer_norm": lambda: functional.layer_norm(x, shape[-1:], gain, bias, 1e-5),
        "index_select": lambda: x.index_select(0, ids),
        "index_add": lambda: x.index_add(0, ids, y),
        "argsort": lambda: x.argsort(dim=-1, stable=True),
    }
    return steps[op]


def copy_gb_per_s() -> float:
    """Bytes read plus written by a device copy that is far larger than any cache."""
    source = torch.rand(1 << 29, device="cuda")
    target = torch.empty_like(source)
    return float(2 * source.nbytes / median_micros(lambda: target.copy_(source)) / 1e3)


def measure(case: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"name": case["name"], "micros": median_micros(prepare(case))}
    except (RuntimeError, KeyError) as error:
        return {"name": case["name"], "micros": None, "error": repr(error)}


def main() -> None:
    # Candle's f32 keeps every bit, so PyTorch's must too.
    torch.backends.cudnn.allow_tf32 = False
    cases = json.load(sys.stdin)["cases"]
    report = {
        "device": torch.cuda.get_device_name(),
        "version": torch.__version__,
        "cases": [
            measure(case)
            for case in cases
            if case["group"] not in ("quantized", "models")
        ],
        "copy_gb_per_s": copy_gb_per_s(),
    }
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main()
