"""What a file from `to_onnx` holds besides its graph, and how a model gets that back."""

from __future__ import annotations

import contextlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from cnnrs._model.model_file import ModelFile
from cnnrs._model.preparation import preparation_of
from cnnrs._model.snapshot import UNSTATED, Snapshot
from cnnrs.data import Preparation
from cnnrs.layers import Layer, checked_size

if TYPE_CHECKING:
    from cnnrs.cnn import CNN

_KINDS = {
    "classes": list,
    "targets": dict,
    "preparation": dict,
    "value_range": dict,
    "loss": str,
    "size": list,
    "cnnrs": dict,
}


def _checksum(graph: Any) -> int:
    """Return a number that changes if the graph is edited, even only at its input or output."""
    parts = [part.SerializeToString() for part in (*graph.node, *graph.input)]
    parts += [output.name.encode() for output in graph.output]
    checksum = 0
    for content in itertools.chain(parts, (tensor.raw_data for tensor in graph.initializer)):
        checksum = zlib.crc32(content, checksum)
    return checksum


def _places(header: str) -> dict[str, slice]:
    """Return where a model file keeps each tensor, in that order."""
    entries = {k: v["data_offsets"] for k, v in json.loads(header).items() if k != "__metadata__"}
    return {key: slice(*entries[key]) for key in sorted(entries, key=entries.__getitem__)}


def describe(snapshot: Snapshot, graph: Any) -> dict[str, str]:
    """Return, as JSON texts, what a program needs on either side of the graph."""
    metadata: dict[str, Any] = {"size": snapshot.structure.input[:2]}
    if snapshot.task.count:
        metadata["classes"] = snapshot.task.classes
    else:
        metadata["targets"] = dict(
            zip(("mean", "std"), snapshot.native.target_scaling, strict=True)
        )
    # A model of signals or measurements has no way to read image files.
    with contextlib.suppress(ValueError):
        metadata["preparation"] = preparation_of(snapshot).to_dict()
    if snapshot.value_range:
        metadata["value_range"] = snapshot.value_range
    metadata["loss"] = (snapshot.with_loss(None) if snapshot.loss_function else snapshot).loss
    # The model file, less the tensors that the graph holds.
    content = memoryview(ModelFile(snapshot).to_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    header, held = bytes(content[8:start]).decode(), {tensor.name for tensor in graph.initializer}
    rest = {
        k: content[start:][place].hex() for k, place in _places(header).items() if k not in held
    }
    metadata["cnnrs"] = {"header": header, "tensors": rest, "graph": _checksum(graph)}
    return {key: json.dumps(value) for key, value in metadata.items()}


def read(model: Any) -> dict[str, Any]:
    """Return a file's metadata. Other programs may use the same keys in other senses."""
    entries = model.metadata_props if model.producer_name == "cnnrs" else ()
    return {entry.key: _parsed(entry.key, entry.value) for entry in entries if entry.key in _KINDS}


@contextlib.contextmanager
def _reading(key: str) -> Iterator[None]:
    """Blame an entry for whatever its content makes the code that reads it raise."""
    try:
        yield
    except MemoryError:
        raise
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"its metadata's {key!r} is not valid ({error})") from None


def _parsed(key: str, text: str) -> Any:
    with _reading(key):
        if not isinstance(value := json.loads(text), _KINDS[key]):
            raise TypeError(f"it is no {_KINDS[key].__name__}")
        return checked_size(key, value, 1) if key == "size" else value


def original(record: dict[str, Any], graph: Any) -> Snapshot | None:
    """Return the model that a file was written from, unless its graph has been edited since."""
    if not record or record.get("graph") != _checksum(graph):
        return None
    with _reading("cnnrs"):
        held = {tensor.name: tensor.raw_data for tensor in graph.initializer}
        held |= {key: bytes.fromhex(digits) for key, digits in record["tensors"].items()}
        header = record["header"].encode()
        tensors = [held[key] for key in _places(record["header"])]
        content = b"".join([len(header).to_bytes(8, "little"), header, *tensors])
        return ModelFile.from_bytes(content).snapshot


def rebuild(cls: type[CNN], saved: Snapshot, options: dict[str, Any]) -> CNN:
    """Return a saved model, with the user's options in place of its own."""
    own: dict[str, Any] = {"batch_size": saved.native.batch_size, "loss": saved.loss}
    cnn = cls(map(Layer, saved.structure.layers), **own | options)
    saved = saved.with_batch_size(cnn.batch_size).with_loss(cnn.loss)
    saved = saved if options.get("classes") is None else saved.with_classes(cnn.classes)
    _update(cnn, lambda _: saved)
    return cnn


def apply(cnn: CNN, metadata: dict[str, Any], options: dict[str, Any]) -> None:
    """Tell a model that was made from a graph alone what the file says, where that still fits."""
    if "loss" in metadata and "loss" not in options:
        with contextlib.suppress(ValueError):
            cnn.loss = metadata["loss"]
    classes, outputs = metadata.get("classes"), cnn._learner.snapshot.structure.sides(-1)[2]
    if classes and len(classes) == len(cnn.classes or ()) and options.get("classes") is None:
        with _reading("classes"):
            _update(cnn, lambda snapshot: snapshot.with_classes(classes))
    with _reading("targets"):
        if (
            "targets" in metadata
            and not cnn.classes
            and len(metadata["targets"]["mean"]) == outputs
        ):
            scaling = {f"target.{key}": metadata["targets"][key] for key in ("mean", "std")}
            cnn.load_state_dict(cnn.state_dict() | scaling)
    if "value_range" in metadata:
        with _reading("value_range"):
            _update(cnn, lambda snapshot: snapshot.with_value_range(metadata["value_range"]))
    if "preparation" in metadata:
        size = dict(zip(("height", "width"), cnn.input_shape, strict=False))
        with _reading("preparation"):
            cnn.preparation = Preparation.from_dict(metadata["preparation"] | size)


def refuse_files(cnn: CNN) -> None:
    """Have a model refuse image files until its user says how they are scaled."""
    _update(cnn, lambda snapshot: snapshot.with_metadata(preparation=UNSTATED))


def _update(cnn: CNN, change: Callable[[Snapshot], Snapshot]) -> None:
    learner = cnn._learner
    learner.snapshot = learner.settings.applied_to(change(learner.snapshot))
