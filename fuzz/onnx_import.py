"""Fuzzes `CNN.from_onnx` with atheris. Arguments go to libFuzzer:

    pip install --group fuzz
    mkdir -p fuzz/corpus/onnx_import
    python fuzz/onnx_import.py fuzz/corpus/onnx_import -max_total_time=600

The fuzzer's bytes are the choices that build a graph, so most inputs are valid ONNX and reach the
operators. Some graphs then get absurd numbers, the metadata of an exported file, or damaged bytes.

An import must raise a `ValueError` that names the file, or give a model that predicts, trains and
survives saving. For an undamaged graph, the model must also agree with ONNX Runtime.
"""

import contextlib
import itertools
import json
import math
import os
import pickle
import random
import sys
import tempfile
from pathlib import Path

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from cnnrs import CNN

WILD_INTEGERS = [-1, 0, -2, 7, 513, 2**16, 2**24 + 1, 2**31, 2**62, -(2**63)]
WILD_FLOATS = [0.0, -1.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]
WILD_JSON = [None, True, -1, 1e300, "text", [], [[]], [0, 0], {}, {"mean": "?"}, {"low": []}]
METADATA = {
    "classes": ["a", "b"],
    "targets": {"mean": [0.0], "std": [2.0]},
    "preparation": {"height": 4, "width": 4, "channels": 1, "white": 255},
    "value_range": {"low": 0, "high": 1},
    "loss": "huber",
    "size": [4, 4],
    "cnnrs": {"header": "{}", "tensors": {}, "graph": 0},
}
UNARY = """Relu Sigmoid Tanh HardSwish Abs Neg Identity Dropout Selu Gelu Erf Exp Log Sqrt
    Reciprocal Softplus GlobalAveragePool GlobalMaxPool""".split()  # noqa: SIM905
# Larger models are imported, but not run.
MOST_VALUES = 1 << 16


class Choices:
    """Reads decisions from the fuzzer's bytes, and then from a stream that they seed."""

    def __init__(self, data):
        stream = random.Random(bytes(data))
        self._bytes = itertools.chain(data, iter(lambda: stream.getrandbits(8), None))
        self.may_be_wild = self.one_in(3)
        self.rng = np.random.default_rng(0)

    def between(self, low, high):
        return low + next(self._bytes) % (high - low + 1)

    def one_of(self, *options):
        return options[self.between(0, len(options) - 1)]

    def one_in(self, count):
        return self.between(1, count) == count

    def wild(self):
        return self.may_be_wild and self.one_in(12)

    def integer(self, low, high):
        return self.one_of(*WILD_INTEGERS) if self.wild() else self.between(low, high)

    def integers(self, count, low, high):
        return [self.integer(low, high) for _ in range(count + self.wild())]

    def number(self):
        return self.one_of(*WILD_FLOATS) if self.wild() else self.one_of(0.5, 1.0, 2.0, -1.5, 6.0)

    def order(self, items):
        items = list(items)
        return [items.pop(self.between(0, len(items) - 1)) for _ in range(len(items))]

    def array(self, *shape):
        shape = [self.between(0, 3) if self.wild() else min(side, 64) for side in shape]
        values = self.rng.uniform(0.2, 1, shape) * (self.number() if self.wild() else 1)
        return np.asarray(values, np.float32)

    def weights(self, *shape):
        return np.asarray(self.array(*shape) - np.float32(0.6))


