"""Ops, layers, losses and optimizers, with their gradients. `src/ops` calls Candle's by name."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from case import CASES, HALVES, Settings, Tensors, store
from seeded import Seeded, uniform
from torch import Tensor

Function = Callable[..., Tensor]
Shapes = Callable[[random.Random], tuple[Sequence[Any], Settings]]

DRAWS = 3
F32_EPSILON = torch.tensor(1e-5).item()
INF = math.inf
EDGES = [0, -0.0, 1, -1, 2, -3, 0.25, 1e-4, -1e-4, 17, -17, 100, -100, 6e4, -6e4]
EDGES += [INF, -INF, math.nan]
# The corners of piecewise functions, and values whose exponential overflows.
STEEP = [-100, -17, -6, -3, -1, 0, 1, 3, 6, 17, 100]

facts: list[Settings] = []
stored: Tensors = {}


def weights_of(result: Tensor) -> Tensor:
    """Gradients are those of a sum in which each result has a weight of its own."""
    weights = torch.arange(result.numel()) * 5 % 7 - 2.5
    return weights.reshape(result.shape).to(result.dtype)


def evaluate(f: Function, inputs: list[Tensor], args: Settings, grad: bool) -> Tensor:
    """The result and then each gradient, end to end."""
    leaves = [x.clone().requires_grad_(grad and x.is_floating_point()) for x in inputs]
    found = [f(*leaves, **args)]
    if grad:
        variables = [x for x in leaves if x.requires_grad]
        found += torch.autograd.grad(found[0], variables, weights_of(found[0]))
    return torch.cat([x.detach().flatten().double() for x in found])


def record(
    name: str, f: Function, inputs: list[Tensor], args: Settings, kind: str, grad: bool
) -> None:
    def typed(dtype: torch.dtype) -> list[Tensor]:
        rounded = [x.bfloat16() if x.is_floating_point() else x for x in inputs]
        return [x.to(dtype) if x.is_floating_point() else x for x in rounded]

    exact = evaluate(f, typed(torch.float64), args, grad)
    shape = f(*typed(torch.float64), **args).shape
    own_errors = {}
    for label, dtype in HALVES.items() if kind == "ordinary" else ():
        found = evaluate(f, typed(dtype), args, False)
        errors = (found - exact[: len(found)]).abs()
        own_errors[label] = float(f"{errors.max().item() if len(found) else 0:.3g}")
    index = len(facts)
    flat = [x.flatten().float() for x in typed(torch.float32)]
    stored[f"{index}.in"] = torch.cat(flat).bfloat16()
    stored[f"{index}.out"] = exact
    facts.append(
        {
            "op": name,
            "kind": kind,
            "args": args,
            "inputs": [[list(x.shape), x.is_floating_point()] for x in inputs],
            "shape": list(shape),
            "own_errors": own_errors,
        }
    )


def op(
    name: str, f: Function, shapes: Shapes, grad: bool = True, positive: bool = False
) -> None:
    """`shapes` gives a shape for each float input, or the ids themselves, and the arguments.

    The last draw has few distinct values, and so many ties.
    """
    for draw in range(DRAWS):
        specs, args = shapes(random.Random(f"{name} {draw}"))
        inputs = []
        for place, spec in enumerate(specs):
            if isinstance(spec, Tensor):
                inputs.append(spec)
                continue
            x = 3 * uniform(f"{name} {draw} {place}", math.prod(spec)).reshape(spec)
            x = x.round() if draw == DRAWS - 1 else x
            inputs.append(x.abs() + 0.25 if positive else x)
        record(name, f, inputs, args, "ordinary", grad)


def dims(r: random.Random, rank: int, least: int = 1, most: int = 4) -> list[int]:
    return [r.randint(least, most) for _ in range(rank)]


def alike(count: int, **args: Any) -> Shapes:
    return lambda r: ([dims(r, r.randint(1, 3), 2)] * count, args)


def along(r: random.Random) -> tuple[Sequence[Any], Settings]:
    return [dims(r, 3, 2, 5)], {"dim": r.randrange(3)}


def ids(r: random.Random, shape: Sequence[int], bound: int) -> Tensor:
    values = [r.randrange(bound) for _ in range(math.prod(shape))]
    return torch.tensor(values).reshape(list(shape))


def unary(name: str, f: Function, grad: bool = True, **options: Any) -> None:
    positive = options.pop("positive", False)
    op(name, f, alike(1, **options), grad, positive)
    record(name, f, [torch.tensor(EDGES)], options, "edges", False)
    if grad:
        steep = [x for x in STEEP if x > 0 or not positive]
        record(name, f, [torch.tensor(steep).float()], options, "steep", True)


def elementwise() -> None:
    for name in ["abs", "cos", "erf", "exp", "neg", "relu", "sigmoid", "sin", "tanh"]:
        unary(name, getattr(torch, name))
    for name in ["ceil", "floor", "sign"]:
        unary(name, getattr(torch, name), grad=False)
    for name, f in [
        ("log", torch.log),
        ("sqrt", torch.sqrt),
        ("recip", torch.reciprocal),
    ]:
        unary(name, f, positive=True)
    # The gradient of PyTorch's own has an f32 sixth in it, even in f64.
    unary("hardsigmoid", lambda x: F.relu6(x + 3) / 6)
    for name in ["hardswish", "mish", "relu6", "silu"]:
        unary(name, getattr(F, name))
    unary("selu", lambda x: F.elu(x, 1.5) * 1.25)
    unary("sqr", torch.square)
    unary("gelu", lambda x: F.gelu(x, approximate="tanh"))
    unary("gelu_erf", F.gelu)
    unary("elu", lambda x, a: F.elu(x, a), a=0.3)
    unary("leaky_relu", lambda x, a: F.leaky_relu(x, a), a=0.1)
    unary("affine", lambda x, a, b: x * a + b, a=0.1, b=-0.3)
    unary("scalar_div", lambda x, a: a / x, a=1e-3, positive=True)
    unary("clamp", lambda x, a, b: x.clamp(a, b), a=-1.0, b=3.0)
    for exponent in [0.0, 1.0, 2.0, 3.0]:
        unary("powf", lambda x, a: x**a, a=exponent)
    unary("powf", lambda x, a: x**a, a=-1.3, positive=True)

    pairs = torch.tensor(list(itertools.product(EDGES, EDGES))).T
    for name in [
        "add",
        "sub",
        "mul",
        "div",
        "maximum",
        "minimum",
        "pow",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ]:
        f, has_grad = getattr(torch, name), len(name) > 2
        op(name, f, alike(2), has_grad, positive=name in ("div", "pow"))
        record(name, f, list(pairs), {}, "edges", False)
    op("broadcast_mul", torch.mul, lambda r: ([[3, 1, r.randint(1, 4)], [5, 1]], {}))
    op("where", torch.where, lambda r: ([ids(r, [3, 5], 2).bool(), [3, 5], [3, 5]], {}))
    op("prelu", F.prelu, lambda r: ([[2, 3, r.randint(1, 4)], [3]], {}))
    op("swiglu", lambda x: F.silu(x[:, :3]) * x[:, 3:], lambda r: ([[2, 6]], {}))


def reductions() -> None:
    rows = [[1, 2, 2], [-INF] * 3, [1, INF, 2], [1, math.nan, 3], [6e4, 6e4, -6e4]]
    functions: dict[str, Function] = {
        "sum": torch.sum,
        "mean": torch.mean,
        "var": torch.var,
        "max": torch.amax,
        "min": torch.amin,
        "argmax": torch.argmax,
        "argmin": torch.argmin,
        "cumsum": torch.cumsum,
        "log_sum_exp": torch.logsumexp,
        "softmax": torch.softmax,
        "log_softmax": torch.log_softmax,
    }
    for name, f in functions.items():
        op(name, f, along, grad=not name.startswith("arg"))
        record(name, f, [torch.tensor(rows)], {"dim": 1}, "edges", False)
    op("softmax_last_dim", lambda x: x.softmax(-1), alike(1), grad=False)
    op("mean_all", torch.mean, alike(1))
    op("max_all", torch.max, alike(1))
    op("norm", torch.norm, alike(1))
    record("norm", torch.norm, [torch.zeros(3)], {}, "steep", True)
    op("dot", torch.dot, lambda r: ([dims(r, 1, 1, 9)] * 2, {}))
    op("sort", lambda x: x.sort(stable=True).values, alike(1))


def shapes_and_ids() -> None:
    def scattering(r: random.Random) -> tuple[Sequence[Any], Settings]:
        picks = torch.tensor([r.sample(range(5), 3) for _ in range(4)])
        return [[4, 5], picks, [4, 3]], {"dim": 1}

    def adding(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[3, 4], ids(r, [5, 4], 3), [5, 4]], {"dim": 0}

    def gathering(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[4] * 3, ids(r, dims(r, 3), 4)], {"dim": r.randrange(3)}

    def selecting(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[3] * 3, ids(r, [5], 3)], {"dim": r.randrange(3)}

    op("scatter", lambda x, i, y, dim: x.scatter(dim, i, y), scattering)
    op("scatter_add", lambda x, i, y, dim: x.scatter_add(dim, i, y), adding)
    op("gather", lambda x, i, dim: x.gather(dim, i), gathering)
    op("index_select", lambda x, i, dim: x.index_select(dim, i), selecting)
    op(
        "index_add",
        lambda x, i, y: x.index_add(1, i, y),
        lambda r: ([[2, 3], ids(r, [5], 3), [2, 5]], {}),
    )
    op("cat", lambda x, y: torch.cat([x, y, x], -1), alike(2))
    op("stack", lambda x, y: torch.stack([x, y], 1), alike(2))
    op("narrow", lambda x, dim: x.narrow(dim, 1, 1), along)
    op("roll", lambda x, dim: x.roll(-7, dim), along)
    op("flip", lambda x, dim: x.flip(dim, (dim + 1) % 3), along)
    op("unfold", lambda x, dim: x.unfold(dim, 2, 1 + dim), along)
    op("permute", lambda x, dim: x.permute(1, 2, 0).flatten(dim), along)
    op("repeat", lambda x, dim: x.repeat(2, 1, 1, 2), along)
    op("pad_with_same", lambda x, dim: F.pad(x, (2, 1), "replicate"), along)
    op(
        "slice_scatter",
        lambda x, y: x.slice_scatter(y, 1, 1, 3),
        lambda r: ([[3, 4], [3, 2]], {}),
    )
    op(
        "meshgrid",
        lambda *x: torch.stack(torch.meshgrid(*x, indexing="xy")),
        lambda r: ([[2], [3], [r.randint(1, 4)]], {}),
    )

    def product(r: random.Random) -> tuple[Sequence[Any], Settings]:
        b, m, n, k = dims(r, 4, 2)
        return [[b, m, k], [n, k], [n]], {}

    op("linear", F.linear, product)
    op("broadcast_matmul", torch.matmul, lambda r: ([[2, 1, 3, 4], [3, 4, 2]], {}))


def images() -> None:
    def convolution(rank: int, transposed: bool) -> Shapes:
        def draw(r: random.Random) -> tuple[Sequence[Any], Settings]:
            args = {
                "stride": r.randint(1, 3),
                "padding": r.randint(0, 2),
                "dilation": r.randint(1, 2),
                "groups": 1 if transposed and rank == 2 else r.randint(1, 2),
            }
            kernel = [2, 2 // args["groups"], *dims(r, rank, 1, 3)]
            if transposed:
                most = max(args["stride"], args["dilation"])
                args["output_padding"] = r.randrange(most)
                args["padding"] //= 2
            sizes = dims(r, rank, 3, 4) if transposed else dims(r, rank, 5, 8)
            return [[2, 2, *sizes], kernel], args

        return draw

    # Each name starts other draws.
    for suffix in ["", " again", " once more"]:
        op(f"conv1d{suffix}", F.conv1d, convolution(1, False))
        op(f"conv2d{suffix}", F.conv2d, convolution(2, False))
    op("conv_transpose1d", F.conv_transpose1d, convolution(1, True), grad=False)
    op("conv_transpose2d", F.conv_transpose2d, convolution(2, True))

    def pooled(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[1, 2, *dims(r, 2, 5, 7)]], {"kernel_size": dims(r, 2, 2, 3)}

    op("max_pool2d", F.max_pool2d, pooled)
    op("avg_pool2d", F.avg_pool2d, pooled)
    window = torch.tensor([[[[1, math.nan], [3, 2]]]])
    record(
        "max_pool2d", F.max_pool2d, [window], {"kernel_size": [2, 2]}, "edges", False
    )

    def resized(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[1, 2, 3, 4]], {"size": dims(r, 2, 2, 7)}

    op("upsample_nearest2d", F.interpolate, resized, grad=False)
    op(
        "upsample_nearest2d",
        F.interpolate,
        lambda r: ([[1, 2, 2, 3]], {"size": [4, 6]}),
    )
    op("upsample_nearest1d", F.interpolate, lambda r: ([[1, 2, 3]], {"size": [9]}))
    for name, corners in [("bilinear", False), ("bilinear_corners", True)]:

        def bilinear(x: Tensor, size: list[int], corners: bool = corners) -> Tensor:
            return F.interpolate(x, size, mode="bilinear", align_corners=corners)

        op(name, bilinear, resized, grad=False)
        op(name, bilinear, lambda r: ([[1, 2, 3, 4]], {"size": [3, 4]}), grad=False)
    op("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), lambda r: ([[1, 8, 2, 3]], {}))
    op(
        "pixel_unshuffle",
        lambda x: F.pixel_unshuffle(x, 2),
        lambda r: ([[1, 2, 4, 6]], {}),
    )


def layers() -> None:
    def rows(count: int) -> Shapes:
        return lambda r: ([[3, width := r.randint(4, 9)]] + [[width]] * count, {})

    def channels(count: int) -> Shapes:
        return lambda r: ([[3, 4, r.randint(2, 5)]] + [[4]] * count, {})

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight, bias, F32_EPSILON)

    def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, F32_EPSILON)

    for suffix, has_grad in [("", False), ("_slow", True)]:
        op(f"layer_norm{suffix}", layer_norm, rows(2), has_grad)
        op(f"rms_norm{suffix}", rms_norm, rows(1), has_grad)
    op("group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), channels(2))
    op(
        "batch_norm_train",
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        channels(2),
    )
    op(
        "batch_norm",
        lambda x, w, b, mean, var: F.batch_norm(x, mean, var, w, b),
        channels(4),
        grad=False,
        positive=True,
    )

    def rope(x: Tensor, cos: Tensor, sin: Tensor, neighbours: bool) -> Tensor:
        a, b = (x[..., ::2], x[..., 1::2]) if neighbours else x.chunk(2, -1)
        turned = [a * cos - b * sin, a * sin + b * cos]
        return torch.stack(turned, -1 if neighbours else -2).flatten(-2)

    for neighbours in [False, True]:
        args = {"neighbours": neighbours}
        heads: Any = ([[1, 2, 3, 4], [3, 2], [3, 2]], args)
        op("rope", rope, lambda r, heads=heads: heads, grad=False)  # type: ignore[misc]

    def recurrent(cell: Any, gates: int) -> None:
        def run(x: Tensor, *weights: Tensor) -> Tensor:
            layer = cell(2, 3, batch_first=True)
            names = [name for name, _ in layer.named_parameters()]
            small = {name: w / 4 for name, w in zip(names, weights, strict=True)}
            layer = layer.to(x.dtype)
            return torch.func.functional_call(layer, small, x)[0]

        size = 3 * gates
        shapes = [[2, 3, 2], [size, 2], [size, 3], [size], [size]]
        op(cell.__name__.lower(), run, lambda r: (shapes, {}))

    recurrent(torch.nn.LSTM, 4)
    recurrent(torch.nn.GRU, 3)


def training() -> None:
    def labelled(r: random.Random) -> tuple[Sequence[Any], Settings]:
        return [[4, 5], ids(r, [4], 5)], {}

    def bce(x: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(x, target / 4)

    op("nll", F.nll_loss, labelled)
    op("cross_entropy", F.cross_entropy, labelled)
    op("mse", F.mse_loss, alike(2))
    op("huber", F.huber_loss, alike(2, delta=1.0))
    op("bce", bce, alike(2))
    steep = torch.tensor(STEEP).float()
    record("bce", bce, [steep, torch.arange(len(steep)) % 2 * 4.0], {}, "steep", True)

    def optimized(optimizer: Any, **settings: Any) -> Function:
        def run(start: Tensor, target: Tensor) -> Tensor:
            x = start.detach().clone().requires_grad_()
            steps = optimizer([x], lr=0.1, **settings)
            for _ in range(5):
                steps.zero_grad()
                (x - target - 0.125).square().sum().backward()
                steps.step()
            return x.detach()

        return run

    op("sgd", optimized(torch.optim.SGD), alike(2), grad=False)
    op("adamw", optimized(torch.optim.AdamW, weight_decay=0.2), alike(2), grad=False)


def write(folder: Path) -> None:
    for family in [elementwise, reductions, shapes_and_ids, images, layers, training]:
        family()
    store(folder.parent / "ops.safetensors", {"cases": facts}, Seeded(), stored)


CASES["ops"] = write
