"""Builds small ONNX graphs, and runs files in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

onnxruntime = pytest.importorskip("onnxruntime")


def run(path, images, channels=1):
    """The file's outputs, with channels last on both sides as in cnnrs, wherever it has them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    feed = {session.get_inputs()[0].name: np.moveaxis(images, -1, channels).astype(np.float32)}
    return np.moveaxis(session.run(None, feed)[0], channels, -1)


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def edit(path):
    """Change a file of ours, as an optimiser would, so that it is read node by node."""
    model = onnx.load(path)
    model.graph.node[0].name += "'"
    onnx.save(model, path)


def assert_close(actual, expected):
    """Within 1e-4, of the largest value where that is over 1."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * max(1, abs(expected).max()))


class Graph:
    """`graph.Relu(x)` adds a node and returns its output. A tuple stands for random weights."""

    def __init__(self, shape=(2, 8, 8), batch="N", opset=17):
        self.shape, self.batch, self.opset = shape, batch, opset
        self.nodes, self.constants, self.rng = [], [], np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            inputs = [self.constant(value) for value in inputs]
            self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
            return name

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = self.rng.normal(0, 0.3, value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, channels=2, maps=2, **attributes):
        return self.Conv(x, (maps, channels, 3, 3), (maps,), **{"pads": [1] * 4} | attributes)

    def norm(self, x, channels=2, **attributes):
        variance = self.rng.uniform(1e-3, 1, channels)
        return self.BatchNormalization(x, *[(channels,)] * 3, variance, **attributes)

    def dense(self, x, inputs, units=3):
        return self.Gemm(self.Flatten(x), (units, inputs), (units,), transB=1)

    def save(self, path, *outputs, **options):
        declared = helper.make_tensor_value_info("x", 1, [self.batch, *self.shape])
        results = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", [declared], results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        onnx.save(onnx.shape_inference.infer_shapes(model), path, **options)
        return path

    def images(self):
        count = 3 if self.batch == "N" else self.batch
        return np.moveaxis(self.rng.normal(0, 1, (count, *self.shape)), 1, -1)
