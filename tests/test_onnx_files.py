"""`from_onnx` on other layouts, sizes, scales and opsets, and on damaged or hostile files."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnrs import CNN, Dataset, Layer, Preparation, models

onnx = pytest.importorskip("onnx")
from onnx import helper  # noqa: E402
from onnx_graphs import Graph, assert_close, run  # noqa: E402

RNG = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def convolved(g, x, channels):
    maps = g.conv(g.Transpose(x, perm=[0, 3, 1, 2]), channels, 5)
    return g.Transpose(maps, perm=[0, 2, 3, 1])


CHANNELS_LAST = {
    "maps": ((6, 6, 6), lambda g: convolved(g, g.Div("x", (6,)), 6)),
    "one plane": (
        (6, 7, 3),
        lambda g: g.Unsqueeze(g.ReduceMax(convolved(g, "x", 3), axes=[3], keepdims=0), [3]),
    ),
    "flattened maps": ((6, 7, 3), lambda g: g.dense(convolved(g, "x", 3), 210)),
    "straight into Reshape": ((6, 6, 3), lambda g: g.MatMul(g.Reshape("x", [-1, 108]), (108, 2))),
    "grey, straight into Reshape": ((6, 6, 1), lambda g: g.dense("x", 36)),
    "grey, with Reshape for Transpose": (
        (6, 6, 1),
        lambda g: g.dense(g.conv(g.Reshape("x", [-1, 1, 6, 6]), 1), 72),
    ),
    "colour, with Reshape for Transpose": (
        (6, 6, 3),
        lambda g: g.dense(g.conv(g.Reshape("x", [-1, 3, 6, 6]), 3), 72),
    ),
    "signal": ((9, 9), lambda g: g.dense(g.Conv(g.Transpose("x", perm=[0, 2, 1]), (2, 9, 3)), 14)),
}


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_an_input_with_its_channels_last(path, name):
    shape, build = CHANNELS_LAST[name]
    g, images = Graph(shape), RNG.normal(size=(3, *shape))
    cnn = CNN.from_onnx(g.save(path, build(g)), output="linear")
    assert cnn.input_shape == (1, *shape)[-3:]
    assert_close(cnn.forward(images), run(path, images, channels=-1))


@pytest.mark.parametrize("shape", [(6, 6, 6), (3, 3, 3), (7, 7)])
def test_channels_that_nothing_shows_are_asked_for(path, shape):
    g, images = Graph(shape), RNG.normal(size=(3, *shape))
    with pytest.raises(ValueError, match="channels_last=True"):
        CNN.from_onnx(g.save(path, g.dense("x", np.prod(shape))), output="linear")
    for channels_last, axis in [(True, -1), (False, 1)]:
        cnn = CNN.from_onnx(path, output="linear", channels_last=channels_last)
        assert_close(cnn.forward(images), run(path, images, axis))


@pytest.mark.parametrize(("shape", "size"), [((9,), (1, 9)), ((12,), (3, 4)), ((5, 5), (5, 5))])
def test_a_channel_axis_added_to_the_input_gives_the_images_shape(path, shape, size):
    g, images = Graph(shape), RNG.normal(size=(3, *shape))
    g.save(path, g.dense(g.conv(g.Reshape(g.Div("x", 4.0), [-1, 1, *size]), 1), 2 * np.prod(size)))
    cnn = CNN.from_onnx(path, output="linear")
    assert cnn.input_shape == (*size, 1)
    assert_close(cnn.forward(images), run(path, images, channels=-1))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_free_height_and_width_need_a_size(path, channels_last):
    g = Graph(("H", "W", 2) if channels_last else (2, "H", "W"))
    g.save(path, g.Relu(convolved(g, "x", 2) if channels_last else g.conv("x")))
    with pytest.raises(ValueError, match="size="):
        CNN.from_onnx(path)
    cnn, images = CNN.from_onnx(path, size=(5, 6)), RNG.normal(size=(2, 9, 4, 2))
    assert cnn.input_shape == (5, 6, 2)
    assert_close(cnn.forward(images), run(path, images, -1 if channels_last else 1))


def test_an_output_may_lie_otherwise_than_the_input(path):
    g, images = Graph(), RNG.normal(size=(3, 8, 8, 2))
    for y, undo in [
        (g.Transpose(g.conv("x", maps=8), perm=[0, 2, 3, 1]), lambda y: y),
        (g.Squeeze(g.conv("x", maps=1), [1]), lambda y: y[..., None]),
    ]:
        cnn = CNN.from_onnx(g.save(path, y), output="linear")
        assert_close(cnn.forward(images), undo(np.moveaxis(run(path, images), -1, 1)))


def test_a_size_cannot_contradict_the_graph(path):
    g = Graph()
    with pytest.raises(ValueError, match="does not fit the size"):
        CNN.from_onnx(g.save(path, g.Relu(g.conv("x"))), size=9)


OLD = {
    "Clip and Pad": (8, lambda g: g.Clip(g.Pad("x", pads=[0, 0, 1, 2] * 2), min=0.0, max=0.5)),
    "Slice and Dropout": (9, lambda g: g.Dropout(g.Slice("x", starts=[1], ends=[5], axes=[2]))),
    "BatchNormalization": (7, lambda g: g.norm(g.conv("x"))),
    "Upsample": (7, lambda g: g.Upsample("x", scales=[1.0, 1.0, 2.0, 3.0])),
    "Resize": (10, lambda g: g.Resize("x", [1.0, 1.0, 1.5, 0.5])),
    "Squeeze": (11, lambda g: g.Squeeze(g.GlobalMaxPool("x"), axes=[2, 3])),
    "Softmax of maps of one pixel": (12, lambda g: g.Softmax(g.GlobalMaxPool("x"))),
    "Softmax of all the values": (12, lambda g: g.Flatten(g.Softmax(g.conv("x")))),
}


@pytest.mark.parametrize("name", OLD)
def test_an_older_opset(path, name):
    g = Graph(opset=OLD[name][0])
    g.save(path, OLD[name][1](g))
    cnn, images = CNN.from_onnx(path, output=None if "Softmax" in name else "linear"), g.images()
    expected = run(path, images)
    assert_close(cnn.forward(images).reshape(expected.shape), expected)


def test_an_old_bilinear_resize_reads_other_pixels(path):
    g = Graph(opset=9)
    with pytest.raises(ValueError, match="other places"):
        CNN.from_onnx(g.save(path, g.Upsample("x", [1.0, 1, 2, 2], mode="linear")), output="linear")


@pytest.mark.parametrize(("opset", "statistics"), [(9, "abcd"), (13, "abcd"), (15, "ab")])
def test_a_batch_norm_in_training_mode_is_refused(path, opset, statistics):
    g = Graph(opset=opset)
    y = g.norm("x", **{"training_mode": 1} if opset > 13 else {})
    g.nodes[-1].output.extend(statistics)
    with pytest.raises(ValueError, match=r"'batchnormalization0'.*training mode"):
        CNN.from_onnx(g.save(path, y), output="linear")


def test_a_branch_on_a_shape_and_a_split(path):
    g = Graph(opset=18)
    branches = {}
    for name, operator in [("then_branch", "Relu"), ("else_branch", "Softplus")]:
        result = [helper.make_tensor_value_info(name, 1, None)]
        branches[name] = helper.make_graph(
            [helper.make_node(operator, ["x"], [name])], name, [], result
        )
    left = g.Split(
        g.If(g.Equal(g.Gather(g.Shape("x"), [1]), [2]), **branches), axis=3, num_outputs=2
    )
    g.nodes[-1].output.append("right")
    cnn, images = CNN.from_onnx(g.save(path, g.Sub(left, "right")), output="linear"), g.images()
    assert_close(cnn.forward(images), run(path, images))


@pytest.fixture
def photos(path):
    """A classifier's file that normalises a little itself, and a folder of its images."""
    g = Graph((3, 8, 8))
    g.save(path, g.Softmax(g.dense(g.conv(g.Sub("x", 0.25), 3), 128)))
    for label in "abc":
        (folder := path.parent / "photos" / label).mkdir(parents=True)
        Image.fromarray(RNG.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / "1.png")
    return folder.parent


