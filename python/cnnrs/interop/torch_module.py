"""A model from a PyTorch module, and its weights back into that module.

Each layer is named after the module that holds its arrays, so the way back is saved with the model.
Arrays that have no module of their own are listed, as in "weight=head.matrix.T bias=head.offset".
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs._checks import wrong_type
from cnnrs.interop.assembly import check_output
from cnnrs.interop.onnx_import import Source, convert
from cnnrs.interop.symbolic import Constant, Node
from cnnrs.interop.torch_export import cpu_copy, main_output, torch, training_graph

if TYPE_CHECKING:
    from cnnrs.cnn import CNN


def _plain(module: Any) -> Any:
    """Return the module, or the one that `torch.compile` has wrapped."""
    if not isinstance(module, torch.nn.Module):
        raise wrong_type("module", "a torch.nn.Module", module)
    return getattr(module, "_orig_mod", module)


def _example(example: Any) -> Any:
    if not isinstance(example, torch.Tensor | np.ndarray):
        raise wrong_type("example", "a tensor, such as torch.zeros(1, 3, 224, 224)", example)
    images = torch.as_tensor(example).detach().to("cpu", torch.float32, copy=True)
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(
            f"example has shape {tuple(images.shape)}, but must be (N, C, H, W), (N, C, length) or "
            "(N, values)"
        )
    # Batch norm needs two images, and a batch of one looks like any other axis of length 1.
    return images if len(images) > 1 else torch.cat([images, images])


def _stored(module: Any, graph: Any) -> dict[str, Constant]:
    """Return the arrays that the graph takes after the images."""
    state, constants = module.state_dict(keep_vars=True), {}
    for declared in graph.input[1:]:
        tensor = state[key := declared.name.removeprefix("module.")]
        values = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None)
        role: Any = "frozen" if isinstance(tensor, torch.nn.Parameter) else "fixed"
        constants[declared.name] = Constant(
            values.numpy(), "learned" if tensor.requires_grad else role, key
        )
    return constants


def _keys(node: Node) -> dict[str, str]:
    return {part: array.key for part, array in node.arrays.items() if array.key}


def _names(nodes: list[Node], state: dict[str, Any]) -> dict[Node, str]:
    """Name the layers, and refuse arrays that would not find their way back or train as one."""
    uses = Counter(key.removesuffix(".T") for node in nodes for key in _keys(node).values())
    names: dict[str, Node] = {}
    for node in nodes:
        keys = _keys(node)
        for part, key in keys.items():
            if node.role == "learned" and uses[key.removesuffix(".T")] > 1:
                raise ValueError(
                    f"{key.removesuffix('.T')} is used in more than one place, and cnnrs cannot "
                    "train tied weights or statistics as one. Give each place a copy"
                )
            values = _tensor(state, key).detach().to("cpu", torch.float32).numpy()
            if not np.array_equal(values.ravel(), node.arrays[part].values.ravel(), equal_nan=True):
                raise ValueError(
                    f"{key} is rearranged before it is used, so it cannot be copied back"
                )
        path = next(iter(keys.values()), "").rpartition(".")[0]
        is_usual = keys == {part: f"{path}.{part}" for part in node.arrays}
        name = path if is_usual and path not in names else " ".join(map("=".join, keys.items()))
        names.setdefault(name, node)
    return {node: name for name, node in names.items()}


def _tensor(state: dict[str, Any], key: str) -> Any:
    """Return the module's tensor, or a transposed view of it, or None."""
    if key not in state and key.endswith(".T") and key[:-2] in state:
        return state[key[:-2]].t()
    return state.get(key)


def _check_agreement(cnn: CNN, expected: Any, images: Any) -> None:
    """Refuse a module whose forward pass does other things in training than in prediction."""
    check, cnn.check_scale = cnn.check_scale, False
    actual = cnn.forward(images.movedim(1, -1).numpy().reshape(len(images), *cnn.input_shape))
    cnn.check_scale = check
    expected = expected.reshape(len(expected), -1) if actual.ndim == 2 else expected
    for ending in (lambda y: y, torch.sigmoid, lambda y: y.softmax(1)):
        wanted = ending(expected)
        for values in (wanted.movedim(1, -1).numpy(), wanted.numpy()):
            if values.size == actual.size and not (
                abs(values.ravel() - actual.ravel()).sum() > 0.01 * abs(values).sum()
            ):
                return
    raise ValueError(
        "the module computes something else in eval mode than in training, beyond its batch norms "
        "and dropout, so no one network is both"
    )


