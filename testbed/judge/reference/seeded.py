"""Values that depend only on a name, so that no weights are stored. `seeded.rs` is its twin."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

MASK = 2**64 - 1


def uniform(name: str, count: int) -> Tensor:
    """From -1 to 1: SplitMix64, started from the FNV-1a hash of the name."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = ((seed ^ byte) * 0x100000001B3) & MASK
    steps = np.arange(1, count + 1, dtype=np.uint64)
    z = np.uint64(seed) + steps * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return torch.from_numpy((z >> np.uint64(40)).astype(np.float64) / 2**23 - 1)


class Seeded:
    """Draws tensors, and keeps the recipe of each."""

    def __init__(self) -> None:
        self.recipes: dict[str, tuple[list[int], float, float]] = {}

    def draw(
        self, name: str, shape: Sequence[int], centre: float = 0, spread: float = 1
    ) -> Tensor:
        """The values are those of bf16, so every dtype starts from the same ones."""
        recipe = (list(shape), centre, round(spread, 4))
        shape, centre, spread = self.recipes.setdefault(name, recipe)
        values = centre + spread * uniform(name, math.prod(shape))
        return values.float().bfloat16().float().reshape(shape)

    def weight(self, name: str, shape: Sequence[int], initial: Tensor) -> Tensor:
        """Layers keep the size of their input, so that activations leave their linear range.

        `initial` is what the library would start the parameter at.
        """
        if name.endswith(("bias", "running_mean")):
            return self.draw(name, shape, 0, 0.2)
        if sum(size > 1 for size in shape) > 1:
            return self.draw(name, shape, 0, math.sqrt(3 / math.prod(shape[1:])))
        is_offset = "norm" in name and not initial.any()
        return self.draw(name, shape, 0 if is_offset else 1, 0.3)


def tokens(name: str, shape: Sequence[int], vocabulary: int) -> Tensor:
    """The first few ids are left out, since they pad or end a text."""
    share = (uniform(name, math.prod(shape)) + 1) / 2
    return (3 + share * (vocabulary - 3)).long().reshape(list(shape))