def test_normalize_gives_files_the_original_s_scale(path, photos):
    mean, std = [0.5, 0.4, 0.3], [0.2, 0.3, 0.1]
    cnn, file = CNN.from_onnx(path, normalize=(mean, std)), photos / "a" / "1.png"
    pixels = np.asarray(Image.open(file))[None]
    expected = run(path, (pixels / 255 - mean) / std)
    assert_close(cnn.forward(file), expected)
    assert_close(cnn.forward(pixels / 255), expected)
    with pytest.raises(ValueError, match="trained on values from 0 to 1"):
        cnn.forward(pixels)
    for wrong in (255, "standard", ([0.5] * 2, [1] * 2), (0.5, 0)):
        with pytest.raises(ValueError, match=r"normali[sz]|std|deviation"):
            CNN.from_onnx(path, normalize=wrong)


def test_files_are_refused_until_their_scale_is_stated(path, photos):
    cnn, file = CNN.from_onnx(path), photos / "a" / "1.png"
    cnn.saveModel(saved := path.with_name("model.cnn"))
    cnn.to_onnx(again := path.with_name("again.onnx"))
    copies = [CNN.loadModel(saved), CNN.from_onnx(again), pickle.loads(pickle.dumps(cnn))]
    for model in (*copies, cnn.with_output(Layer.buildOutputLayer(3)), cnn):
        with pytest.raises(ValueError, match=r"normalize=\(mean, std\)"):
            model.predict(file)
        with pytest.raises(ValueError, match=r"normalize=\(mean, std\)"):
            model.train(Dataset.load(photos), 1)
        with pytest.raises(ValueError, match="say what white was"):
            model.preparation = Preparation(8, 8, 3, crop=0.9)
    cnn.preparation = Preparation(8, 8, 3, white=255)
    assert_close(cnn.forward(file), run(path, np.asarray(Image.open(file))[None]))


