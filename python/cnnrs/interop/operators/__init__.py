"""The layers that each ONNX operator becomes. A function raises `ValueError` if there are none."""

from __future__ import annotations

from collections.abc import Callable

from cnnrs.interop.operators import arithmetic, axes, norms, pooling, spatial, weighted
from cnnrs.interop.operators.call import Call
from cnnrs.interop.symbolic import Variable

Operator = Callable[[Call], Variable | list[Variable]]

_TABLE: dict[str, Operator] = {
    "Conv": weighted.conv,
    "ConvTranspose": weighted.transposed_conv,
    "Gemm MatMul": weighted.matmul,
    "MaxPool AveragePool": pooling.pool,
    "GlobalMaxPool GlobalAveragePool ReduceMax ReduceMean ReduceSum": pooling.reduce,
    "Pad": spatial.pad,
    "Resize": spatial.resize,
    "BatchNormalization": norms.batch_norm,
    "LayerNormalization": norms.layer_norm,
    "GroupNormalization InstanceNormalization": norms.group_norm,
    "Add Sum Mean": arithmetic.add,
    "Sub": arithmetic.subtract,
    "Mul": arithmetic.multiply,
    "Div": arithmetic.divide,
    "Pow": arithmetic.power,
    "Neg": arithmetic.negate,
    "Clip": arithmetic.clip,
    "Max Min": arithmetic.extreme,
    "Relu Sigmoid Tanh Gelu HardSwish": arithmetic.activation,
    "LeakyRelu Abs": arithmetic.leaky_relu,
    "PRelu": arithmetic.prelu,
    "Swish": arithmetic.swish,
    "HardSigmoid": arithmetic.hard_sigmoid,
    "Elu Selu": arithmetic.elu,
    "Softmax LogSoftmax": arithmetic.softmax,
    "Log": arithmetic.log,
    "Dropout": arithmetic.dropout,
    "Identity Cast CastLike": axes.identity,
    "Flatten Reshape Squeeze Unsqueeze": axes.reshape,
    "Transpose": axes.transpose,
    "Expand Tile": axes.expand,
    "DepthToSpace": axes.depth_to_space,
    "SpaceToDepth": axes.space_to_depth,
    "Concat": axes.concat,
    "Slice": axes.slices,
    "Split": axes.split,
    "Gather": axes.gather,
}
OPERATORS = {name: operator for names, operator in _TABLE.items() for name in names.split()}
# Those that only change how a layer's output is seen.
VIEWS = frozenset(
    name for name, op in OPERATORS.items() if op in (axes.identity, axes.reshape, axes.transpose)
)
