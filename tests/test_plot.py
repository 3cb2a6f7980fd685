"""The pictures and the report."""

import base64
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from samples import write_class_folders

from cnnrs import CNN, Dataset, Evaluation, Layer, auto, datasets

plot = pytest.importorskip("cnnrs.plot")
DIGITS = datasets.mnist_sample()[1]


@pytest.fixture(scope="module")
def cnn(sample_files):
    return CNN.loadModel(sample_files / "model.cnn")


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def pictures(figure):
    return [np.asarray(image.get_array()) for image in figure.axes[0].images]


def test_plots_are_imported_only_when_used():
    code = "import sys, cnnrs; assert 'matplotlib' not in sys.modules; cnnrs.plot.filters"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_samples_show_every_class_and_their_rows_as_loaded():
    figure = plot.samples(DIGITS[500:], 10)
    captions = [text.split("\nrow ") for text in texts(figure)[1:]]
    assert [label for label, _ in captions] == list("0123456789")
    for (_, row), picture in zip(captions, pictures(figure), strict=True):
        np.testing.assert_allclose(255 * picture[..., 0], DIGITS.images[int(row) - 1], atol=1)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_surest_mistake_comes_first(cnn):
    shares = cnn.predict_proba(DIGITS)
    row = (shares.max(axis=1) * (shares.argmax(axis=1) != DIGITS.labels)).argmax()
    guess = f"→ {shares[row].argmax()} ({shares[row].max():.0%})"
    assert (
        texts(plot.mistakes(cnn, DIGITS))[1] == f"is {DIGITS.labels[row]}\n{guess}\nrow {row + 1}"
    )
    right = DIGITS[shares.argmax(axis=1) == DIGITS.labels][:5]
    assert texts(plot.mistakes(cnn, right)) == ["No mistakes in 5 samples"]


def test_the_confusion_matrix_has_actual_classes_in_rows(cnn):
    result = cnn.evaluate(DIGITS)
    drawn = np.zeros((10, 10), int)
    for text in plot.confusion(result).axes[0].texts:
        drawn[text.get_position()[::-1]] = int(text.get_text())
    np.testing.assert_array_equal(drawn, result.confusion)


def test_filters_and_maps_have_a_tile_each(cnn, sample_files):
    assert [tile.shape[:2] for tile in pictures(plot.filters(cnn, 3))] == [(5, 5)] * 16
    maps = pictures(plot.feature_maps(cnn, sample_files / "photo.jpg"))
    assert [tile.shape[:2] for tile in maps] == [(24, 24)] * 8
    with pytest.raises(ValueError, match="layer 2 is not a convolution"):
        plot.filters(cnn, 2)


def test_saliency_finds_the_pixels_that_decide_however_sure_the_model_is():
    layers = [Layer.buildInputLayer(8), Layer.buildOutputLayer(2, activation="softmax")]
    cnn, weights = CNN(layers), np.zeros((2, 8, 8))
    weights[1, :2, 5:] = 50
    cnn.load_state_dict({"1.weight": weights.reshape(2, -1), "1.bias": np.zeros(2)})
    (picture,) = pictures(plot.saliency(cnn, np.ones((8, 8))))
    np.testing.assert_array_equal(picture.mean(axis=2) > 0.5, weights[1] > 0)