def test_weights_in_a_file_of_their_own(path):
    g = Graph()
    g.save(path, g.Relu(g.conv("x")), save_as_external_data=True, location="w", size_threshold=0)
    images = g.images()
    assert_close(CNN.from_onnx(path).forward(images), run(path, images))
    path.with_name("w").unlink()
    with pytest.raises(ValueError, match=r"model\.onnx.*/w\b"):
        CNN.from_onnx(path)


def test_a_graph_needs_one_output(path):
    g = Graph()
    with pytest.raises(ValueError, match="one output"):
        CNN.from_onnx(g.save(path, g.conv("x"), g.conv("x")))


def test_a_file_of_ours_whose_output_was_moved_gives_that_output(path):
    cnn = CNN(models.lenet5(), seed=0)
    cnn.to_onnx(path)
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("6/Relu", 1, ["N", 84]))
    onnx.save(model, path)
    images = RNG.integers(0, 256, (2, 28, 28, 1))
    assert_close(CNN.from_onnx(path, output="linear").forward(images), cnn.forward(images, 6))


def test_a_damaged_or_missing_file(path):
    with pytest.raises(FileNotFoundError):
        CNN.from_onnx(path)
    CNN(models.classic(), seed=0).to_onnx(path)
    for content in (path.read_bytes()[:5000], b"", b"label,pixel\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.onnx: this is not a whole, valid ONNX"):
            CNN.from_onnx(path)


