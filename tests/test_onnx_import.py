"""`from_onnx` on graphs that are built node by node."""

import numpy as np
import pytest

from cnnrs import CNN, Dataset, Layer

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


def crossing(g):
    first = g.conv("x")
    return g.Add(g.Add(g.conv(first), "x"), first)


def last(g, x):
    return g.Transpose(x, perm=[0, 2, 3, 1])


def first(g, x):
    return g.Transpose(x, perm=[0, 3, 1, 2])


def gelu(g, x, root=2**0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, root)), 1.0)), 0.5)


def gelu_tanh(g, x):
    """With a transpose in the middle, as tf2onnx leaves them."""
    cubic = g.Add(x, first(g, g.Mul(0.044715, g.Pow(last(g, x), 3.0))))
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(g.Mul(0.7978846, cubic))))


def layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, axes=[1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[1]), 0.1))
    return g.Add(g.Mul(g.Div(centred, deviation), (2, 1, 1)), (2, 1, 1))


def keras_norm(g, x, axes, shape):
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    zero = g.ReduceMean(centred, axes=axes)
    variance = g.Sub(g.ReduceMean(g.Mul(centred, centred), axes=axes), g.Mul(zero, zero))
    inverse = g.Reciprocal(g.Sqrt(g.Add(g.Max(variance, 0.0), 0.1)))
    return g.Add(g.Mul(centred, g.Mul(inverse, shape)), shape)


def keras_group_norm(g):
    groups = g.Reshape(last(g, g.conv("x", maps=6)), [0, 8, 8, 2, 3])
    return first(g, g.Reshape(keras_norm(g, groups, [1, 2, 4], (2, 3)), [0, 8, 8, 6]))


def tensorflow_norm(g, x):
    mean = g.ReduceMean(x, axes=[3])
    variance = g.Sub(g.ReduceMean(g.Mul(x, x), axes=[3]), g.Mul(mean, mean))
    gain = g.Mul(g.Pow(g.Add(variance, 0.1), -0.5), (2,))
    return g.Add(g.Mul(x, gain), g.Sub((2,), g.Mul(mean, gain)))


def group_norm(g, x):
    groups = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0])
    return g.Add(g.Mul(g.Reshape(groups, g.Shape(x)), (6, 1, 1)), (6, 1, 1))


def shuffle(g, x):
    return g.Reshape(g.Transpose(g.Reshape(x, [0, 2, 3, 8, 8]), perm=[0, 2, 1, 3, 4]), [0, 6, 8, 8])


def convnext(g):
    x = g.LayerNormalization(last(g, g.conv("x")), (2,), (2,))
    return first(g, g.Mul(g.Add(g.MatMul(x, (2, 5)), (5,)), (5,)))


def resize(g, scale=2.0, **attributes):
    return g.Resize("x", "", [1.0, 1.0, scale, 3.0], **attributes)


def as_strided(g):
    pooled = g.Reshape(g.GlobalAveragePool("x"), [-1])
    return g.dense(g.Gather(pooled, np.arange(6).reshape(3, 2, 1, 1)), 2)


def masked_mean(g):
    ones = np.ones((1, 1, 8, 8))
    return g.Div(*(pool(g, "AveragePool", g.Pad(x, [0, 0, 1, 1] * 2)) for x in ("x", ones)))


