#!/usr/bin/env python3
"""Runs the op benchmark on the bridge, Candle's CUDA backend and PyTorch, in turn.

Prints one table, and exits with 1 if a case fails on the bridge or misses a target.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Report = dict[str, Any]

LEAST_SHARE_OF_LIMIT = 0.75
LEAST_MEAN_SHARE_OF_LIMIT = 0.88
# Over Candle's CUDA backend. Other cases must match it, but for matmuls.
LEAST_SPEEDUP: dict[str, float] = {
    "add_tiny": 2,
    "broadcast_add_tiny": 2,
    "conv2d_bf16": 3,
    "conv_transpose2d_bf16": 30,
    "conv2d_depthwise_bf16": 200,
    "llama_7b_generate": 3.3,
    "llama_7b_prompt": 1.4,
    "qwen3_4b_generate": 2.5,
    "llama_1b_generate": 2.5,
    "minilm_1": 2,
    "minilm_64": 2,
    "sd15_unet": 2,
    "attn_prefill": 5,
    **{
        f"qmatmul_{weights}_m{rows}": speedup
        for weights in ("Q4_0", "Q4K", "Q6K", "Q8_0")
        for rows, speedup in ((1, 1.4), (512, 1.2))
    },
}
LEAST_SHARE_OF_PYTORCH = {"attn_prefill": 0.5}
# Beside the standard cases, these must reach LEAST_SHARE_OF_LIMIT.
ALSO_LIMITED = {"attn_decode"}
# Beyond the inputs and the output.
MOST_EXTRA_MB = {"attn_prefill_32k": 64}
# Of our tiled kernels, without the BLAS library.
LEAST_TFLOPS = {"matmul_bf16": 200, "linear_bf16": 200}


@dataclass
class Row:
    """One case's times in microseconds; None where it failed, or has no limit."""

    name: str
    is_standard: bool
    is_matmul: bool
    ours: float | None
    cuda: float | None
    torch: float | None
    limit: float | None
    extra_mb: float | None

    def missed_targets(self) -> list[str]:
        if self.ours is None:
            return ["failed"]
        missed = []
        share = ratio(self.limit, self.ours)
        limited = self.is_standard or self.name in ALSO_LIMITED
        if limited and share is not None and share < LEAST_SHARE_OF_LIMIT:
            missed.append(f"under {LEAST_SHARE_OF_LIMIT:.0%}")
        speedup = ratio(self.cuda, self.ours)
        least = LEAST_SPEEDUP.get(self.name, 1)
        if speedup is None and self.name in LEAST_SPEEDUP:
            missed.append("no baseline")
        if speedup is not None and speedup < least and not self.is_matmul:
            missed.append(f"under {least}x")
        least = LEAST_SHARE_OF_PYTORCH.get(self.name, 0)
        if (ratio(self.torch, self.ours) or 0) < least:
            missed.append(f"under {least:.0%} of PyTorch")
        most = MOST_EXTRA_MB.get(self.name)
        if most is not None and (self.extra_mb is None or self.extra_mb >= most):
            missed.append(f"not under {most} MB")
        return missed


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    if numerator is None or denominator is None:
        return None
    return numerator / denominator


