#!/usr/bin/env python3
"""Draws the models' speed beside Candle's CUDA backend, from what `compare --save` wrote."""

import json
import sys
from pathlib import Path

LABELS = {
    "llama_7b_generate": "Llama 7B Q4_0, generating",
    "llama_7b_prompt": "Llama 7B Q4_0, prompt",
    "qwen3_4b_generate": "Qwen3 4B Q4_K, generating",
    "llama_1b_generate": "Llama 1B bf16, generating",
    "minilm_1": "MiniLM f32, batch 1",
    "minilm_64": "MiniLM f32, batch 64",
    "sd15_unet": "Stable Diffusion 1.5 UNet",
}
WIDTH, LEFT, LONGEST_BAR, TOP, ROW = 640, 200, 380, 44, 28


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def main(saved: Path) -> None:
    reports = json.loads(saved.read_text())
    ours, cuda = (
        {case["name"]: case["micros"] for case in reports[name]["cases"]}
        for name in ("ours", "cuda")
    )
    speedups = {label: cuda[name] / ours[name] for name, label in LABELS.items()}
    unit, bottom = LONGEST_BAR / max(speedups.values()), TOP + ROW * len(speedups)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}"',
        'font-family="sans-serif" font-size="13">',
    )
    print('<rect width="100%" height="100%" fill="white"/>')
    title = f"Speed of Candle's models on an {reports['torch']['device']}, through the bridge"
    print(text(WIDTH / 2, 24, title, "middle"))
    for row, (label, speedup) in enumerate(speedups.items()):
        y, length = TOP + ROW * row, speedup * unit
        print(text(LEFT - 8, y + 15, label, "end"))
        print(
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="20" fill="#c55"/>'
        )
        print(text(LEFT + length + 6, y + 15, f"{speedup:.1f}×"))
    print(f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="black"/>')
    print(text(LEFT + unit, bottom + 16, "Candle's CUDA backend", "middle"))
    print("</svg>")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} REPORTS.json > CHART.svg")
    main(Path(sys.argv[1]))