COLOURS = np.reshape([0.5, 2.0], (2, 1, 1))
BORDER = [0, 0, 1, 2, 0, 0, 0, 1]
# Each graph, with the kinds of the layers after the input that it should become, if they matter.
EXACT = {
    "activation": ("conv relu", case(lambda g: g.Relu(g.conv("x")))),
    "batch norm": ("conv relu norm", case(lambda g: g.norm(g.Relu(g.conv("x")), epsilon=1e-2))),
    "scale and shift": ("conv scale", case(lambda g: g.Add(g.Mul(g.conv("x"), COLOURS), COLOURS))),
    "normalisation": (
        "conv",
        case(lambda g: g.conv(g.Div(g.Sub(g.Div("x", 3.0), COLOURS), COLOURS))),
    ),
    "inverted input": ("scale scale conv", case(lambda g: g.conv(g.Sub(1.0, "x")))),
    "constant maps": (None, case(lambda g: g.Add(g.Mul(g.conv("x"), (8, 8)), (2, 1, 8)))),
    "silu": ("silu", case(lambda g: silu(g, "x"))),
    "gelu": ("conv scale gelu", case(lambda g: gelu(g, g.Mul(g.conv("x"), 3.0)))),
    "gelu by tanh": ("gelu_tanh", case(lambda g: gelu_tanh(g, "x"))),
    "relu6": ("relu6", case(lambda g: g.Min(g.Max("x", 0.0), 6.0))),
    "hardswish": (
        "hardswish",
        case(lambda g: g.Div(g.Mul("x", g.Clip(g.Add("x", 3.0), 0.0, 6.0)), 6.0)),
    ),
    "hardsigmoid": ("hardsigmoid", case(lambda g: g.HardSigmoid("x", alpha=1 / 6))),
    "elu by Where": (
        "elu",
        case(lambda g: g.Where(g.Greater("x", 0.0), "x", g.Sub(g.Exp("x"), 1.0))),
    ),
    "leak by Max": ("leaky_relu", case(lambda g: g.Max("x", g.Mul("x", 0.2)))),
    "other slopes": (
        None,
        case(lambda g: g.Sum(g.HardSigmoid("x"), g.Elu("x", alpha=0.3), g.Selu("x"), g.Abs("x"))),
    ),
    "other bounds": (
        None,
        case(lambda g: g.Mean(g.Clip("x", -0.5, 1.0), g.Min("x", 0.1), g.Clip("x", 0.0, 1e7))),
    ),
    "PRelu": (None, case(lambda g: g.PRelu(g.PRelu("x", (2, 1, 1)), (1,)))),
    "two branches": (None, case(lambda g: g.Sub(g.Max("x", g.conv("x")), g.Pow("x", 2.0)))),
    "layer norm": ("norm", case(lambda g: layer_norm(g, "x"))),
    "Keras's layer norm": ("norm", case(lambda g: keras_norm(g, "x", [1], (2, 1, 1)))),
    "TensorFlow's layer norm": ("norm", case(lambda g: first(g, tensorflow_norm(g, last(g, "x"))))),
    "norm of whole images": (None, case(lambda g: g.LayerNormalization("x", (2, 8, 8), axis=1))),
    "norm of rows": (None, case(lambda g: g.LayerNormalization("x", (8,), (8,)))),
    "norm of flattened maps": ("reshape norm", case(lambda g: g.norm(g.Flatten("x"), 128))),
    "instance norm": ("norm", case(lambda g: g.InstanceNormalization("x", (2,), (2,)))),
    "group norm": ("conv norm", case(lambda g: group_norm(g, g.conv("x", maps=6)))),
    "Keras's group norm": ("conv norm", case(keras_group_norm)),
    "GroupNormalization": (
        "conv norm",
        case(
            lambda g: g.Reshape(
                g.GroupNormalization(g.conv("x", maps=6), (6,), (6,), num_groups=3), [-1, 6, 8, 8]
            ),
            opset=21,
        ),
    ),
    "ConvNeXt": ("conv norm conv scale", case(convnext)),
    "rounding up without padding": (
        "samp",
        case(lambda g: pool(g, "MaxPool", "x", kernel_shape=[3, 3], auto_pad="VALID", ceil_mode=1)),
    ),
    "uneven padding": ("conv", case(lambda g: g.conv("x", pads=[2, 0, 1, 3], dilations=[2, 1]))),
    "auto_pad": (
        "conv conv",
        case(
            lambda g: g.Conv(
                g.Conv("x", (3, 2, 4, 2), auto_pad="SAME_UPPER", strides=[1, 3]),
                (2, 3, 2, 2),
                auto_pad="SAME_LOWER",
            )
        ),
    ),
    "groups": ("conv", case(lambda g: g.conv("x", 1, 4, group=2))),
    "transposed": (
        "transposed_conv",
        case(
            lambda g: g.ConvTranspose(
                "x", (2, 3, 3, 2), (6,), group=2, strides=[2, 3], output_padding=[1, 2]
            )
        ),
    ),
    "transposed, same": (
        "transposed_conv",
        case(lambda g: g.ConvTranspose("x", (2, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER")),
    ),
    "Pad": ("pad pad", case(lambda g: g.Pad(g.Pad("x", BORDER), BORDER, mode="reflect"))),
    "Pad of channels": (None, case(lambda g: g.Pad("x", [0, 1, 0, 0, 0, 2, 0, 0]))),
    "Pad with minus infinity": (
        "samp",
        case(lambda g: pool(g, "MaxPool", g.Pad("x", [0, 0, 0, 1, 0, 0, 1, 1], -np.inf))),
    ),
    "ceil_mode": ("samp", case(lambda g: pool(g, "MaxPool", "x", ceil_mode=1), shape=(2, 7, 7))),
    "mean of real cells": ("samp", case(lambda g: pool(g, "AveragePool", "x", pads=[1] * 4))),
    "mean past the edge": (
        "pad samp",
        case(
            lambda g: g.AveragePool(
                "x",
                kernel_shape=[3, 3],
                strides=[2, 2],
                pads=[1] * 4,
                ceil_mode=1,
                count_include_pad=1,
            ),
            opset=19,
        ),
    ),
    "mean of real cells, by a pooled mask": (None, case(masked_mean)),
    "nearest": ("upsample", case(resize)),
    "bilinear": ("upsample", case(lambda g: resize(g, 0.5, mode="linear"))),
    "corners": (
        "upsample",
        case(
            lambda g: resize(g, 1.3, mode="linear", coordinate_transformation_mode="align_corners")
        ),
    ),
    "repeated pixels": (
        "upsample",
        case(lambda g: g.Reshape(g.Tile(g.Unsqueeze("x", [3]), [1, 1, 1, 2, 1]), [0, 2, 16, 8])),
    ),
    "tiled maps": (None, case(lambda g: g.Tile("x", [1, 3, 2, 2]))),
    "view": ("conv output", case(lambda g: g.Gemm(view(g, g.conv("x")), (128, 3), (3,)))),
    "fixed batch": ("dense", case(lambda g: g.MatMul(g.Reshape("x", [1, -1]), (128, 3)), batch=1)),
    "as_strided": ("global_samp output", case(as_strided, batch=3)),
    "flattened channels last": ("conv output", case(lambda g: g.dense(last(g, g.conv("x")), 128))),
    "MatMul and Add": ("output", case(lambda g: g.Add((3,), g.MatMul(g.Flatten("x"), (128, 3))))),
    "alpha": (
        "output",
        case(lambda g: g.Gemm(g.Flatten("x"), (128, 3), (3,), alpha=2.0, beta=0.5)),
    ),
    "MatMul of rows": (None, case(lambda g: g.MatMul("x", (8, 3)))),
    "mean": ("global_samp", case(lambda g: g.ReduceMean("x", [-1, -2], keepdims=0), opset=18)),
    "axis by axis": (
        None,
        case(lambda g: g.ReduceMax(g.ReduceMean("x", axes=[3], keepdims=0), axes=[2], keepdims=0)),
    ),
    "over channels": (None, case(lambda g: g.Add(g.ReduceSum("x", [1]), g.ReduceSum("x", [1, 3])))),
    "signal": (
        "conv samp output",
        case(
            lambda g: g.dense(g.MaxPool(g.Conv("x", (4, 2, 3), pads=[1, 1]), kernel_shape=[3]), 28),
            shape=(2, 9),
        ),
    ),
    "vector": (
        "dense relu output",
        case(lambda g: g.dense(g.Relu(g.dense("x", 5)), 3), shape=(5,)),
    ),
    "dropout": ("dropout output", case(lambda g: g.dense(g.Dropout("x", 0.1), 128))),
    "crossing skips": ("conv conv add add", case(crossing)),
    "gate": ("global_samp multiply", case(lambda g: g.Mul("x", g.GlobalMaxPool("x")))),
    "choice of two": (None, case(lambda g: g.Mul(g.conv("x"), g.Softmax("x", axis=1)))),
    "expanded gate": (
        "global_samp multiply",
        case(lambda g: g.Mul(g.Expand(g.GlobalMaxPool("x"), g.Shape("x")), "x")),
    ),
    "Concat": ("conv concat", case(lambda g: g.Concat("x", g.conv("x"), "x", axis=1))),
    "Concat of rows": (None, case(lambda g: g.Concat("x", g.conv("x"), axis=2))),
    "shuffle": ("conv shuffle", case(lambda g: shuffle(g, g.conv("x", maps=6)))),
    "crop": ("slice pad", case(lambda g: g.Slice("x", [1, 2], [99, -1], [1, 3]))),
    "steps": (None, case(lambda g: g.Slice("x", [-1, 1, 6], [-9, 99, 1], [1, 2, 3], [-1, 3, -2]))),
    "pieces of a split": (
        "pad pad add",
        case(
            lambda g: g.Add(
                g.SequenceAt(g.SplitToSequence("x", 3, axis=2), -1),
                g.SequenceAt(g.SplitToSequence("x", [1, 2, 5], axis=2), 1),
            )
        ),
    ),
    "Gather": (None, case(lambda g: g.Gather(g.conv("x", maps=6), [5, 0, 1, -3], axis=1))),
    "pixel shuffle": (None, case(lambda g: g.DepthToSpace(g.conv("x", maps=8), blocksize=2))),
    "SpaceToDepth": (None, case(lambda g: g.SpaceToDepth("x", blocksize=2))),
    "any transpose": (
        None,
        case(
            lambda g: g.conv(g.Reshape(g.Transpose("x", perm=[0, 3, 2, 1]), [0, 2, 6, 5])),
            shape=(2, 5, 6),
        ),
    ),
    "flattened maps": ("conv reshape", case(lambda g: g.Flatten(g.conv("x")))),
}
REFUSED = {
    r"'softplus1' \(Softplus\).*no layer": lambda g: g.conv(g.Softplus(g.conv("x"))),
    "'erf1'.*no layer": lambda g: gelu(g, "x", root=1.42),
    "'sqrt0'.*no layer": lambda g: g.Sqrt("x"),
    "'maxpool0'.*falls in the padding": lambda g: pool(
        g, "MaxPool", "x", dilations=[3, 3], pads=[1] * 4, strides=[1, 1]
    ),
    "'maxpool0'.*half its window": lambda g: g.MaxPool("x", kernel_shape=[3, 3], pads=[2] * 4),
    "'conv0'.*weights": lambda g: g.conv("x", channels=3),
    "'conv0'.*must be a constant": lambda g: g.Conv("x", "x"),
    "'pad0'.*only with zeros": lambda g: g.conv(g.Pad("x", BORDER, 1.0)),
    "'resize0'.*nearest or bilinear": lambda g: resize(g, mode="cubic"),
    "'resize0'.*other places": lambda g: resize(g, 1.3, mode="linear"),
    "'resize0'.*8 pixels to 16": lambda g: resize(
        g, mode="linear", coordinate_transformation_mode="asymmetric"
    ),
    "'div0'.*divides": lambda g: g.Div(1.0, "x"),
    "depends on the number of images": lambda g: g.Div("x", g.Cast(g.Size("x"), to=1)),
    "'convtranspose0'.*runtimes disagree": lambda g: g.ConvTranspose(
        "x", (2, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2], output_padding=[1, 1]
    ),
    "'flatten0'.*batch": lambda g: g.Flatten("x", axis=2),
    "'softmax0'.*across the images": lambda g: g.Softmax("x", axis=0),
    "'relu3'.*follows softmax": lambda g: g.Relu(g.Softmax(g.dense("x", 128))),
    "'dropout0'.*training mode": lambda g: g.Dropout("x", 0.5, True),
    "'cast0'.*float32": lambda g: g.Cast(g.Cast("x", to=6), to=1),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def kinds(cnn):
    layers = [layer.to_dict() for layer in cnn.layers[1:]]
    return " ".join(d["activation"] if d["kind"] == "activation" else d["kind"] for d in layers)


@pytest.mark.parametrize("name", EXACT)
def test_a_graph_becomes_layers_that_compute_the_same(path, name):
    expected, (build, settings) = EXACT[name]
    g = Graph(**settings)
    cnn, images = CNN.from_onnx(g.save(path, build(g)), output="linear"), g.images()
    assert expected in (None, kinds(cnn))
    assert_close(cnn.forward(images), run(path, images))


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [2, 3], "dilations": [3, 2]},
        {"kernel_shape": [3, 3], "dilations": [2, 2], "pads": [2, 1, 2, 2]},
        {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 0, 0, 0], "strides": [2, 3]},
        {"kernel_shape": [3], "dilations": [4], "pads": [2, 1], "strides": [2]},
    ],
    ids=["plain", "padded", "strided", "signal"],
)
@pytest.mark.parametrize("count_include_pad", [None, 0, 1], ids=["max", "mean", "mean of padding"])
def test_dilated_pooling(path, window, ceil_mode, count_include_pad):
    g = Graph((2, 9, 12)[-1 - len(window["dilations"]) :], opset=19)
    pooling = g.MaxPool if count_include_pad is None else g.AveragePool
    y = pooling("x", **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    cnn, images = CNN.from_onnx(g.save(path, y), output="linear", channels_last=False), g.images()
    assert_close(cnn.forward(images).squeeze(), run(path, images).squeeze())


def test_rounding_up_adds_no_window_to_auto_pad(path):
    g = Graph((2, 6, 9))
    y, images = (
        pool(g, "MaxPool", "x", strides=[3, 3], auto_pad="SAME_LOWER", ceil_mode=1),
        g.images(),
    )
    expected = images.reshape(3, 2, 3, 3, 3, 2)[:, :, :2, :, :2].max(axis=(2, 4))
    assert_close(CNN.from_onnx(g.save(path, y), output="linear").forward(images), expected)


@pytest.mark.parametrize("reason", REFUSED)
def test_what_has_no_exact_equal_is_refused_by_name(path, reason):
    g = Graph()
    with pytest.raises(ValueError, match=f"model.onnx: .*{reason}"):
        CNN.from_onnx(g.save(path, REFUSED[reason](g)), output="linear")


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
    masks = CNN.from_onnx(path, output="softmax").predict(images)
    np.testing.assert_array_equal(masks, expected.argmax(-1))


def test_a_last_sigmoid_regresses_if_told_to(path):
    g = Graph()
    cnn = CNN.from_onnx(g.save(path, g.Sigmoid(g.dense("x", 128))), output="linear")
    assert cnn.classes is None
    assert_close(cnn.predict(images := g.images()), run(path, images))


def test_a_new_output_takes_the_place_of_a_lone_softmax(path):
    g = Graph()
    cnn = CNN.from_onnx(g.save(path, g.Softmax(g.Flatten(g.GlobalMaxPool(g.conv("x"))))))
    assert kinds(cnn.with_output(Layer.buildOutputLayer(5))) == "conv global_samp output"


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


def test_a_single_number_stays_fixed_and_a_scale_learns(path):
    g = Graph()
    g.save(path, g.Mul(g.Relu(g.Mul(g.conv("x"), 3.0)), COLOURS))
    cnn, images = CNN.from_onnx(path, output="linear"), g.images()
    assert cnn.gradients(images, images)[1].keys() == {"1.weight", "1.bias", "4.weight"}
