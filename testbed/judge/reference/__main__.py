"""Writes the stored answers: those whose names start with an argument, or else all."""

import importlib
import sys
import traceback
from pathlib import Path

import transformers
from case import CASES

FAMILIES = (
    "decoders ggufs encoders seq2seq vision audio multimodal diffusion real ops prompts"
    " adapters codebooks"
)


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for family in FAMILIES.split():
        importlib.import_module(family)
    folder = Path(__file__).resolve().parent.parent / "answers"
    folder.mkdir(exist_ok=True)
    names = [name for name in CASES if name.startswith(tuple(sys.argv[1:]) or "")]
    failed = []
    for name in names:
        try:
            CASES[name](folder)
        except Exception:  # noqa: BLE001
            print(f"{name}: {traceback.format_exc(-3)}", file=sys.stderr)
            failed.append(name)
    if failed or not names:
        sys.exit(f"of {len(names)} cases, these failed: {failed}")


main()
