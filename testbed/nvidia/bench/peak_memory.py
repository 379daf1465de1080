#!/usr/bin/env python3
"""Measures the peak GPU memory of benchmark cases, on the bridge and on Candle's CUDA backend.

Each case runs in a process of its own, while the driver is asked what the GPU holds.
Exits with 1 if the bridge's peak is the higher one.
"""

import argparse
import ctypes
import subprocess
import sys
import time

PROGRAMS = (["candle-rocm", "bench"], ["cuda-baseline"])


class Gpu:
    """The first GPU, as NVML sees it. Nothing else may be using it."""

    def __init__(self) -> None:
        self.nvml = ctypes.CDLL("libnvidia-ml.so.1")
        self.handle = ctypes.c_void_p()
        self.call("nvmlInit_v2")
        self.call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self.handle))

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.nvml, function)(*arguments):
            sys.exit(f"{function} failed with status {status}")

    def used_bytes(self) -> int:
        total_free_used = (ctypes.c_ulonglong * 3)()
        self.call("nvmlDeviceGetMemoryInfo", self.handle, total_free_used)
        return int(total_free_used[2])


def peak_mib(gpu: Gpu, command: list[str]) -> int:
    before = peak = gpu.used_bytes()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, gpu.used_bytes())
            time.sleep(0.001)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return (peak - before) >> 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="cases of the benchmark")
    names, gpu, higher = parser.parse_args().names, Gpu(), 0
    print(f"{'peak, MiB':<24}{'ours':>10}{'CUDA':>10}")
    for name in names:
        # With no rate given, the benchmark would copy a gibibyte to find one.
        options = ["--copy-rate=1", name]
        ours, cuda = (peak_mib(gpu, program + options) for program in PROGRAMS)
        print(f"{name:<24}{ours:>10}{cuda:>10}", flush=True)
        higher += ours > cuda
    return 1 if higher else 0


if __name__ == "__main__":
    sys.exit(main())