def run(command: list[str], stdin: str = "", **variables: str) -> Report:
    # A failed case gives a failed exit status, and still a report.
    done = subprocess.run(
        command,
        input=stdin,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    try:
        report: Report = json.loads(done.stdout)
    except json.JSONDecodeError:
        sys.exit(f"{' '.join(command)} gave no report (exit status {done.returncode})")
    return report


def join(reports: dict[str, Report], gb_per_s: float) -> list[Row]:
    cuda, torch = (
        {case["name"]: case["micros"] for case in reports[name]["cases"]}
        for name in ("cuda", "torch")
    )
    return [
        Row(
            name=case["name"],
            is_standard=case["group"] == "standard",
            is_matmul=case["op"] in ("matmul", "linear"),
            ours=case["micros"],
            cuda=cuda[case["name"]],
            torch=torch.get(case["name"]),
            limit=ratio(case["least_bytes"], gb_per_s * 1e3),
            extra_mb=ratio(case["extra_bytes"], 1e6),
        )
        for case in reports["ours"]["cases"]
    ]


def print_table(rows: list[Row]) -> None:
    def cell(value: float | None, style: str = ".1f") -> str:
        return f"{'-' if value is None else format(value, style):>10}"

    headings = ["ours", "CUDA", "PyTorch", "limit", "of limit", "vs CUDA"]
    print(f"{'case, µs':<24}" + "".join(f"{h:>10}" for h in headings) + "  missed")
    for row in rows:
        cells = [cell(time) for time in (row.ours, row.cuda, row.torch, row.limit)]
        cells.append(cell(ratio(row.limit, row.ours), ".0%"))
        cells.append(cell(ratio(row.cuda, row.ours), ".2f"))
        missed = ", ".join(row.missed_targets())
        print(f"{row.name:<24}{''.join(cells)}  {missed}".rstrip())


def run_without_blas(ours: Report) -> Report:
    """The large products again, as on a GPU that rocBLAS has no kernels for."""
    names = [
        case["name"]
        for case in ours["cases"]
        if case["op"] in ("matmul", "linear", "qmatmul", "llama_prompt")
        and case["shape"][0] >= 512
    ]
    if not names:
        return {"cases": []}
    with tempfile.TemporaryDirectory() as empty:
        command = ["candle-rocm", "bench", "--json", *names]
        return run(command, ROCBLAS_TENSILE_LIBPATH=empty)


def print_tiled(tiled: Report, rows: list[Row]) -> int:
    """Returns the number of targets missed."""
    cuda = {row.name: row.cuda for row in rows}
    missed = 0
    for case in tiled["cases"]:
        name, micros = case["name"], case["micros"]
        line = f"Without BLAS, {name}:"
        if micros is None:
            print(line, "failed:", case["error"])
            missed += 1
            continue
        line += f" {micros:.1f} µs"
        if speedup := ratio(cuda.get(name), micros):
            line += f", {speedup:.2f} vs CUDA"
        if case["op"] != "llama_prompt":
            tflops = 2 * math.prod(case["shape"]) / micros / 1e6
            line += f", {tflops:.0f} TFLOP/s"
            if tflops < LEAST_TFLOPS.get(name, 0):
                line += f"  under {LEAST_TFLOPS[name]}"
                missed += 1
        print(line)
    return missed


def mean_share(rows: list[Row], backend: str) -> float:
    """The geometric mean of limit over time; zero if any case failed."""
    shares = [ratio(row.limit, getattr(row, backend)) or 0.0 for row in rows]
    return statistics.geometric_mean(shares) if all(shares) else 0.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only cases that contain these")
    parser.add_argument("--save", type=Path, help="write the reports as JSON")
    arguments = parser.parse_args()

    ours = run(["candle-rocm", "bench", "--json", *arguments.names])
    torch_bench = str(Path(__file__).with_name("torch_bench"))
    reports = {
        "ours": ours,
        "cuda": run(["cuda-baseline", "--json", *arguments.names]),
        "torch": run([sys.executable, torch_bench], json.dumps(ours)),
    }
    tiled = run_without_blas(ours)
    if arguments.save:
        arguments.save.write_text(json.dumps(reports | {"tiled": tiled}, indent=1))

    # The fastest copy seen makes the hardest limit.
    rates = {name: report["copy_gb_per_s"] for name, report in reports.items()}
    rows = join(reports, max(rates.values()))
    print(f"{reports['torch']['device']}, PyTorch {reports['torch']['version']}")
    print("Copy, GB/s:", ", ".join(f"{k} {rate:.0f}" for k, rate in rates.items()))
    print_table(rows)
    for name, report in reports.items():
        for case in report["cases"]:
            if case.get("tokens_per_s"):
                print(f"{case['name']} on {name}: {case['tokens_per_s']:.1f} tokens/s")
            if case["name"] in MOST_EXTRA_MB and case.get("extra_bytes") is not None:
                print(f"{case['name']} on {name}: {case['extra_bytes']} bytes more")
            if case.get("error"):
                print(f"{case['name']} failed on {name}: {case['error'][:200]}")

    missed = sum(len(row.missed_targets()) for row in rows) + print_tiled(tiled, rows)
    limited = [row for row in rows if row.is_standard and row.limit is not None]
    if limited:
        means = {name: mean_share(limited, name) for name in reports}
        print(
            f"Geometric mean of {len(limited)} limits",
            f"(target {LEAST_MEAN_SHARE_OF_LIMIT:.0%}):",
            ", ".join(f"{name} {mean:.1%}" for name, mean in means.items()),
        )
        missed += means["ours"] < LEAST_MEAN_SHARE_OF_LIMIT
    print(f"Targets missed: {missed}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
