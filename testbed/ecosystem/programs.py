"""Runs the programs that `cargo xtask` has built, on the GPU or on the CPU."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ["ECOSYSTEM_TARGET"])
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def words(variable: str) -> list[str]:
    """A command that xtask gave. On a real GPU there is no simulator to start programs with."""
    return list(json.loads(os.environ.get(variable, "[]")))


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    options.setdefault("input", "")
    options["env"] = os.environ | options.get("env", {})
    arguments = [str(word) for word in command]
    done = subprocess.run(
        arguments, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, f"{arguments}\n{done.stdout}\n{done.stderr}"
    return done


def on_gpu(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """It fails unless the program's trace shows that it launched kernels."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        options["env"] = options.get("env", {}) | {"CANDLE_ROCM_TRACE": str(trace)}
        done = run(*words("ECOSYSTEM_SIMULATOR"), *command, **options)
        assert '"ph":"X"' in trace.read_text().replace(" ", ""), "nothing was launched"
    return done


def on_both(client: str, *arguments: object) -> tuple[Any, Any]:
    """What a program of `clients` gives with a GPU, and with none."""
    program = TARGET / "debug" / client
    gpu = json.loads(on_gpu(program, *arguments).stdout)
    hidden = {"HIP_VISIBLE_DEVICES": "-1"}
    cpu = json.loads(run(program, *arguments, env=hidden).stdout)
    assert gpu["launches"] > 0 and cpu["launches"] == 0
    return gpu["values"], cpu["values"]


def candle_rocm(*arguments: object, **options: Any) -> str:
    needs_gpu = arguments[0] == "run" and "--cpu" not in arguments
    start = on_gpu if needs_gpu else run
    return start(TARGET / "release/candle-rocm", *arguments, **options).stdout


def tool(name: str, *arguments: object, **options: Any) -> str:
    return run(Path(os.environ["ECOSYSTEM_TOOLS"], name), *arguments, **options).stdout


def llama_cpp(file: Path, prompt: str, tokens: int) -> str:
    """Its greedy text, with its cache in f32 as ours is."""
    with tempfile.NamedTemporaryFile("w") as text:
        # It drops a file's last line break.
        text.write(prompt + "\n")
        text.flush()
        options = (
            "-no-cnv --no-display-prompt --temp 0 -c 256 -fa off -ctk f32 -ctv f32"
        )
        printed = tool(
            "llama-completion",
            *["-m", file, "-f", text.name, "-n", tokens, *options.split()],
        )
    return printed.replace(" [end of text]", "").strip()
