"""The activations. Each gives its output and its slope, by which a gradient is multiplied.

Where a function has a corner, it asks `above(a, b)`, which means `a > b`, on which side a value is.
"""

import math

import numpy as np

LEAKY_SLOPE = 0.01


def first_largest(scores):
    """The winner along the last axis; the first wins a tie."""
    return scores.argmax(-1)


def is_above(a, b, choose):
    """`a > b`, as a decision that `choose` takes."""
    return choose(np.stack(np.broadcast_arrays(b, a), axis=-1)) == 1


def linear(x):
    return x, 1.0


def sigmoid(x):
    y, rest = np.exp(-np.logaddexp(0, -x)), np.exp(-np.logaddexp(0, x))  # rest is 1 - y
    return y, y * rest


def tanh(x):
    y = np.tanh(x)
    return y, 1 - y**2


def elu(x):
    below = np.minimum(x, 0)
    return np.where(x > 0, x, np.expm1(below)), np.exp(below)


def gated(x, gate, gate_slope):
    """`x` times a gate that goes from 0 to 1, with the product rule."""
    return x * gate, gate + x * gate_slope


def silu(x):
    return gated(x, *sigmoid(x))


def gelu(x):
    """The gate is the normal distribution function."""
    gate = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    return gated(x, gate, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))


def gelu_tanh(x):
    """The gate is (1 + tanh u) / 2, which is sigmoid(2u)."""
    c, cubic = math.sqrt(2 / math.pi), 0.044715
    gate, slope = sigmoid(2 * c * (x + cubic * x**3))
    return gated(x, gate, slope * 2 * c * (1 + 3 * cubic * x**2))


def relu(x, above):
    return leaky_relu(x, above, 0.0)


def leaky_relu(x, above, leak=LEAKY_SLOPE):
    slope = np.where(above(x, 0), 1.0, leak)
    return slope * x, slope


def clip(x, above, low, high):
    past_low, short_of_high = above(x, low), above(high, x)
    y = np.where(past_low, np.where(short_of_high, x, high), low)
    return y, past_low & short_of_high


def relu6(x, above):
    return clip(x, above, 0.0, 6.0)


def hardsigmoid(x, above):
    y, slope = clip(x, above, -3.0, 3.0)
    return y / 6 + 0.5, slope / 6


def hardswish(x, above):
    return gated(x, *hardsigmoid(x, above))


def softmax(x):
    """Over the channels. Each output depends on them all, so it gives a backward function."""
    y = np.exp(x - x.max(1, keepdims=True))
    y /= y.sum(1, keepdims=True)
    return y, lambda delta: y * (delta - (delta * y).sum(1, keepdims=True))


SMOOTH = {f.__name__: f for f in (linear, sigmoid, tanh, elu, silu, gelu, gelu_tanh)}
CORNERED = {f.__name__: f for f in (relu, leaky_relu, relu6, hardsigmoid, hardswish)}


def activate(name, x, choose=first_largest, leak=None):
    """Any activation's output and backward function."""

    def above(a, b):
        return is_above(a, b, choose)

    if name == "softmax":
        return softmax(x)
    if leak is not None:
        y, slope = leaky_relu(x, above, leak)
    elif name in CORNERED:
        y, slope = CORNERED[name](x, above)
    else:
        y, slope = SMOOTH[name](x)
    return y, lambda delta: slope * delta
