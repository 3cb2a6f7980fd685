"""Recognises other programs' model files, to say how each gets into cnnrs. None is ever run."""

from __future__ import annotations

import re
from pathlib import Path

_HEAD_BYTES = 1 << 16

_ONNX = (
    "an ONNX model",
    "Read it in Python with CNN.from_onnx(path), and then write a cnnrs model with saveModel",
)
_PYTORCH = (
    "a PyTorch file",
    "Load it into its module with PyTorch, and convert that with CNN.from_torch(module, example)",
)
_WEIGHTS = (
    "a safetensors file of another program's weights",
    "If they are timm's for a network in cnnrs.models, pass the path as its pretrained=. Otherwise "
    "load them into their PyTorch module, and convert that with CNN.from_torch(module, example)",
)
_BY_ONNX = "Export it to ONNX, and read that with CNN.from_onnx(path)"
_KERAS = "a Keras model", _BY_ONNX
_HDF5 = "an HDF5 file, such as a Keras model", _BY_ONNX
_TFLITE = (
    "a TensorFlow Lite model",
    "Convert it with tf2onnx, and read that with CNN.from_onnx(path)",
)
_PICKLE = "a Python pickle", "If you trust it and it holds a CNN, read it with pickle.load"
_JAVA = "a serialised Java object, such as JavaCNN's model", "Train the network again in cnnrs"

# What each format starts with. The first that matches counts.
_SIGNATURES = {
    # Protobuf's field 1, the IR version, and then another field of ONNX's ModelProto.
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": _ONNX,
    rb"PK\x03\x04.{26}[^\0]{0,255}?(/data\.pkl|/archive_format|/data/)": _PYTORCH,
    rb"PK\x03\x04.{26}(metadata|config)\.json": _KERAS,
    # Before version 1.6, PyTorch wrote a pickle that starts with a number of its own.
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    rb"\x80[\x02-\x05][\x95c(\]}]": _PICKLE,
    rb"\x89HDF\r\n": _HDF5,
    rb".{4}TFL3": _TFLITE,
    rb"\xac\xed\x00\x05": _JAVA,
}


def explanation(path: str) -> str | None:
    """Return what a file is and what to do with it, if it is in one of these formats."""
    found = _format_of(path)
    return found and f"this is {found[0]}, not a cnnrs model file. {found[1]}"


def is_foreign_model(path: Path) -> bool:
    """Tell whether a file is in one of these formats, other than those that often hold data."""
    return _format_of(path) not in (None, _PICKLE, _HDF5)


def _format_of(path: str | Path) -> tuple[str, str] | None:
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head[4:10] == b'\0\0\0\0{"':
        # The first bytes of a safetensors file are a length, which may look like anything.
        return None if b"checksum" in head or b"cnnrs" in head or len(head) < 64 else _WEIGHTS
    kinds = (kind for start, kind in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
    return next(kinds, None)