class Graph:
    """Grows a graph. Each method in `STEPS` adds a node or a few, which read `x` of `shape`."""

    def __init__(self, choices):
        self.c = c = choices
        self.opset = c.one_of(17, 17, 13, 18, 19, 21, 11, 9)
        sides = [c.integer(1, 9) for _ in range(c.one_of(3, 3, 3, 2, 1))]
        self.declared = [c.one_of("N", 2, 1), *("free" if c.wild() else side for side in sides)]
        self.shapes = {"x": [1 if self.declared[0] == 1 else 2, *sides]}
        self.nodes, self.constants, self.last = [], {}, "x"
        for _ in range(c.between(1, 8)):
            x = c.one_of(*self.shapes) if c.one_in(4) else self.last
            if len(shape := self.shapes[x]) > 1 and min(shape) > 0:
                c.one_of(*STEPS)(self, x, shape)

    def add(self, operator, *inputs, outputs=1, **attributes):
        """Add a node, whose inputs are names or constants. Later ones read it if it has a shape."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"{operator}{len(self.nodes)}.{index}" for index in range(outputs)]
        attributes = {name: value for name, value in attributes.items() if value not in (None, [])}
        self.nodes.append(node := helper.make_node(operator, names, results, **attributes))
        types = {name: helper.make_tensor_type_proto(1, s) for name, s in self.shapes.items()}
        for name, tensor in self.constants.items():
            types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        # An invalid node stays in the graph, for the importer to refuse.
        with contextlib.suppress(Exception):
            schema = onnx.defs.get_schema(operator, self.opset)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, self.constants)
            for name in results:
                sides = [side.dim_value for side in found[name].tensor_type.shape.dim]
                if found[name].tensor_type.HasField("shape") and (all(sides) or self.c.may_be_wild):
                    self.shapes[name] = sides
        if results[-1] in self.shapes:
            self.last = results[-1]
        elif not self.c.may_be_wild:
            self.nodes.pop()
            self.shapes.pop(results[0], None)
            return self.last
        return results[-1]

    def _constant(self, values):
        array, name = np.asarray(values), f"constant{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def axis(self, shape):
        axis = self.c.integer(1, len(shape) - 1)
        return axis - len(shape) if 0 < axis < len(shape) and self.c.one_in(4) else axis

    def axes(self, shape):
        return self.c.order(range(1, len(shape)))[: self.c.between(1, 3)]

    def operand(self, shape):
        """A tensor or a constant that broadcasts against `shape`."""
        if self.c.one_in(2):
            fitting = [
                name
                for name, other in self.shapes.items()
                if len(other) == len(shape)
                and all(a in (1, b) for a, b in zip(other, shape, strict=True))
            ]
            return self.c.one_of(*fitting or self.shapes)
        if self.c.one_in(3):
            return self.c.number()
        sides = [side if self.c.one_in(2) else 1 for side in shape[1:]]
        return self.c.array(*sides[self.c.between(0, len(sides)) :])

    def window(self, shape):
        c, rank = self.c, len(shape) - 2
        attributes = {"strides": c.integers(rank, 1, 3) if c.one_in(2) else None}
        attributes["dilations"] = c.integers(rank, 1, 3) if c.one_in(3) else None
        if c.one_in(4):
            return attributes | {"auto_pad": c.one_of("SAME_UPPER", "SAME_LOWER", "VALID")}
        return attributes | {"pads": c.integers(2 * rank, 0, 2) if c.one_in(2) else None}

    def unary(self, x, shape):
        self.add(self.c.one_of(*UNARY), x)

    def with_alpha(self, x, shape):
        self.add(self.c.one_of("LeakyRelu", "Elu", "HardSigmoid"), x, alpha=self.c.number())

    def binary(self, x, shape):
        operator = self.c.one_of(*"Add Mul Sub Div Max Min Sum Mean PRelu Pow".split())  # noqa: SIM905
        self.add(operator, *self.c.order([x, self.operand(shape)]))

    def clip(self, x, shape):
        self.add("Clip", x, self.c.one_of("", self.c.number()), self.c.number())

    def conv(self, x, shape):
        c = self.c
        groups, maps = c.one_of(1, 1, shape[1], c.integer(1, 3)), c.between(1, 3)
        kernel, attributes = [c.between(1, 3) for _ in shape[2:]], self.window(shape)
        bias = [c.weights(maps * max(groups, 0))] * c.between(0, 1)
        if c.one_in(3):
            attributes["output_padding"] = c.integers(len(kernel), 0, 1) if c.one_in(3) else None
            weights = c.weights(shape[1], maps, *kernel)
            self.add("ConvTranspose", x, weights, *bias, group=groups, **attributes)
        else:
            weights = c.weights(maps * max(groups, 0), shape[1] // max(groups, 1), *kernel)
            self.add("Conv", x, weights, *bias, group=groups, **attributes)

    def pool(self, x, shape):
        c, attributes = self.c, self.window(shape)
        attributes |= {"kernel_shape": c.integers(len(shape) - 2, 1, 3)}
        attributes |= {"ceil_mode": c.one_of(None, 1)}
        if "SAME" in attributes.get("auto_pad", "") and not c.may_be_wild:
            # ONNX Runtime pads by a negative amount where a stride is longer than the window.
            attributes["strides"] = [c.between(1, side) for side in attributes["kernel_shape"]]
        if c.one_in(2):
            self.add("AveragePool", x, count_include_pad=c.between(0, 1), **attributes)
        else:
            self.add("MaxPool", x, **attributes)

    def dense(self, x, shape):
        c, units = self.c, self.c.between(1, 4)
        if c.one_in(2):
            self.add("MatMul", x, c.weights(shape[-1], units))
        else:
            weights, flat = c.weights(units, math.prod(shape[1:])), self.add("Flatten", x)
            self.add("Gemm", flat, weights, c.weights(units), transB=1, alpha=c.number())

    def norm(self, x, shape):
        c, vectors = self.c, [self.c.array(shape[1]) for _ in range(4)]
        eps = c.number() if c.wild() else 0.01
        match c.between(0, 3):
            case 0:
                self.add("BatchNormalization", x, *vectors, epsilon=eps)
            case 1:
                self.add("InstanceNormalization", x, *vectors[:2], epsilon=eps)
            case 2:
                axis = c.between(1, len(shape) - 1)
                self.add("LayerNormalization", x, c.array(*shape[axis:]), axis=axis, epsilon=eps)
            case 3:
                centred = self.add(
                    "Sub", x, self.reduced("ReduceMean", x, axes := self.axes(shape))
                )
                variance = self.reduced("ReduceMean", self.add("Pow", centred, 2.0), axes)
                self.add("Div", centred, self.add("Sqrt", self.add("Add", variance, eps)))

    def reduced(self, operator, x, axes, **attributes):
        if self.opset >= (13 if operator == "ReduceSum" else 18):
            return self.add(operator, x, axes, **attributes)
        return self.add(operator, x, axes=axes, **attributes)

    def reduce(self, x, shape):
        operator = self.c.one_of("ReduceMean", "ReduceMax", "ReduceSum")
        self.reduced(operator, x, self.axes(shape), keepdims=self.c.between(0, 1))

    def softmax(self, x, shape):
        self.add(self.c.one_of("Softmax", "LogSoftmax"), x, axis=self.axis(shape))

    def reshape(self, x, shape):
        sides, left = [], math.prod(shape[1:])
        for _ in range(self.c.between(0, 3)):
            sides.append(self.c.one_of(*(n for n in range(1, 10) if left % n == 0)))
            left //= sides[-1]
        self.add("Reshape", x, [0, *sides, self.c.integer(-1, -1)])

    def view(self, x, shape):
        match self.c.between(0, 3):
            case 0 | 1:
                self.add("Transpose", x, perm=[0, *self.c.order(range(1, len(shape)))])
            case 2:
                self.add(self.c.one_of("Unsqueeze", "Squeeze"), x, [self.axis(shape)])
            case 3:
                batch = self.add("Slice", self.add("Shape", x), [0], [1])
                self.add("Reshape", x, self.add("Concat", batch, [-1], axis=0))

    def repeat(self, x, shape):
        counts = self.c.integers(len(shape) - 1, 1, 3)
        if self.c.one_in(2):
            self.add("Tile", x, [1, *counts])
        else:
            sides = zip(counts, shape[1:], strict=False)
            self.add("Expand", x, [1, *(n if side == 1 else 1 for n, side in sides)])

    def blocks(self, x, shape):
        if self.c.one_in(2):
            self.add("SpaceToDepth", x, blocksize=self.c.integer(1, 3))
        else:
            mode = self.c.one_of("DCR", "CRD")
            self.add("DepthToSpace", x, blocksize=self.c.integer(1, 3), mode=mode)

    def concat(self, x, shape):
        alike = [name for name, other in self.shapes.items() if other == shape]
        self.add("Concat", x, self.c.one_of(*alike), axis=self.axis(shape))

    def pick(self, x, shape):
        c, axis = self.c, self.axis(shape)
        match c.between(0, 2):
            case 0:
                ends, step = c.integers(2, -10, 10), c.one_of(1, 2, -1, c.integer(-3, 3))
                self.add("Slice", x, ends[:1], ends[1:], [axis], [step])
            case 1:
                places = c.integers(c.between(1, 4), -2, 2)
                self.add("Gather", x, c.one_of(places, places[0], [places]), axis=axis)
            case 2:
                first = c.integer(1, 3)
                rest = max(shape[axis % len(shape)] - abs(first), 0)
                self.add("Split", x, [first, rest], outputs=2, axis=axis)

    def pad(self, x, shape):
        c, mode = self.c, self.c.one_of("constant", "edge", "reflect")
        cells = [c.integer(-1, 2) if n % len(shape) else 0 for n in range(2 * len(shape))]
        cells = [n if at % len(shape) > 1 or c.one_in(4) else 0 for at, n in enumerate(cells)]
        self.add("Pad", x, cells, *c.one_of([], [], [-math.inf]), mode=mode)

    def resize(self, x, shape):
        c = self.c
        scales = [c.number() if c.wild() else c.one_of(1.0, 2.0, 3.0, 0.5, 1.5) for _ in shape[2:]]
        rule = c.one_of("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
        attributes = {"coordinate_transformation_mode": rule, "mode": c.one_of("nearest", "linear")}
        attributes["nearest_mode"] = c.one_of("floor", "round_prefer_floor", "ceil")
        self.add("Resize", x, "", [1.0, 1.0, *scales], **attributes)

    def folded(self, x, shape):
        """A constant that the importer has to work out."""
        c = self.c
        made = c.one_of(
            lambda: self.add("ConstantOfShape", c.integers(2, 1, 3)),
            lambda: self.add("Range", c.number(), c.number(), c.number()),
            lambda: self.add("Tile", c.array(2), c.integers(1, 1, 3)),
            lambda: self.add("Pad", c.array(2), c.integers(2, 0, 3)),
            lambda: self.add("Cast", self.add("Shape", x), to=c.integer(1, 1)),
        )()
        self.add("Add", x, self.add("ReduceMax", made, keepdims=0))

    def branch(self, x, shape):
        branches = {}
        for name in ("then_branch", "else_branch"):
            node = helper.make_node(self.c.one_of(*UNARY), [x], [f"{name}{len(self.nodes)}"])
            result = helper.make_tensor_value_info(node.output[0], 1, None)
            branches[name] = helper.make_graph([node], name, [], [result])
        self.shapes[f"If{len(self.nodes)}.0"] = shape
        self.add("If", self.c.one_in(2), **branches)

    def content(self):
        c, rank = self.c, len(self.shapes[self.last])
        inputs = [helper.make_tensor_value_info("x", c.integer(1, 1) % 32, self.declared)]
        outputs = [helper.make_tensor_value_info(self.last, 1, [None] * rank)]
        graph = helper.make_graph(self.nodes, "fuzz", inputs, outputs, self.constants.values())
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        if c.may_be_wild and c.one_in(4):
            model.producer_name = "cnnrs"
            helper.set_model_props(model, self.metadata())
        content = bytearray(model.SerializeToString())
        for _ in range(c.between(1, 3) if c.may_be_wild and c.one_in(4) else 0):
            place = 256 * c.between(0, 255) + c.between(0, 255)
            content[place % len(content)] = c.between(0, 255)
        return bytes(content)

    def metadata(self):
        entries = {key: value for key, value in METADATA.items() if self.c.one_in(2)}
        for key, value in entries.items():
            if self.c.one_in(3):
                wild = self.c.one_of(*WILD_JSON)
                is_part = isinstance(value, dict) and self.c.one_in(2)
                entries[key] = value | {self.c.one_of(*value): wild} if is_part else wild
        return {key: json.dumps(value) for key, value in entries.items()}


STEPS = [
    getattr(Graph, name)
    for name in """conv pool unary with_alpha binary clip dense norm reduce softmax reshape view
    repeat blocks concat pick pad resize folded branch""".split()  # noqa: SIM905
]


def imported(path, channels_last):
    """Return the model, or None if it is refused in a way that a user can act on."""
    for output in ("linear", None):
        try:
            return CNN.from_onnx(path, output=output, channels_last=channels_last, threads=1)
        except ValueError as error:
            assert str(error).startswith(f"{path}: "), error
            if "ends in softmax" not in str(error):
                break
    return None


def expected_outputs(content, images):
    """Return what ONNX Runtime computes, or None if it cannot."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with contextlib.suppress(Exception):
        (outputs,) = onnxruntime.InferenceSession(content, options).run(None, {"x": images})
        return outputs if np.isfinite(outputs).all() else None
    return None


