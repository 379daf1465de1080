"""candle-onnx beside onnxruntime, on the GPU and on the CPU."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import transformers
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from programs import MINILM, TARGET, on_gpu, run
from safetensors.numpy import load_file, save_file

RANDOM = np.random.default_rng(0)


def assert_agree(models, tolerance):
    """`models` has each file's inputs."""
    expected = {}
    for path, inputs in models.items():
        save_file(inputs, path.with_suffix(".in"))
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        expected[path] = dict(zip(names, session.run(None, inputs), strict=True))
    for start, env in [(on_gpu, {}), (run, {"HIP_VISIBLE_DEVICES": "-1"})]:
        report = json.loads(
            start(TARGET / "debug/evaluate_onnx", *models, env=env).stdout
        )
        assert (report["launches"] > 0) == (start is on_gpu)
        errors = dict(zip(models, report["values"], strict=True))
        assert not {path.stem: error for path, error in errors.items() if error}
        for path, outputs in expected.items():
            found = load_file(path.with_suffix(".out"))
            for name, wanted in outputs.items():
                assert found[name].shape == wanted.shape, path.stem
                np.testing.assert_allclose(
                    found[name],
                    wanted,
                    atol=tolerance,
                    rtol=tolerance,
                    err_msg=path.stem,
                )


def test_minilm(tmp_path):
    path = tmp_path / "minilm.onnx"
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    texts = ["A short text.", "And a longer one, so that the first is padded."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    assert_agree(
        {path: dict(tokenizer(texts, padding=True, return_tensors="np"))}, 2e-5
    )


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, dtype=np.int64)


# The operator, its set, the input, the constants that follow that, and the attributes.
CASES = [
    ("Softmax", 11, floats(2, 3, 4), [], {}),
    ("Softmax", 13, floats(2, 3, 4), [], {"axis": 0}),
    ("LogSoftmax", 11, floats(2, 3, 4), [], {"axis": 1}),
    ("Transpose", 13, floats(2, 3, 4), [], {}),
    ("MaxPool", 13, floats(1, 2, 5, 5), [], {"kernel_shape": [2, 2]}),
    ("AveragePool", 13, floats(1, 2, 5, 5), [], {"kernel_shape": [3, 2]}),
    ("Squeeze", 13, floats(1, 3, 1), [], {}),
    ("Squeeze", 11, floats(1, 3, 1), [], {"axes": [0]}),
    ("Unsqueeze", 13, floats(2, 3), [ints(1, 2)], {}),
    ("Unsqueeze", 13, floats(2, 3), [ints(-1, 0, -3)], {}),
    ("Clip", 6, floats(9), [], {"min": -0.5, "max": 0.25}),
    ("Gather", 13, floats(2, 5, 3), [ints(0, -1, 3, 2).reshape(2, 1, 2)], {"axis": 1}),
    ("Gather", 13, floats(5, 3), [np.array([[4], [1]], dtype=np.int32)], {}),
    ("Shape", 15, floats(2, 3, 4), [], {"start": 1, "end": -1}),
    ("Gelu", 20, 3 * floats(99), [], {"approximate": "tanh"}),
    ("Cast", 13, np.float32([0, 0.5, 256, -1]), [], {"to": TensorProto.BOOL}),
    ("CumSum", 14, floats(2, 3), [np.array(-1)], {}),
    ("Flatten", 13, floats(2, 3, 4), [], {"axis": -1}),
    ("Slice", 13, floats(5, 4), [ints(1, -3), ints(99, -1)], {}),
    ("Slice", 13, floats(0, 4), [ints(-1), ints(-9), ints(0), ints(-1)], {}),
    ("Pad", 13, floats(3, 1), [ints(1, 0, 2, 0)], {"mode": "reflect"}),
    ("ReduceMean", 18, floats(2, 3, 4), [ints(-1)], {}),
    ("ReduceSum", 11, floats(2, 3, 4), [], {"axes": [1], "keepdims": 0}),
    ("ReduceSum", 13, floats(2, 3, 4), [ints(-1)], {}),
    ("ReduceL2", 13, floats(2, 3, 4), [], {"axes": [-1]}),
    ("Split", 11, floats(7), [], {"split": [1, 4, 2]}),
    ("Split", 18, floats(7), [], {"num_outputs": 3}),
    ("Tile", 13, floats(2, 3), [ints(0, 2)], {}),
    ("Gemm", 13, floats(3, 2), [floats(3, 4)], {"transA": 1, "alpha": 0.5}),
    ("Gemm", 13, floats(2, 3), [floats(4, 3), floats(4)], {"transB": 1, "beta": 2.0}),
    ("Trilu", 14, np.full((2, 3, 3), -np.inf, np.float32), [ints(1)[0]], {}),
    ("LayerNormalization", 17, floats(2, 3, 4), [floats(3, 4), floats(4)], {"axis": 1}),
    ("Expand", 13, floats(3, 1), [ints(2, 1, 40)], {}),
    (
        "ConstantOfShape",
        13,
        ints(9, 9),
        [],
        {"value": helper.make_tensor("", TensorProto.FLOAT, [1], [2.5])},
    ),
]


def test_operators(tmp_path):
    models = {}
    for index, (op, opset, x, constants, attributes) in enumerate(CASES):
        stored = [
            numpy_helper.from_array(np.array(c), f"c{i}")
            for i, c in enumerate(constants)
        ]
        outputs = ["y", "y2", "y3"] if op == "Split" else ["y"]
        node = helper.make_node(
            op, ["x", *(c.name for c in stored)], outputs, **attributes
        )
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        inputs = [helper.make_tensor_value_info("x", kind, x.shape)]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([node], op, inputs, results, stored)
        sets = [helper.make_opsetid("", opset)]
        path = tmp_path / f"{index}-{op}.onnx"
        onnx.save(helper.make_model(graph, opset_imports=sets, ir_version=9), path)
        models[path] = {"x": x}
    assert_agree(models, 1e-5)
