"""OpenVINO on PyTorch's export, held to float32."""

from functools import partial
from pathlib import Path

import openvino
from cases import Case

from contenders import CORES, Work, repeating


def prediction(case: Case, batch: int, onnx: Path) -> list[Work]:
    """`infer` on an input already in place, on every core, and for one image on one too."""
    images, core = case.channels_first_input(batch), openvino.Core()
    model = core.read_model(onnx)
    model.reshape(list(images.shape))

    def on(threads: int) -> Work:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.set_input_tensor(openvino.Tensor(images))
        return repeating(partial(request.infer, share_outputs=True))

    return [on(1), on(CORES)] if batch == 1 else [on(CORES)]
