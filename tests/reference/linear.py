"""The operators with weights. Backward gives the gradients of the input and of the weights."""

import numpy as np

from .rearranging import pad
from .windows import borders, gather, scatter, spans, windows

PIXELS = (0, 2, 3)  # every axis but the channels


def per_channel(values):
    return np.reshape(values, (1, -1, 1, 1))


def in_groups(x, groups):
    """Splits the channel axis into (group, channel)."""
    return x.reshape(len(x), groups, -1, *x.shape[2:])


def ungrouped(x):
    return x.reshape(len(x), -1, *x.shape[3:])


def sums(rule, a, b):
    """The letters are: n image, g group, c channel, m map, y x window, i j cell of a window."""
    return np.einsum(rule, a, b, optimize=True)


def convolve(x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    """Each output is a patch times a kernel, summed. The kernel is not flipped."""
    patches, unpatch = windows(x, weight.shape[2:], stride, padding, dilation)
    patches, kernels = in_groups(patches, groups), weight.reshape(groups, -1, *weight.shape[1:])

    def backward(delta):
        delta = in_groups(delta, groups)
        to_patches = sums("ngmyx,gmcij->ngcyxij", delta, kernels)
        to_kernels = sums("ngmyx,ngcyxij->gmcij", delta, patches)
        return unpatch(ungrouped(to_patches)), to_kernels.reshape(weight.shape)

    return ungrouped(sums("ngcyxij,gmcij->ngmyx", patches, kernels)), backward


def convolve_transposed(x, weight, stride, padding, dilation, groups, output_padding):
    """Each input adds its multiple of a kernel to the output: convolution's backward pass."""
    kernel, span = weight.shape[2:], np.array(spans(weight.shape[2:], dilation))
    inputs, kernels = in_groups(x, groups), weight.reshape(groups, -1, *weight.shape[1:])
    patches = ungrouped(sums("ngcyx,gcmij->ngmyxij", inputs, kernels))
    whole = scatter(patches, (np.array(x.shape[2:]) - 1) * stride + span, stride, dilation)

    # Here padding is cut from the output.
    if padding == "same":
        before = np.maximum(span - stride, 0) // 2
        after = span - stride - before
    else:
        before, after = np.transpose(borders(x.shape[2:], span, stride, padding))
    y, through_cut = pad(whole, np.transpose([-before, output_padding - after]), "zeros")

    def backward(delta):
        delta = in_groups(gather(through_cut(delta), kernel, stride, dilation), groups)
        to_inputs = sums("ngmyxij,gcmij->ngcyx", delta, kernels)
        to_kernels = sums("ngmyxij,ngcyx->gcmij", delta, inputs)
        return ungrouped(to_inputs), to_kernels.reshape(weight.shape)

    return y, backward


def connect(x, weight):
    """A dense layer."""
    flat = x.reshape(len(x), -1)

    def backward(delta):
        delta = delta[:, :, 0, 0]
        return (delta @ weight).reshape(x.shape), delta.T @ flat

    return (flat @ weight.T)[:, :, None, None], backward


def scale(x, weight):
    """A factor for each channel."""
    factor = per_channel(weight)
    return x * factor, lambda delta: (delta * factor, (delta * x).sum(PIXELS))


def shift(x, bias):
    """A bias for each channel."""
    return x + per_channel(bias), lambda delta: (delta, delta.sum(PIXELS))
