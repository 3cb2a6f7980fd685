"""`from_onnx` on our own exports, and on graphs built node by node."""

import numpy as np
import pytest
from descriptions import input_layer, output
from engine import load
from hypothesis import given
from problems import Problem
from strategies import SEEDS, networks

from cnnrs import CNN, Dataset, Layer, Preparation, models

pytest.importorskip("onnx")
from onnx_graphs import Graph, assert_close, run


def case(build, **settings):
    return build, settings


def view(g, x):
    """TorchScript's x.view(x.size(0), -1)."""
    batch = g.Unsqueeze(g.Gather(g.Shape(x), 0), [0])
    return g.Reshape(x, g.Concat(batch, [-1], axis=0))


def silu(g, x):
    return g.Mul(g.Sigmoid(x), x)


def pool(g, operator, x, **attributes):
    return getattr(g, operator)(x, **{"kernel_shape": [2, 2], "strides": [2, 2]} | attributes)


def skip(g, x, body):
    return g.Add(x, body(x))


def crossing(g):
    first = g.conv("x")
    return g.Add(g.Add(g.conv(first), "x"), first)


COLOURS = np.reshape([0.5, 2.0], (2, 1, 1))
# Each graph, with the kinds of the layers after the input that it should become.
EXACT = {
    "folded norm": ("conv", case(lambda g: g.Relu(g.conv("x")))),
    "norm after a bias": ("conv", case(lambda g: g.norm(g.conv("x")))),
    "another epsilon": ("conv", case(lambda g: g.norm(g.conv("x"), epsilon=1e-2))),
    "norm after activation": ("conv conv", case(lambda g: g.norm(g.Relu(g.conv("x"))))),
    "scaled norm": ("conv", case(lambda g: g.Sub(1.0, g.Mul(g.norm(g.conv("x")), COLOURS)))),
    "silu": ("conv", case(lambda g: silu(g, g.conv("x")))),
    "leak": ("conv", case(lambda g: g.LeakyRelu(g.conv("x")))),
    "relu after max": ("conv samp", case(lambda g: g.Relu(pool(g, "MaxPool", g.conv("x"))))),
    "silu after max": ("conv samp conv", case(lambda g: silu(g, pool(g, "MaxPool", g.conv("x"))))),
    "tanh after mean": (
        "conv samp conv",
        case(lambda g: g.Tanh(pool(g, "AveragePool", g.conv("x")))),
    ),
    "normalisation": (
        "conv",
        case(lambda g: g.conv(g.Div(g.Sub(g.Div("x", 3.0), COLOURS), COLOURS))),
    ),
    "inverted input": ("conv conv", case(lambda g: g.conv(g.Sub(1.0, "x")))),
    "odd padding": ("conv", case(lambda g: g.conv("x", pads=[0, 0, 1, 1], strides=[2, 2]))),
    "auto_pad": (
        "conv",
        case(lambda g: g.Conv("x", (3, 2, 4, 2), auto_pad="SAME_UPPER", strides=[1, 3])),
    ),
    "Pad": ("conv", case(lambda g: g.Conv(g.Pad("x", [0, 0, 1, 2, 0, 0, 1, 2]), (2, 2, 3, 3)))),
    "ceil_mode": ("samp", case(lambda g: pool(g, "MaxPool", "x", ceil_mode=1), shape=(2, 7, 7))),
    "groups": ("conv", case(lambda g: g.conv("x", 1, 4, group=2))),
    "view": ("conv output", case(lambda g: g.Gemm(view(g, g.conv("x")), (128, 3), (3,)))),
    "fixed batch": ("output", case(lambda g: g.MatMul(g.Reshape("x", [1, -1]), (128, 3)), batch=1)),
    "MatMul and Add": ("output", case(lambda g: g.Add((3,), g.MatMul(g.Flatten("x"), (128, 3))))),
    "alpha": (
        "output",
        case(lambda g: g.Gemm(g.Flatten("x"), (128, 3), (1,), alpha=2.0, beta=0.5)),
    ),
    "global": ("global_samp output", case(lambda g: g.dense(g.GlobalAveragePool("x"), 2))),
    "mean": ("global_samp", case(lambda g: g.ReduceMean("x", [-1, -2], keepdims=0), opset=18)),
    "axis by axis": (
        "samp global_samp",
        case(lambda g: g.ReduceMax(g.ReduceMean("x", axes=[3], keepdims=0), axes=[2], keepdims=0)),
    ),
    "signal": (
        "conv samp output",
        case(
            lambda g: g.dense(g.MaxPool(g.Conv("x", (4, 2, 3), pads=[1, 1]), kernel_shape=[3]), 28),
            shape=(2, 9),
        ),
    ),
    "vector": ("dense output", case(lambda g: g.dense(g.Relu(g.dense("x", 5)), 3), shape=(5,))),
    "dropout": ("dropout output", case(lambda g: g.dense(g.Dropout("x", 0.1), 128))),
    "residual": ("residual", case(lambda g: g.Relu(skip(g, "x", g.conv)))),
    "projection": ("residual", case(lambda g: g.Add(g.conv("x"), g.conv(g.Relu(g.conv("x")))))),
    "nested": ("residual", case(lambda g: skip(g, "x", lambda x: skip(g, g.conv(x), g.conv)))),
    "activation in one branch": (
        "conv residual",
        case(lambda g: skip(g, g.conv("x"), lambda x: g.conv(g.Relu(g.norm(x))))),
    ),
    "scale in one branch": ("residual", case(lambda g: skip(g, "x", lambda x: g.Mul(x, 3.0)))),
}
REFUSED = {
    r"'elu1' \(Elu\).*no layer": lambda g: g.Elu(g.conv("x")),
    "'concat1'.*no layer": lambda g: g.Concat("x", g.conv("x"), axis=1),
    "'transpose0'.*no layer": lambda g: g.Transpose("x", perm=[0, 2, 3, 1]),
    "'conv0'.*dilations": lambda g: g.conv("x", dilations=[2, 2]),
    "'conv0'.*padding": lambda g: g.conv("x", pads=[2, 2, 0, 0]),
    "'conv0'.*odd cell": lambda g: g.Conv("x", (2, 2, 2, 2), auto_pad="SAME_LOWER"),
    "'leakyrelu0'.*alpha": lambda g: g.LeakyRelu("x", alpha=0.2),
    "'averagepool0'.*leaves out": lambda g: pool(g, "AveragePool", "x", pads=[1] * 4),
    "'averagepool0'.*past the edge": lambda g: pool(
        g, "AveragePool", "x", kernel_shape=[3, 3], ceil_mode=1, count_include_pad=1
    ),
    "'maxpool1'.*zeros": lambda g: pool(g, "MaxPool", g.Pad("x", [0, 0, 1, 1] * 2)),
    "'pad0'.*only zeros": lambda g: g.conv(g.Pad("x", [0, 0, 1, 1] * 2, mode="reflect")),
    "'relu1'.*follows Pad": lambda g: g.Relu(g.Pad("x", [0, 0, 1, 1] * 2)),
    "ends in Pad": lambda g: g.Pad("x", [0, 0, 1, 1] * 2),
    "'mul1'.*only be added": lambda g: g.Mul("x", g.conv("x")),
    "'add1'.*different shapes": lambda g: g.Add("x", g.GlobalMaxPool("x")),
    "'add3'.*crosses": crossing,
    "'add0'.*place to place": lambda g: g.Add("x", (8, 8)),
    "'div0'.*divides": lambda g: g.Div(1.0, "x"),
    "'reshape0'.*flattening": lambda g: g.Reshape("x", [0, 8, 4, 4]),
    "'flatten0'.*batch": lambda g: g.Flatten("x", axis=2),
    "'matmul0'.*flat input": lambda g: g.MatMul("x", (8, 3)),
    "'reducemean0'.*height or the width": lambda g: g.ReduceMean("x", axes=[1]),
    "'softmax0'.*classifier": lambda g: g.Softmax("x", axis=1),
    "'relu3'.*follows softmax": lambda g: g.Relu(g.Softmax(g.dense("x", 128))),
    "'batchnormalization1'.*cell by cell": lambda g: g.norm(g.Flatten("x"), 128),
    "'dropout0'.*training mode": lambda g: g.Dropout("x", 0.5, True),
    "'cast0'.*float32": lambda g: g.Cast(g.Cast("x", to=6), to=1),
    "flattened maps": lambda g: g.Flatten(g.conv("x")),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def kinds(cnn):
    return " ".join(layer.to_dict()["kind"] for layer in cnn.layers[1:])


@pytest.mark.parametrize("name", EXACT)
def test_a_graph_becomes_layers_that_compute_the_same(path, name):
    expected, (build, settings) = EXACT[name]
    g = Graph(**settings)
    cnn, images = CNN.from_onnx(g.save(path, build(g)), output="linear"), g.images()
    assert kinds(cnn) == expected
    assert_close(cnn.forward(images), run(path, images))


@pytest.mark.parametrize("reason", REFUSED)
def test_what_has_no_exact_equal_is_refused_by_name(path, reason):
    g = Graph()
    with pytest.raises(ValueError, match=f"model.onnx: .*{reason}"):
        CNN.from_onnx(g.save(path, REFUSED[reason](g)), output="linear")


@given(networks(), SEEDS)
def test_any_network_of_ours_comes_back(tmp_path_factory, layers, seed):
    problem = Problem(layers, 3, seed)
    cnn = load(problem)
    cnn.to_onnx(path := tmp_path_factory.getbasetemp() / "ours.onnx")
    back = CNN.from_onnx(path, check_scale=False)
    assert back.classes == cnn.classes
    assert_close(back.forward(problem.images), cnn.forward(problem.images))


def test_our_classifier_keeps_its_layers_classes_scale_and_preparation(path):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    images[::2] //= 4
    cnn = CNN(models.small_resnet(8, classes=2), 10, seed=0)
    cnn.train(Dataset(images, ["night", "day"] * 10), 3)
    cnn.preparation = Preparation(8, 8, 3, interpolation="bicubic", crop=0.9)
    cnn.to_onnx(path)
    back = CNN.from_onnx(path, batch_size=7)
    assert back.layers[1:] == cnn.layers[1:]
    assert (back.classes, back.preparation, back.batch_size) == (cnn.classes, cnn.preparation, 7)
    assert_close(back.forward(images), cnn.forward(images))
    with pytest.raises(ValueError, match="trained on values"):
        back.predict(images / 255)


def test_our_regressor_answers_in_its_targets_units(path):
    rng = np.random.default_rng(0)
    signals, targets = rng.normal(0, 50, (20, 9)), rng.normal(900, 70, 20)
    cnn = CNN(map(Layer, [input_layer((1, 9), 1, "standard"), output(1, "linear")]), seed=0)
    cnn.train(Dataset(signals, targets), 1)
    cnn.to_onnx(path)
    assert_close(CNN.from_onnx(path).predict(signals), cnn.predict(signals))


@pytest.mark.parametrize(
    "logits",
    [
        lambda g: g.dense("x", 128),
        lambda g: g.Flatten(g.GlobalAveragePool(g.Relu(g.conv("x", maps=3)))),
        lambda g: g.norm(g.dense("x", 128), 3),
    ],
)
def test_logits_get_a_loss_only_when_told(path, logits):
    g = Graph()
    g.save(path, logits(g))
    with pytest.raises(ValueError, match='output="softmax"'):
        CNN.from_onnx(path)
    images = g.images()
    exps = np.exp(run(path, images))
    cnn = CNN.from_onnx(path, output="softmax", classes="abc")
    assert_close(cnn.predict_proba(images), exps / exps.sum(1, keepdims=True))
    data = Dataset(images, list("abc"))
    loss = cnn.evaluate(data).loss
    assert loss == pytest.approx(-np.log(np.diag(exps) / exps.sum(1)).mean(), rel=1e-4)
    cnn.train(data, 30)
    assert cnn.evaluate(data).loss < loss
    assert_close(CNN.from_onnx(path, output="sigmoid").forward(images), exps / (1 + exps))
    assert CNN.from_onnx(path, output="linear").classes is None


def test_maps_of_logits_get_a_loss_only_when_told(path):
    g = Graph()
    with pytest.raises(ValueError, match="mask"):
        CNN.from_onnx(g.save(path, g.conv("x")))
    images = g.images()
    expected = 1 / (1 + np.exp(-run(path, images)))
    assert_close(CNN.from_onnx(path, output="sigmoid").forward(images), expected)


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax", "Sigmoid"])
def test_a_final_activation_makes_a_classifier(path, ending):
    g = Graph()
    cnn, images = CNN.from_onnx(g.save(path, getattr(g, ending)(g.dense("x", 128)))), g.images()
    expected = run(path, images)
    assert (kinds(cnn), cnn.classes) == ("output", [0, 1, 2])
    assert_close(cnn.forward(images), np.exp(expected) if ending == "LogSoftmax" else expected)


def test_output_cannot_contradict_softmax(path):
    g = Graph()
    with pytest.raises(ValueError, match="ends in softmax"):
        CNN.from_onnx(g.save(path, g.Softmax(g.dense("x", 128))), output="linear")


def test_a_channel_axis_added_to_the_input_gives_the_images_shape(path):
    g = Graph(shape=(9,))
    g.save(path, g.dense(g.Conv(g.Unsqueeze(g.Div("x", 4.0), [1]), (2, 1, 3)), 14))
    signals = g.images()
    assert_close(CNN.from_onnx(path, output="linear").forward(signals), run(path, signals))


def test_weights_in_a_file_of_their_own(path):
    g = Graph()
    g.save(path, g.Relu(g.conv("x")), save_as_external_data=True, location="w", size_threshold=0)
    images = g.images()
    assert_close(CNN.from_onnx(path).forward(images), run(path, images))
    path.with_name("w").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx.*/w\b"):
        CNN.from_onnx(path)


def test_a_graph_needs_one_output_and_a_fixed_size(path):
    g = Graph()
    with pytest.raises(ValueError, match="one output"):
        CNN.from_onnx(g.save(path, g.conv("x"), g.conv("x")))
    g = Graph(shape=(2, "H", "W"))
    with pytest.raises(ValueError, match="every size but N fixed"):
        CNN.from_onnx(g.save(path, g.conv("x")))


def test_a_damaged_or_missing_file(path):
    with pytest.raises(FileNotFoundError):
        CNN.from_onnx(path)
    CNN(models.classic(), seed=0).to_onnx(path)
    for content in (path.read_bytes()[:5000], b"", b"label,pixel\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.onnx: this is not a whole, valid ONNX"):
            CNN.from_onnx(path)
