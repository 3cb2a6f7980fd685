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

from contenders import Work

Description = dict[str, Any]
Parameters = dict[str, Array]

ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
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
    return "SAME" if layer["padding"] == "same" else [(cells, cells) for cells in layer["padding"]]


def pool(layer: Description, x: Array) -> Array:
    """A sampling layer."""
    window = (1, *layer["size"], 1), (1, *layer["stride"], 1), [(0, 0), *padding(layer), (0, 0)]
    if layer["mode"] == "max":
        return lax.reduce_window(x, -jnp.inf, lax.max, *window)
    return lax.reduce_window(x, 0.0, lax.add, *window) / np.prod(layer["size"])


def shift(weights: Parameters, name: str, x: Array) -> Array:
    """The bias, or batch norm (which is spared its running statistics)."""
    if f"{name}.bias" in weights:
        return x + weights[f"{name}.bias"]
    x = jax.nn.standardize(x, axis=(0, 1, 2), epsilon=1e-5)
    return x * weights[f"{name}.norm.weight"] + weights[f"{name}.norm.bias"]


def run(
    layers: Sequence[Description], weights: Parameters, x: Array, key: Array, prefix: str = ""
) -> Array:
    """The layers in training mode, over (N, H, W, C) values."""
    for index, layer in enumerate(layers):
        name, own_key = f"{prefix}{index}", jax.random.fold_in(key, index)
        match layer["kind"]:
            case "conv":
                x = lax.conv_general_dilated(
                    x,
                    weights[f"{name}.weight"],
                    layer["stride"],
                    padding(layer),
                    dimension_numbers=("NHWC", "HWIO", "NHWC"),
                    feature_group_count=layer["groups"],
                )
                x = shift(weights, name, x)
            case "dense" | "output":
                x = x.reshape(len(x), 1, 1, -1) @ weights[f"{name}.weight"].T
                x = shift(weights, name, x)
            case "samp":
                x = pool(layer, x)
            case "global_samp":
                x = getattr(jnp, layer["mode"])(x, axis=(1, 2), keepdims=True)
            case "dropout":
                kept = 1 - layer["rate"]
                x = x * jax.random.bernoulli(own_key, kept, x.shape) / kept
            case "residual":
                body, shortcut = (
                    run(layer[part], weights, x, own_key, f"{name}.{part}.")
                    for part in ("body", "shortcut")
                )
                x = body + shortcut
        x = ACTIVATIONS[layer.get("activation", "linear")](x)
    return x


def training(case: Case) -> list[Work]:
    """Steps over shuffled rows."""
    pixels, labels = case.random_data()
    data = jnp.array(standardised(pixels, pixels)), jnp.array(labels)
    optimizer = optax.adam(ADAM_RATE) if case.softmax else optax.sgd(SGD_RATE)

    def loss(weights: Parameters, images: Array, labels: Array, key: Array) -> Array:
        outputs = run(case.descriptions, weights, images, key)[:, 0, 0]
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
