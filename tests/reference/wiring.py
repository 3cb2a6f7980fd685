"""What follows from a list of layer descriptions alone: who reads whom, and what comes out."""

import numpy as np

GIVING_MAPS = ("input", "conv", "transposed_conv", "samp", "upsample", "pad", "pixel_output")


def sources(layers):
    """For each layer, the indices of those that it reads. The first reads -1, the list's input."""
    named = {layer["name"]: index for index, layer in enumerate(layers) if "name" in layer}

    def resolve(key, reader):
        if isinstance(key, str):
            return named[key]
        return reader + key if key < 0 else key

    return [
        [resolve(key, index) for key in layer.get("inputs", [-1])]
        for index, layer in enumerate(layers)
    ]


def are_vectors(layers, takes_vector=False):
    """For each layer, whether cnnrs shows its output as (N, units) rather than as maps."""
    flat = {-1: takes_vector}
    for index, (layer, read) in enumerate(zip(layers, sources(layers), strict=True)):
        takes_vectors = all(flat[source] for source in read)
        match layer["kind"]:
            case "dense" | "output" | "global_samp":
                flat[index] = True
            case "reshape":
                flat[index] = layer["size"] == [1, 1]
            case "residual":
                flat[index] = [takes_vectors, *are_vectors(layer["body"], takes_vectors)][-1]
            case kind:
                flat[index] = takes_vectors and kind not in GIVING_MAPS
    return [flat[index] for index in range(len(layers))]


def activation_of(layer):
    return "softmax" if layer["kind"] == "pixel_output" else layer.get("activation", "linear")


def task_of(layers, outputs, loss=None):
    """What the labels are: "classes", "tags", "masks" or "values"."""
    last, flat = layers[-1], are_vectors(layers)[-1]
    if activation_of(last) == "softmax":
        return "classes" if flat else "masks"
    if activation_of(last) == "sigmoid" and flat and last["kind"] in ("output", "activation"):
        return "tags" if loss == "binary_cross_entropy" and outputs > 1 else "classes"
    return "values"


def channels_first(values):
    """From cnnrs's (N, H, W, C) or (N, units)."""
    values = np.asarray(values, np.float64)
    return values.transpose(0, 3, 1, 2) if values.ndim == 4 else values[:, :, None, None]


def channels_last(values, flat):
    return values[:, :, 0, 0] if flat else values.transpose(0, 2, 3, 1)
