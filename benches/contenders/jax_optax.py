"""JAX with Optax: channels last, the whole step compiled, and its buffers reused."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from cases import ADAM_RATE, SGD_RATE, Case, standardised
from jax import Array, lax
from jax import numpy as jnp
from wiring import Description, sources_of

from contenders import Work

Parameters = dict[str, Array]

ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "relu6": jax.nn.relu6,
    "elu": jax.nn.elu,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "linear": lambda x: x,
    "softmax": lambda x: x,  # the loss takes logits
}


def initial_parameters(case: Case) -> Parameters:
    """cnnrs's starting weights, with kernels as (h, w, in, out)."""
    return {
        key: jnp.array(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value)
        for key, value in case.build().state_dict().items()
        if key.endswith(("weight", "bias"))
    }


def padding(layer: Description) -> Any:
    """A layer's padding as `lax` takes it."""
    if layer["padding"] == "same":
        return "SAME"
    return [(cells, cells) if isinstance(cells, int) else cells for cells in layer["padding"]]


def pool(layer: Description, x: Array) -> Array:
    """A sampling layer."""
    window = (1, *layer["size"], 1), (1, *layer["stride"], 1), [(0, 0), *padding(layer), (0, 0)]
    if layer["mode"] == "max":
        return lax.reduce_window(x, -jnp.inf, lax.max, *window)
    return lax.reduce_window(x, 0.0, lax.add, *window) / np.prod(layer["size"])


def scale(weights: Parameters, name: str, x: Array) -> Array:
    """Applies whichever of a factor and a bias there are for each channel."""
    return x * weights.get(f"{name}.weight", 1) + weights.get(f"{name}.bias", 0)


def shift(weights: Parameters, name: str, x: Array) -> Array:
    """The bias, or batch norm (which is spared its running statistics)."""
    if f"{name}.norm.weight" not in weights:
        return x + weights.get(f"{name}.bias", 0)
    return scale(weights, f"{name}.norm", jax.nn.standardize(x, axis=(0, 1, 2), epsilon=1e-5))


def normalise(layer: Description, x: Array) -> Array:
    """A norm of any kind, before its scale."""
    axes = {"batch": (0, 1, 2), "layer": (3, 4), "group": (1, 2, 4)}[layer["norm"]]
    grouped = x.reshape(*x.shape[:3], layer["groups"], -1)
    return jax.nn.standardize(grouped, axes, epsilon=layer["eps"]).reshape(x.shape)


def apply(layer: Description, weights: Parameters, name: str, key: Array, *inputs: Array) -> Array:
    """One layer in training mode, before its activation."""
    x, kernel = inputs[0], weights.get(f"{name}.weight")
    match layer["kind"]:
        case "input" | "activation" if layer.get("slope") is None:
            return x
        case "conv":
            x = lax.conv_general_dilated(
                x,
                kernel,
                layer["stride"],
                padding(layer),
                rhs_dilation=layer["dilation"],
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=layer["groups"],
            )
            return shift(weights, name, x)
        case "transposed_conv" if not np.any(layer["padding"] + layer["output_padding"]):
            x = lax.conv_transpose(x, kernel, layer["stride"], "VALID", transpose_kernel=True)
            return shift(weights, name, x)
        case "dense" | "output":
            return shift(weights, name, x.reshape(len(x), 1, 1, -1) @ kernel.T)
        case "pixel_output":
            return shift(weights, name, x @ kernel[0, 0])
        case "samp":
            return pool(layer, x)
        case "global_samp":
            return getattr(jnp, layer["mode"])(x, axis=(1, 2), keepdims=True)
        case "upsample" if not layer["align_corners"]:
            shape = np.multiply(x.shape, (1, *layer["scale"], 1)).astype(int)
            return jax.image.resize(x, shape, layer["mode"])
        case "norm":
            return scale(weights, name, normalise(layer, x))
        case "scale":
            return scale(weights, name, x)
        case "dropout" if layer["per"] == "value":
            kept = 1 - layer["rate"]
            return x * jax.random.bernoulli(key, kept, x.shape) / kept
        case "slice":
            return x[..., layer["start"] : layer["stop"]]
        case "shuffle":
            return x.reshape(*x.shape[:3], layer["groups"], -1).swapaxes(3, 4).reshape(x.shape)
        case "concat":
            return jnp.concatenate(inputs, 3)
        case "add":
            return sum(inputs[1:], x)
        case "multiply":
            return x * inputs[1]
        case "residual":
            parts = ("body", "shortcut")
            return sum(run(layer[part], weights, x, key, f"{name}.{part}.") for part in parts)
    raise ValueError(f"there is no JAX twin of {layer}")


def run(
    layers: Sequence[Description], weights: Parameters, x: Array, key: Array, prefix: str = ""
) -> Array:
    """The layers in training mode, over (N, H, W, C) values."""
    values = {-1: x}
    for index, sources in sources_of(layers).items():
        layer, inputs = layers[index], [values[source] for source in sources]
        x = apply(layer, weights, f"{prefix}{index}", jax.random.fold_in(key, index), *inputs)
        x = values[index] = ACTIVATIONS[layer.get("activation", "linear")](x)
    return x


def training(case: Case) -> list[Work]:
    """Steps over shuffled rows."""
    pixels, labels = case.random_data()
    data = jnp.array(standardised(pixels, pixels)), jnp.array(labels)
    optimizer = optax.adam(ADAM_RATE) if case.softmax else optax.sgd(SGD_RATE)

    def loss(weights: Parameters, images: Array, labels: Array, key: Array) -> Array:
        outputs = run(case.descriptions, weights, images, key).reshape(*labels.shape, -1)
        if case.softmax:
            return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean()
        return optax.l2_loss(outputs, jax.nn.one_hot(labels, case.classes)).sum(1).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, images: Array, labels: Array, rows: Array) -> Any:
        weights, moments = state
        gradients = jax.grad(loss)(weights, images[rows], labels[rows], jax.random.key(rows[0]))
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(weights, updates), moments

    weights, rng = initial_parameters(case), np.random.default_rng(0)
    state = weights, optimizer.init(weights)

    def work(steps: int) -> None:
        nonlocal state
        order = rng.permutation(steps * case.batch).astype(np.int32) % len(pixels)
        for rows in order.reshape(steps, -1):
            state = step(state, *data, rows)
        jax.block_until_ready(state)

    return [work]
