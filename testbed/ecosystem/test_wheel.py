"""The Python package, installed in a new environment outside the checkout."""

import os
import re
import shutil
import sys

import pytest
from programs import CHECKOUT, on_gpu, run

PROGRAM = """
import candle
from candle.nn import Linear

assert candle.utils.rocm_is_available() and not candle.utils.cuda_is_available()
x = candle.Tensor([[1.0, 2.0], [3.0, 4.0]]).to_device("rocm")
assert x.device == "rocm" and x.matmul(x).values() == [[7.0, 10.0], [15.0, 22.0]]
layer = Linear(2, 3).to("rocm")
assert layer.forward(x).device == "rocm"
assert candle.ones((2, 32), device="rocm").quantize("q8_0").dequantize().device == "rocm"
"""

# Upstream's tests make their tensors on the CPU. With this, they make them on the GPU.
ON_ROCM = """
import builtins
import candle

def on_rocm(make):
    return lambda *arguments, **options: make(*arguments, **options).to_device("rocm")

for name in ["ones", "rand", "randn", "zeros"]:
    setattr(candle, name, on_rocm(getattr(candle, name)))
builtins.rocm_tensor = on_rocm(candle.Tensor)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", os.environ["ECOSYSTEM_WHEEL"], "pytest")
    return folder / "bin/python"


@pytest.fixture
def tests(tmp_path):
    return shutil.copytree(CHECKOUT / "upstream/candle-pyo3/tests", tmp_path / "tests")


def test_a_tensor_goes_to_rocm(python, tmp_path):
    on_gpu(python, "-c", PROGRAM, cwd=tmp_path)


def test_with_no_rocm_the_cpu_serves(python, tests):
    printed = run(python, "-m", "pytest", "-q", cwd=tests.parent).stdout
    assert "passed" in printed and "failed" not in printed


def test_upstreams_tests_with_rocm_in_place_of_cuda(python, tests):
    for file in tests.rglob("test_*.py"):
        text = file.read_text().replace(".cuda()", '.to("rocm")')
        # Those that start from 42.0 or 43.0 move it from the CPU themselves.
        text = re.sub(r"(candle\.)?\bTensor\((?!4.\.0)", "rocm_tensor(", text)
        file.write_text(text.replace("cuda", "rocm"))
    (tests / "conftest.py").write_text(ON_ROCM)
    printed = on_gpu(python, "-m", "pytest", "-q", cwd=tests.parent).stdout
    assert "passed" in printed and "skipped" not in printed
