#!/usr/bin/env python3
"""Times image and speech models beside PyTorch, and prints a table in Markdown."""

import argparse
import statistics
import subprocess
import sys
import time

import timm
import torch
import transformers

CLASSIFIERS = {
    "vit": "vit_base_patch16_224",
    "resnet50": "resnet50",
    "convnext": "convnext_tiny",
}
MODELS = [*CLASSIFIERS, "whisper"]
WARM_UPS, ROUNDS, PASSES_PER_ROUND = 2, 5, 3


def load(name: str, compiled: bool) -> tuple[torch.nn.Module, torch.Tensor]:
    """The models and inputs of the example `model_speed`."""
    if name == "whisper":
        config = transformers.WhisperConfig(
            d_model=768,
            encoder_layers=12,
            encoder_attention_heads=12,
            encoder_ffn_dim=3072,
            decoder_layers=1,
            decoder_attention_heads=12,
        )
        encoder = transformers.WhisperModel(config).encoder
        return encoder.cuda().eval(), torch.randn(1, 80, 3000).cuda()
    layout = torch.channels_last if compiled else torch.contiguous_format
    model = timm.create_model(CLASSIFIERS[name]).cuda().half().eval()
    images = torch.randn(32, 3, 224, 224).cuda().half()
    return model.to(memory_format=layout), images.to(memory_format=layout)


def torch_millis(name: str, compiled: bool, rounds: int = ROUNDS) -> float:
    model, inputs = load(name, compiled)
    forward = torch.compile(model) if compiled else model
    times = []
    with torch.no_grad():
        for _ in range(WARM_UPS + rounds):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(PASSES_PER_ROUND):
                forward(inputs)
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e3 / PASSES_PER_ROUND)
    return statistics.median(times[WARM_UPS:])


def our_millis(name: str) -> float:
    line = subprocess.check_output(["model_speed", name], text=True)
    return float(line.split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--warm", choices=MODELS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.warm:
        torch_millis(arguments.warm, compiled=True, rounds=1)
        return

    # Compiling takes most of the time, so PyTorch's cache is filled for all at once.
    commands = ([sys.executable, __file__, "--warm", name] for name in arguments.models)
    for process in [subprocess.Popen(command) for command in commands]:
        process.wait()

    print("| Model, ms | Ours | Eager | Compiled | Over eager | Over compiled |")
    print("|---|--:|--:|--:|--:|--:|")
    speeds = []
    for name in arguments.models:
        ours = our_millis(name)
        theirs = [torch_millis(name, compiled) for compiled in (False, True)]
        speeds.append([millis / ours for millis in theirs])
        cells = " | ".join(f"{cell:.2f}" for cell in [ours, *theirs, *speeds[-1]])
        print(f"| {name} | {cells} |", flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*speeds, strict=True))
    print(f"| Geometric mean | | | | {' | '.join(f'{mean:.2f}' for mean in means)} |")


if __name__ == "__main__":
    main()