def assert_agrees(actual, expected):
    """The axes may be in any order, and a last log-softmax becomes a softmax."""
    assert actual.size == expected.size, (actual.shape, expected.shape)
    orders = itertools.permutations(range(1, expected.ndim))
    candidates = [expected.transpose(0, *order).ravel() for order in orders]
    candidates += [np.exp(one) for one in candidates if one.max() <= 0]
    error = min(abs(one - actual.ravel()).max() for one in candidates)
    assert error <= 1e-3 * max(1, abs(expected).max()), (actual, expected)


def exercise(cnn, images):
    """Return a model's outputs, after checking that it can be pickled and trained."""
    cnn.check_scale = False
    outputs = cnn.forward(images)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(cnn)).forward(images), outputs)
    # There may be nothing to train, or the loss may overflow.
    with contextlib.suppress(ValueError):
        cnn.step(images, cnn.predict(images))
    return outputs


def check(data):
    """Import the graph that these bytes describe, and return whether it became a model."""
    choices = Choices(data)
    graph = Graph(choices)
    content = graph.content()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "fuzz.onnx")).write_bytes(content)
        cnn = imported(path, choices.one_of(None, True) if choices.may_be_wild else False)
    if cnn is None:
        return False
    if (
        max(math.prod(node["shape"]) for node in cnn._learner.snapshot.structure.nodes)
        > MOST_VALUES
    ):
        return True
    if choices.may_be_wild:
        # Absurd weights may overflow, which prediction reports.
        with contextlib.suppress(ValueError):
            exercise(cnn, choices.rng.random((2, *cnn.input_shape)))
        return True
    images = choices.rng.normal(size=graph.shapes["x"]).astype(np.float32)
    # A graph that gives its rows or planes a channel axis takes them as they are.
    moved = np.moveaxis(images, 1, -1) if cnn.input_shape[2] == images.shape[1] else images
    actual = exercise(cnn, moved.reshape(len(images), *cnn.input_shape))
    if (expected := expected_outputs(content, images)) is not None:
        assert_agrees(actual, expected)
    return True


def main():
    import atheris

    with atheris.instrument_imports(include=["cnnrs"]):
        import cnnrs.interop.onnx_import  # noqa: F401
    atheris.Setup(
        [*sys.argv[:1], "-max_len=256", "-len_control=0", "-timeout=30", *sys.argv[1:]], check
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