def test_changed_bytes_give_a_model_or_a_value_error(path):
    layers = [Layer.buildInputLayer(4), Layer.buildConvLayer(2, 2, batch_norm=True, padding="same")]
    layers += [Layer.buildShuffleLayer(2), Layer.buildUpsampleLayer(1.5), Layer.buildOutputLayer(2)]
    CNN(layers, seed=0).to_onnx(path)
    model, rng, refused = onnx.load(path), np.random.default_rng(0), 0
    model.metadata_props.pop()  # the longest entry, which is checked as a model file is
    content = np.frombuffer(model.SerializeToString(), np.uint8)
    for _ in range(400):
        changed = content.copy()
        changed[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(changed.tobytes())
        try:
            CNN.from_onnx(path)
        except ValueError:
            refused += 1
    assert 100 < refused < 400


def doubling(g, x, times, **axis):
    for _ in range(times):
        x = g.Concat(x, x, **axis)
    return x


def many_picks(g):
    x = g.conv("x", maps=512)
    for _ in range(200):
        x = g.Slice(x, [-1], [-999], [1], [-1])
    return x


def many_uses(g):
    x, weight = g.Flatten("x"), g.Tile((1, 1), [2048, 2048])
    x = g.MatMul(x, (128, 2048))
    for _ in range(1000):
        x = g.MatMul(x, weight)
    return x


HOSTILE = {
    "ConstantOfShape": lambda g: g.Add("x", g.ReduceMax(g.ConstantOfShape([10**6] * 3))),
    "Range": lambda g: g.Add("x", g.ReduceMax(g.Range(0.0, 1e15, 1.0))),
    "Tile of a constant": lambda g: g.Conv("x", g.Tile((1, 2, 1, 1), [10**9, 1, 3, 3])),
    "doubled constant": lambda g: g.Add(
        "x", g.ReduceMax(doubling(g, g.constant((9,)), 50, axis=0))
    ),
    "doubled maps": lambda g: doubling(g, "x", 50, axis=1),
    "Tile": lambda g: g.Tile("x", [1, 10**6, 1, 1]),
    "Pad": lambda g: g.Pad("x", [0, 0, 10**9, 10**9] * 2),
    "Resize": lambda g: g.Resize("x", "", [1, 1, 1e8, 1e8]),
    "many picks": many_picks,
    "many uses": many_uses,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_small_file_cannot_ask_for_much(path, name):
    g = Graph()
    with pytest.raises(ValueError, match=r"far larger|too large|far more layers|over 512 times"):
        CNN.from_onnx(g.save(path, HOSTILE[name](g)), output="linear")


def test_huge_images_are_refused(path):
    g = Graph((2, 10**9, 10**9))
    with pytest.raises(ValueError, match="too large"):
        CNN.from_onnx(g.save(path, g.Relu(g.conv("x"))))


def test_functions_are_written_out_unless_they_multiply(path):
    g = Graph()
    model = onnx.load(g.save(path, g.Tanh("x")))
    model.opset_import.append(helper.make_opsetid("own", 1))
    inner = {"op_type": "Tanh"}
    for depth in range(40):
        nodes = [helper.make_node(inputs=[a], outputs=[b], **inner) for a, b in ("ab", "bc")]
        function = helper.make_function("own", f"f{depth}", ["a"], ["c"], nodes, model.opset_import)
        model.functions.append(function)
        inner = {"op_type": function.name, "domain": "own"}
        if depth in (1, 39):
            model.graph.node[0].CopyFrom(helper.make_node(inputs=["x"], outputs=["tanh0"], **inner))
            onnx.save(model, path.with_stem(str(depth)))
    assert len(CNN.from_onnx(path.with_stem("1")).layers) == 5
    with pytest.raises(ValueError, match="over 50,000 nodes"):
        CNN.from_onnx(path.with_stem("39"))


@pytest.mark.parametrize(
    "entry",
    [
        {"size": "[1, {}]"},
        {"size": "7"},
        {"classes": "[1, "},
        {"classes": str([[]] * 10)},
        {"value_range": "[" * 5000},
    ],
)
def test_damaged_metadata_is_named(path, entry):
    CNN(models.classic(), seed=0).to_onnx(path)
    helper.set_model_props(model := onnx.load(path), entry)
    onnx.save(model, path)
    with pytest.raises(ValueError, match=f"its metadata's '{next(iter(entry))}' is not valid"):
        CNN.from_onnx(path)


def test_the_fuzzers_graphs_are_refused_or_agree_with_onnx_runtime():
    check = runpy.run_path(Path(__file__).parent.parent / "fuzz" / "onnx_import.py")["check"]
    imported = sum(check(np.random.default_rng(seed).bytes(256)) for seed in range(300))
    assert 75 < imported < 225
