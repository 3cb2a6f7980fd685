"""ONNX Runtime on PyTorch's export."""

from pathlib import Path

import onnxruntime
from cases import Case

from contenders import CORES, Work, repeating


def prediction(case: Case, batch: int, onnx: Path) -> list[Work]:
    """`run` on every core, and for one image on one core too."""
    images = case.channels_first_input(batch)

    def on(threads: int) -> Work:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_free_dimension_override_by_name("batch", batch)
        session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
        outputs = [session.get_outputs()[0].name]
        return repeating(session.run, outputs, {session.get_inputs()[0].name: images})

    return [on(1), on(CORES)] if batch == 1 else [on(CORES)]