@pytest.mark.parametrize(
    ("shape", "labels", "count"),
    [((9, 9, 5), np.arange(30) % 3, 7), ((1, 40, 2), np.arange(30) / 7, 4)],
    ids=["many channels", "regression on signals"],
)
def test_a_report_has_the_pictures_that_apply(shape, labels, count, tmp_path):
    data = Dataset(np.random.default_rng(0).normal(size=(30, *shape)), labels)
    recipe = auto.choose(data, epochs=2)
    recipe.train()
    recipe.cnn.saveModel(tmp_path / "model.cnn")
    plot.report(CNN.loadModel(tmp_path / "model.cnn"), data, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8").count("<img") == count


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses such names")
def test_names_stay_text_in_the_report(tmp_path):
    names = ["<script>猫", r"$\oops$ & co"]
    write_class_folders(tmp_path / "<i>", DIGITS.images[:1].repeat(4, axis=0), names * 2)
    data = Dataset.load(tmp_path / "<i>")
    cnn = CNN(auto.network_for((28, 28, 1), 2), classes=names, seed=0)
    plot.report(cnn, data, tmp_path / "page.html", title="<b>\x1b\0\udce9")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert not re.search("<(script|i|b)>", page)
    assert "&lt;i&gt;/" in page
    assert r"&lt;b&gt;\x1b\x00\udce9" in page
    sources = re.findall(r'src="([^"]*)"', page)
    assert all(source.startswith("data:") for source in sources)
    matrix = ElementTree.fromstring(base64.b64decode(sources[0].partition(",")[2]))
    assert set(names) <= set(matrix.itertext())


def test_of_very_many_classes_the_most_confused_are_drawn():
    actual = np.arange(1_000_000)
    predicted = np.where(actual == 777_777, 999_999, actual)
    result = Evaluation(0.0, actual.tolist(), actual, predicted, np.ones(len(actual)))
    figure = plot.confusion(result)
    assert [name.get_text() for name in figure.axes[0].get_yticklabels()[-2:]] == [
        "777777",
        "999999",
    ]
    expected = np.eye(100)
    expected[98, 98:] = 0, -1
    np.testing.assert_array_equal(pictures(figure)[0], expected)


def test_huge_images_and_long_signals_are_shrunk():
    image = np.zeros((1, 1001, 2000), np.uint8)
    image[0, 504:, 1000::2] = 255
    (picture,) = pictures(plot.samples(Dataset(image)))
    assert picture.shape[:2] == (126, 250)
    np.testing.assert_allclose(picture[[0, 62, 63, -1], -1, 0], [0, 0, 0.5, 0.5], atol=0.01)
    signal = np.zeros((1, 1, 100_000, 1))
    signal[0, 0, 54_321] = 1
    (line,) = plot.samples(Dataset(signal)).axes[0].lines
    assert len(line.get_ydata()) <= 4096
    assert np.ptp(line.get_ydata()) > 0.8


@pytest.mark.parametrize("pooled", [True, False], ids=["global mean", "dense"])
@pytest.mark.parametrize("kind", ["softmax", "tags", "one sigmoid"])
def test_grad_cam_lights_up_each_class_where_it_is_however_sure_the_model_is(kind, pooled):
    outputs, cells = (1 if kind == "one sigmoid" else 2), (1 if pooled else 16)
    layers = [
        Layer.buildInputLayer(16, channels=2),
        Layer.buildSampLayer(4),
        *[Layer.buildGlobalSampLayer()] * pooled,
        Layer.buildOutputLayer(outputs, activation="softmax" if kind == "softmax" else "sigmoid"),
    ]
    cnn = CNN(layers, loss="binary_cross_entropy" if kind == "tags" else None)
    weights = 1e4 * np.array([[1, -1], [-1, 1]])[-outputs:].repeat(cells, axis=1)
    last = len(layers) - 1
    cnn.load_state_dict({f"{last}.weight": weights, f"{last}.bias": np.zeros(outputs)})
    image = np.zeros((16, 16, 2))
    image[:4, 12:, 0], image[8:12, :4, 1] = 1, 2
    for label, corner in [(None, [2, 0]), (0, [0, 3]), (1, [2, 0])]:
        original, lit = pictures(plot.grad_cam(cnn, image, label=label))
        np.testing.assert_allclose(original[..., 0], image.mean(axis=2) / 2, atol=0.01)
        assert [at // 4 for at in divmod(lit.sum(axis=2).argmax(), 16)] == corner
        assert lit[12:, 8:].max() < 0.05


def test_grad_cam_says_what_it_needs():
    with pytest.raises(ValueError, match="Grad-CAM is for classifiers"):
        plot.grad_cam(CNN(auto.network_for((28, 28, 1), 1, regress=True)), DIGITS)
    with pytest.raises(ValueError, match="needs a layer that gives maps"):
        plot.grad_cam(CNN([Layer.buildInputLayer(28), Layer.buildOutputLayer(2)]), DIGITS)


def test_tags_are_drawn_and_reported(tmp_path):
    labels = [
        ["round"] * (n in (0, 8)) + ["even"] * (n % 2 == 0) for n in DIGITS.labels[:60].tolist()
    ]
    data = Dataset(DIGITS.images[:60], labels)
    recipe = auto.choose(data, epochs=2)
    recipe.train()
    result = recipe.cnn.evaluate(data)
    assert {text.split("\n")[0] for text in texts(plot.samples(data, 3))[1:]} == {
        "even, round",
        "even",
        "no tag",
    }
    found, missed, _ = np.reshape(
        [bar.get_width() for bar in plot.confusion(result).axes[0].patches], (3, 2)
    )
    assert (found + missed).tolist() == [tag["count"] for tag in data.describe()["tags"]]
    worst = np.abs(result.probabilities - result.actual).max(axis=1).argmax()
    assert texts(plot.mistakes(recipe.cnn, data))[1].endswith(f"row {worst + 1}")
    plot.report(recipe.cnn, data, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"mean F1<dd>{result.f1:.2%}" in page
    assert page.count("<img") == 7


def test_captions_keep_to_their_tiles():
    figure = plot.samples(Dataset(DIGITS.images[:3], ["W" * 30, "8" * 30 + "a", "i" * 30]))
    boxes = [text.get_window_extent() for text in figure.axes[0].texts[1:]]
    assert boxes[0].x1 < boxes[1].x0 < boxes[1].x1 < boxes[2].x0
    assert texts(figure)[2].startswith("i" * 30)


def test_a_legend_names_only_lines_that_are_drawn(cnn):
    assert not cnn.history.batch_loss
    for axes in plot.history(cnn.history).axes:
        assert all(len(line.get_xdata()) for line in axes.lines)
        assert len(axes.get_legend().texts) == len(axes.lines)


def test_saliency_is_for_classes_and_tags():
    layers = [Layer.buildInputLayer(8), Layer.buildOutputLayer(2)]
    cnn, weights = CNN(layers, loss="binary_cross_entropy"), np.zeros((2, 8, 8))
    weights[0, 6:], weights[1, :2, 5:] = -1, 1
    cnn.load_state_dict({"1.weight": weights.reshape(2, -1), "1.bias": np.zeros(2)})
    (picture,) = pictures(plot.saliency(cnn, np.ones((8, 8))))
    np.testing.assert_array_equal(picture.mean(axis=2) > 0.5, weights[1] > 0)
    with pytest.raises(ValueError, match="saliency is for classifiers; this network segments"):
        plot.saliency(CNN([layers[0], Layer.buildPixelOutputLayer(2)]), np.ones((8, 8)))
