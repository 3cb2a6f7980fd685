"""What is past a stated limit is refused before its memory is asked for.

Each refusal is tried in a child process that has room for only 100 MB more.
"""

import json
import sys

import pytest
from test_model_file import compose, parse
from toys import plain, run_python

from cnnrs import Layer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits")

UNDER_A_CAP = """
    import json, resource
    {}
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), -1))
    for argument in sys.argv[1:]:
        try:
            {}
            print("accepted")
        except ValueError as error:
            print(type(error).__name__, *str(error).split())
"""


def assert_refused(cases, call, setup=""):
    """`cases` has the argument for which `call` must give each message."""
    lines = run_python(UNDER_A_CAP.format(setup, call), *cases.values())
    for message, line in zip(cases, lines, strict=True):
        assert line.startswith("ValueError") and message.partition("#")[0] in line, line


def described(*layers, size=8, channels=1):
    first = Layer.buildInputLayer(size, channels=channels)
    return [one if isinstance(one, dict) else one.to_dict() for one in (first, *layers)]


def reading(inputs, layer=None, **wiring):
    return (layer or Layer.buildAddLayer()).to_dict() | {"inputs": inputs, **wiring}


def nested(depth):
    return Layer.buildResidualLayer([nested(depth - 1) if depth else RELU])


RELU = Layer.buildActivationLayer("relu")
# A message, and after any # what sets the case apart.
NETWORKS = {
    "not an earlier layer#itself": described(reading([0, 1])),
    "not an earlier layer#cycle": described(reading([0, 2]), reading([0, 1])),
    "no earlier layer is named": described(
        reading([0, "b"], name="a"), reading([0, "a"], name="b")
    ),
    "at most 20000 inputs": described(reading([0] * 20_001)),
    "at most 2000 layers": described(*[RELU] * 2000),
    "nest at most 16": described(nested(16)),
    "over the limit#fan-out": described(*[reading([-1] * 8, Layer.buildConcatLayer())] * 20),
    "over the limit#factor": described(Layer.buildUpsampleLayer(10_000)),
    "over the limit#factors": described(*[Layer.buildUpsampleLayer(2)] * 40),
    "(upsample)#beyond any side": described(Layer.buildUpsampleLayer(1e300)),
    "over the limit#stride": described(Layer.buildTransposedConvLayer(1, 1, stride=10**6)),
    "over the limit#padding": described(Layer.buildPadLayer(10**6)),
    "over the limit#size": described(RELU, size=10**6),
    "from 1 to 16777216": described(RELU, size=(1, 2**24 + 1)),
    "from 1 to 65536": described(RELU, channels=2**16 + 1),
    "weights are over the limit": described(Layer.buildDenseLayer(10**6), size=1000),
}


def test_layers(tmp_path):
    files = {message: tmp_path / str(number) for number, message in enumerate(NETWORKS)}
    for message, layers in NETWORKS.items():
        files[message].write_text(json.dumps(layers))
    assert_refused(files, "CNN(map(Layer, json.loads(Path(argument).read_text())))")


def test_model_files(tmp_path):
    plain().saveModel(path := tmp_path / "model.cnn")
    envelope, tensors = parse(path.read_bytes())
    files = {message: tmp_path / str(number) for number, message in enumerate(NETWORKS)}
    for message, layers in NETWORKS.items():
        files[message].write_bytes(compose(envelope["model"] | {"layers": layers}, tensors))
    assert_refused(files, "CNN.loadModel(argument)")


def test_images_that_a_network_takes_whole():
    setup = "cnn = CNN([Layer.buildInputLayer(8), Layer.buildConvLayer(64, 3)], threads=1)"
    call = "cnn.forward(np.broadcast_to(np.uint8(1), (1, *json.loads(argument), 1)))"
    cases = {"over the limit": "[5000, 5000]", "do not fit the network": "[3, 100000000]"}
    assert_refused(cases, call, setup)


def test_onnx_files(tmp_path):
    onnx = pytest.importorskip("onnx")
    from onnx_graphs import Graph

    def cycle(g):
        g.Add("x", "relu1")
        return g.Relu("add0")

    def fan_out(g):
        return g.Sum(*[g.Relu("x")] * 20_001)

    graphs = {
        "topologically sorted": ((2, 8, 8), cycle),
        "at most 20000 inputs": ((2, 8, 8), fan_out),
        "too large#factor": ((2, 8, 8), lambda g: g.Resize("x", "", [1, 1, 1e6, 1e6])),
        "too large#stride": (
            (2, 8, 8),
            lambda g: g.ConvTranspose("x", (2, 2, 1, 1), strides=[10**6] * 2),
        ),
        "too large#size": ((2, 10**6, 10**6), lambda g: g.conv("x")),
        "over the limit": ((1, 20_000, 20_000), lambda g: g.Relu("x")),
        "from 1 to 65536": ((2**24, 1, 1), lambda g: g.Relu(g.Mul("x", 2.0))),
        "far larger": ((2, 8, 8), lambda g: g.Add("x", g.ReduceMax(g.ConstantOfShape([10**9])))),
    }
    files = {message: tmp_path / f"{number}.onnx" for number, message in enumerate(graphs)}
    for message, (shape, build) in graphs.items():
        g = Graph(shape)
        model = onnx.load(g.save(files[message], build(g)))
        # Shape inference gives up on a cycle, and the checker wants some shape.
        model.graph.output[0].type.tensor_type.shape.SetInParent()
        onnx.save(model, files[message])
    call = "CNN.from_onnx(argument, output='linear', channels_last=False)"
    assert_refused(files, call, "import cnnrs.interop.onnx_import")
