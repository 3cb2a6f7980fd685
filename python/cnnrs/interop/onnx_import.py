"""Reads an ONNX file into a model that predicts and trains on."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs._extras import require
from cnnrs.data import Preparation
from cnnrs.interop.chain import Chain, Step, state_of
from cnnrs.interop.onnx_graph import follow
from cnnrs.interop.onnx_operators import finished
from cnnrs.layers import Layer

if TYPE_CHECKING:
    from cnnrs.cnn import CNN

onnx = require("onnx", "onnx")

_FACTS = ("classes", "targets", "preparation", "value_range")


def read(
    cls: type[CNN], path: str | os.PathLike[str], output: str | None, options: dict[str, Any]
) -> CNN:
    """Do the work of `CNN.from_onnx`."""
    if output not in (None, "softmax", "sigmoid", "linear"):
        raise ValueError(f'output must be "softmax", "sigmoid" or "linear", not {output!r}')
    try:
        return _model(cls, _load(os.fspath(path)), output, options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _load(path: str) -> Any:
    damaged = (require("google.protobuf.message", "onnx").DecodeError, onnx.checker.ValidationError)
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(path)
    except damaged as error:
        raise ValueError(f"this is not a whole, valid ONNX model: {error}") from None
    if model.functions:
        return require("onnx.inliner", "onnx").inline_local_functions(model)
    return model


def _model(cls: type[CNN], model: Any, output: str | None, options: dict[str, Any]) -> CNN:
    # Other programs' metadata may use the same keys in other senses.
    entries = model.metadata_props if model.producer_name == "cnnrs" else ()
    facts = {entry.key: json.loads(entry.value) for entry in entries if entry.key in _FACTS}
    flow = follow(model)
    if flow.softmax and output not in (None, "softmax"):
        raise ValueError(f"the graph ends in softmax, so output cannot be {output!r}")
    output = "softmax" if flow.softmax else output or ("linear" if "targets" in facts else None)
    steps = _ended(finished(flow), output).steps
    if "classes" in facts and output != "linear":
        options = {"classes": facts["classes"]} | options
    cnn = cls([Layer(step.layer) for step in steps], **options)
    state = state_of(steps)
    if "targets" in facts and cnn.classes is None:
        state |= {f"target.{key}": values for key, values in facts["targets"].items()}
    cnn.load_state_dict(state)
    if "value_range" in facts:
        cnn._learner.snapshot = cnn._learner.snapshot.with_value_range(facts["value_range"])
    if "preparation" in facts:
        cnn.preparation = Preparation.from_dict(facts["preparation"])
    return cnn


def _ended(chain: Chain, output: Any) -> Chain:
    """Return the chain with the last layer that decides its loss, which is never guessed."""
    activations = [step.layer["activation"] for step in chain.steps if "activation" in step.layer]
    final = chain.last.layer.get("activation")
    if chain.size != (1, 1):
        if output == "softmax":
            raise ValueError('the graph ends in maps, and output="softmax" is for classifiers')
        if output is None and activations[-1:] in ([], ["linear"]):
            raise ValueError(
                'the graph ends in maps with no activation. Say what they are: output="linear" '
                'for values to regress on, or "sigmoid" for the logits of a mask'
            )
        return chain.activated("sigmoid") if output == "sigmoid" and final != "sigmoid" else chain
    if final == "sigmoid" and output in (None, "sigmoid"):
        chain, output = chain.with_step(chain.last.changed(activation="linear")), "sigmoid"
    if output is None:
        raise ValueError(
            "the graph ends in neither softmax nor a sigmoid, so its loss is unknown. Say what it "
            'gives: output="softmax" for the logits of classes, "sigmoid" for one logit of two '
            'classes, or "linear" for numbers to regress on'
        )
    layer, last = Layer.buildOutputLayer(chain.channels, activation=output), chain.last
    if last.layer["kind"] == "dense" and last.is_weighted_sum and "bias" in last.arrays:
        return chain.with_step(Step(layer.to_dict(), last.arrays))
    if output == "linear":
        return chain
    # Only an output layer classifies, so one that changes nothing follows, say, global pooling.
    return chain.then(layer, weight=np.eye(chain.channels), bias=np.zeros(chain.channels))
