"""One model with its inputs, and the file of answers that is written for it."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from seeded import Seeded
from torch import Tensor

Tensors = dict[str, Tensor]
Settings = dict[str, Any]
# Gives the value of a checkpoint's tensor, from weights that are drawn under Candle's names.
Layout = Callable[[Seeded, str, Tensor], Tensor]

HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}
MAX_STORED = 3000


def same_names(seeded: Seeded, name: str, initial: Tensor) -> Tensor:
    return seeded.weight(name, initial.shape, initial)


@dataclass
class Case:
    """`module` is Candle's, and `name` tells cases of one module apart."""

    name: str
    module: str
    seeded: Seeded = field(default_factory=Seeded)
    inputs: Tensors = field(default_factory=dict)
    facts: Settings = field(default_factory=dict)
    load: Callable[[torch.dtype], Any] = lambda dtype: None

    def floats(self, name: str, *shape: int) -> Tensor:
        return self.seeded.draw(f"input.{name}", shape, 0, 1.5)

    def ids(self, name: str, values: Tensor) -> Tensor:
        self.inputs[name] = values
        return values

    def transformers(self, kind: Any, config: Any, layout: Layout = same_names) -> None:
        """Goes through a saved folder, so that names and settings are those of real files."""
        scratch = tempfile.TemporaryDirectory()
        folder = Path(scratch.name)
        kind(config).save_pretrained(folder)
        path = folder / "model.safetensors"
        weights = {
            name: layout(self.seeded, name, initial).contiguous().clone()
            if initial.is_floating_point()
            else initial
            for name, initial in load_file(path).items()
        }
        save_file(weights, path, {"format": "pt"})
        self.facts["config"] = json.loads((folder / "config.json").read_text())
        self.pretrained(kind, lambda: scratch.name)

    def pretrained(self, kind: Any, place: Callable[[], str]) -> None:
        self.facts["reference"] = f"Transformers `{kind.__name__}`"
        self.load = lambda dtype: kind.from_pretrained(
            place(), dtype=dtype, attn_implementation="eager"
        ).eval()

    def torch_module(
        self, reference: str, build: Callable[[], Any], layout: Layout = same_names
    ) -> None:
        def load(dtype: torch.dtype) -> Any:
            model = build()
            model.load_state_dict(
                {
                    name: layout(self.seeded, name, initial)
                    if initial.is_floating_point()
                    else initial
                    for name, initial in model.state_dict().items()
                }
            )
            return torch.nn.Module.to(model, dtype).eval()

        self.facts["reference"] = reference
        self.load = load

    def write(self, folder: Path, run: Callable[[Any, torch.dtype], Tensors]) -> None:
        def outputs(dtype: torch.dtype) -> Tensors:
            with torch.no_grad():
                found = run(self.load(dtype), dtype)
            return {
                name: thinned(value.float(), "typical" in self.facts)
                for name, value in found.items()
            }

        exact = outputs(torch.float32)
        assert all(value.isfinite().all() for value in exact.values())
        own_errors = {}
        for label, dtype in HALVES.items():
            own_errors[label] = {
                name: error(value, exact[name], "typical" in self.facts)
                for name, value in outputs(dtype).items()
            }
        facts = self.facts | {"module": self.module, "own_errors": own_errors}
        tensors = {f"in.{name}": ids.int() for name, ids in self.inputs.items()}
        tensors |= {f"out.{name}": value for name, value in exact.items()}
        store(folder / f"{self.name}.safetensors", facts, self.seeded, tensors)


def store(path: Path, facts: Settings, seeded: Seeded, tensors: Tensors) -> None:
    text = json.dumps(facts | {"seeded": seeded.recipes}, separators=(",", ":"))
    copies = {name: value.contiguous().clone() for name, value in tensors.items()}
    save_file(copies, path, {"case": text})


def thinned(value: Tensor, is_typical: bool) -> Tensor:
    """Every nth element of a large result. An odd n visits every column."""
    if value.numel() <= MAX_STORED or is_typical:
        return value
    return value.flatten()[:: -(-value.numel() // MAX_STORED) | 1]


def error(found: Tensor, exact: Tensor, is_typical: bool) -> float:
    """The RMS error over the RMS value: of the median row if `is_typical`, else of all."""
    squares = (found.double() - exact.double()).square()
    mean = squares.mean(-1).flatten().median() if is_typical else squares.mean()
    relative = (mean / exact.double().square().mean()).sqrt().item()
    assert relative < 0.5, f"PyTorch's own error is {relative}"
    return float(f"{relative:.3g}")


Writer = Callable[[Path], None]
CASES: dict[str, Writer] = {}


def case(name: str, module: str = "") -> Callable[[Callable[[Case], Any]], None]:
    """Registers a function that sets a case up, and returns the one that runs its model."""

    def register(set_up: Callable[[Case], Any]) -> None:
        def write(folder: Path) -> None:
            new = Case(name, module or name.split("-")[0])
            new.write(folder, set_up(new))

        assert name not in CASES
        CASES[name] = write

    return register
