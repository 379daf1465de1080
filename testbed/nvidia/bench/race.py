#!/usr/bin/env python3
"""Times generation and prompts beside llama.cpp on six models, and prints a table in Markdown."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import random_gguf

TOKENS, REPEATS, CONTEXT, PROMPT = "128", "3", "3500", "512"


@dataclass(frozen=True)
class Scenario:
    title: str
    ours: tuple[str, ...]
    # The options of llama-bench. Without them, it is measured against our own greedy speed.
    theirs: tuple[str, ...] = ()
    tokens: str = TOKENS


SCENARIOS = {
    "greedy": Scenario("Generating", (), ("-p", "0", "-n", TOKENS)),
    "long": Scenario(
        "After 3,500 tokens",
        ("--context", CONTEXT),
        ("-p", "0", "-n", TOKENS, "-d", CONTEXT),
    ),
    "batch4": Scenario(
        "Batch of 4", ("--batch", "4"), ("-p", "4", "-n", "0", "-r", "20")
    ),
    "batch16": Scenario(
        "Batch of 16", ("--batch", "16"), ("-p", "16", "-n", "0", "-r", "20")
    ),
    "top-p": Scenario("Top-p 0.95, over our greedy", ("--top-p", "0.95")),
    "prompt": Scenario(
        "Prompt of 512", ("--prompt",), ("-p", PROMPT, "-n", "0"), PROMPT
    ),
}


def output_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    # Each of our notices means that something slower stood in.
    if "candle-rocm: " in done.stderr:
        raise SystemExit(f"{' '.join(command)} was not at its best:\n{done.stderr}")
    return done.stdout


def our_speed(file: Path, scenario: Scenario) -> float:
    line = output_of("gguf_speed", str(file), scenario.tokens, REPEATS, *scenario.ours)
    print(f"  {scenario.title}: {line}", end="", flush=True)
    return float(re.split(r"\s", line)[0])


def their_speed(program: str, file: Path, scenario: Scenario) -> float:
    options = ("-m", str(file), "-ngl", "99", "-fa", "on", "-o", "json")
    (result,) = json.loads(output_of(program, *options, *scenario.theirs))
    return float(statistics.median(result["samples_ts"]))


def race(
    program: str, model: str, scenarios: list[Scenario]
) -> list[tuple[float, float]]:
    print(model, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.gguf")
        random_gguf.write(random_gguf.MODELS[model], file)
        greedy = SCENARIOS["greedy"]
        needed = [each for each in scenarios if each.theirs]
        needed += [
            one for each in scenarios if not each.theirs for one in (greedy, each)
        ]
        ours = {each: our_speed(file, each) for each in dict.fromkeys(needed)}
        return [
            (
                ours[each],
                their_speed(program, file, each) if each.theirs else ours[greedy],
            )
            for each in scenarios
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the path of llama.cpp's llama-bench")
    parser.add_argument(
        "--models", nargs="+", type=random_gguf.named, default=random_gguf.MODELS
    )
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    arguments = parser.parse_args()
    # No Radeon gives quantized weights to a BLAS library.
    os.environ.setdefault("CANDLE_ROCM_BLAS", "off")
    scenarios = [SCENARIOS[name] for name in arguments.scenarios]
    rows = {
        model: race(arguments.llama_bench, model, scenarios)
        for model in arguments.models
    }

    print(f"\n| Model | {' | '.join(scenario.title for scenario in scenarios)} |")
    print("|---|" + "--:|" * len(scenarios))
    for model, pairs in rows.items():
        cells = (
            f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}"
            for ours, theirs in pairs
        )
        print(f"| {model} | {' | '.join(cells)} |")
    means = (
        statistics.geometric_mean(ours / theirs for ours, theirs in column)
        for column in zip(*rows.values(), strict=True)
    )
    print(f"| Geometric mean | {' | '.join(f'{mean:.2f}' for mean in means)} |")


if __name__ == "__main__":
    main()