def from_module(
    cls: type[CNN], module: Any, example: Any, output: str | None, normalize: Any, options: Any
) -> CNN:
    """Do the work of `CNN.from_torch`."""
    module = _plain(module)
    check_output(output)
    images = _example(example)
    for name, part in module.named_modules():
        if isinstance(part, torch.nn.modules.batchnorm._BatchNorm) and (
            part.momentum is None or not part.track_running_stats
        ):
            raise ValueError(f"the batch norm {name!r} needs running statistics and a momentum")
    # Noise shows differences that an example of zeros would hide.
    probe = torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            expected = main_output(cpu_copy(module).eval()(probe.clone()), training=False)
        model = training_graph(module, images)
    except RuntimeError as error:
        reason = str(error).partition("[Caused by")[0].strip()
        raise ValueError(
            f"PyTorch cannot run or export the module on this example: {reason}"
        ) from error
    source = Source(model, _stored(module, model.graph), training=True, channels_last=False)
    state = module.state_dict()
    cnn = convert(cls, source, output, normalize, options, lambda nodes: _names(nodes, state))
    if normalize is not None:
        mean, std = (
            torch.as_tensor(np.ravel(part)).reshape(-1, *[1] * (probe.ndim - 2))
            for part in normalize
        )
        probe = probe * std + mean
    _check_agreement(cnn, expected, probe)
    return cnn


def _is_idle(module: Any, keys: list[str], shape: tuple[int, ...]) -> bool:
    """Whether a module predicts without these parameters, as it does without auxiliary heads."""
    trial, (height, width, channels) = cpu_copy(module).eval(), shape
    images = torch.zeros(2, channels, height, width)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for key in keys:
            trial.get_parameter(key).fill_(torch.nan)
        for example in (images, images.squeeze(2), images.flatten(1)):
            try:
                return not main_output(trial(example), training=False).isnan().any()
            except (RuntimeError, ValueError):
                continue
    return False


def _places(cnn: CNN) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Yield each array with its key in the module, and whether the layer's name lists that key."""
    arrays: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for key, array in cnn.state_dict().items():
        place, _, part = key.partition(".")
        arrays[place][part] = array
    for index, layer in enumerate((layer.to_dict() for layer in cnn.layers[1:]), 1):
        own, name = arrays[str(index)], layer.get("name", "")
        if listed := dict(re.findall(r"(\w+)=(\S+)", name)):
            yield from ((listed[part], own[part], True) for part in own if part in listed)
        elif name:
            yield from ((f"{name}.{part}", array, False) for part, array in own.items())
        elif own and index not in cnn.frozen and layer.get("learned", True):
            raise ValueError(
                f"layer {index} ({layer['kind']}) did not come from a module through from_torch, "
                "so its weights have no place in this one"
            )


def to_module(cnn: CNN, module: Any) -> None:
    """Do the work of `CNN.to_torch`."""
    module = _plain(module)
    state, copies, filled = module.state_dict(keep_vars=True), [], set()
    for key, array, is_listed in _places(cnn):
        if (tensor := _tensor(state, key)) is None:
            raise ValueError(f"the model holds {key}, which the module has not")
        # A layer's arrays may have more axes of length 1. Those that are listed may be reshaped.
        is_alike = tuple(tensor.squeeze().shape) == array.squeeze().shape
        if not (is_alike or (is_listed and tensor.numel() == array.size)):
            found = tuple(tensor.shape)
            raise ValueError(f"{key} is {array.shape} in the model, but {found} in the module")
        copies.append((tensor, torch.from_numpy(array).reshape(tensor.shape)))
        filled.add(id(state.get(key, state.get(key.removesuffix(".T")))))
    left = [key for key, p in module.named_parameters() if p.requires_grad and id(p) not in filled]
    if left and not _is_idle(module, left, cnn.input_shape):
        raise ValueError(f"the module has parameters that the model has not, such as {left[0]}")
    with torch.no_grad():
        for tensor, array in copies:
            tensor.copy_(array)
