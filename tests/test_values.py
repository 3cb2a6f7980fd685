"""What an array's values mean: types, shapes, normalisation and targets."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from toys import DATA, IMAGES, LABELS, bits, plain, trained

from cnnrs import CNN, Dataset, Layer, Preparation


@pytest.fixture(scope="module")
def cnn():
    return trained()


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    **{name: lambda x, name=name: x.astype(name) for name in ["f2", "f4", "f8", "g", ">u2", "i8"]},
    "objects": lambda x: x.astype(object),
    "lists": lambda x: x.tolist(),
    "a list of arrays": list,
    "rows": lambda x: x.reshape(len(x), 64),
    "a data frame": lambda x: pd.DataFrame(x.reshape(len(x), 64)),
    "channels last": lambda x: x[..., None],
    "channels first": lambda x: x[:, None],
    "Fortran order": np.asfortranarray,
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda x: unaligned(x.astype("f4")),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_form_of_an_array_never_changes_its_meaning(cnn, form):
    assert bits(trained(images=form(IMAGES))) == bits(cnn)
    for images in (IMAGES, IMAGES[:1]):
        np.testing.assert_array_equal(cnn.forward(form(images)), cnn.forward(images))


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (64,), (1, 64), (1, 8, 8), (1, 1, 8, 8)])
def test_one_image_needs_no_batch(cnn, shape):
    assert cnn.predict(IMAGES[2].reshape(shape)).tolist() == [2]


@pytest.mark.parametrize("nothing", [[], IMAGES[:0]])
def test_no_images_give_no_answers(cnn, nothing):
    assert cnn.predict(nothing).shape == (0,)
    assert cnn.predict_proba(nothing).shape == (0, 3)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (IMAGES[:, :7], ValueError, r"shape \(60, 7, 8\), but the network needs \(N, 8, 8, 1\)"),
        (IMAGES.reshape(60, 4, 16), ValueError, r"shape \(60, 4, 16\)"),
        (np.zeros((2, 65)), ValueError, "one value too many.*label_index"),
        ([IMAGES[0], IMAGES[1, :5]], ValueError, "must all have one shape"),
        (np.ma.masked_greater(IMAGES, 200), ValueError, "masked values"),
        (np.where(np.arange(60)[:, None, None] == 7, np.nan, IMAGES), ValueError, "sample 7.*NaN"),
        (IMAGES * 1j, TypeError, "real numbers, not complex128"),
        (None, TypeError, "real numbers, not NoneType"),
    ],
)
def test_images_that_cannot_be_read_are_refused(cnn, data, error, message):
    with pytest.raises(error, match=message):
        cnn.predict(data)


def test_signals_and_channels_are_read_against_the_input_layer():
    signals = CNN([Layer.buildInputLayer((1, 8), channels=8), Layer.buildOutputLayer(3)], seed=0)
    np.testing.assert_array_equal(signals.forward(IMAGES, 0), IMAGES[:, None])
    assert signals.forward(IMAGES[0], 0).shape == (1, 1, 8, 8)
    colour = CNN([Layer.buildInputLayer(8, channels=3), Layer.buildOutputLayer(3)])
    with pytest.raises(ValueError, match="channels_first=True"):
        colour.predict(IMAGES.reshape(20, 3, 8, 8))


@pytest.mark.filterwarnings("ignore:training ended with one class")
def test_standard_normalisation_is_by_channel_and_fitted_once():
    images = np.stack([IMAGES, IMAGES / 10 + 1000, np.full(IMAGES.shape, 7)], axis=-1)
    cnn = CNN([Layer.buildInputLayer(8, channels=3), Layer.buildOutputLayer(3)], 10, seed=0)
    assert "0.mean" not in cnn.state_dict()
    for data in (images, images * 2):
        cnn.train(Dataset(data, LABELS), 3)
        state = cnn.state_dict()
        np.testing.assert_allclose(state["0.mean"], images.mean(axis=(0, 1, 2)), rtol=1e-6)
        np.testing.assert_allclose(state["0.std"], [IMAGES.std(), IMAGES.std() / 10, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("normalize", "mean", "std"), [(255, 0, 255), ((9, 4), 9, 4), (None, 0, 1)]
)
def test_a_declared_normalisation_is_followed(normalize, mean, std):
    cnn = trained(normalize=normalize)
    np.testing.assert_allclose(cnn.forward(IMAGES, 0)[..., 0], (IMAGES * 1.0 - mean) / std, 1e-6)
    assert "0.mean" not in cnn.state_dict()


def test_loaded_weights_are_never_refitted_under(tmp_path):
    cnn = plain()
    cnn.load_state_dict(trained(normalize=None).state_dict())
    cnn.saveModel(tmp_path / "model.cnn")
    for model in (cnn, CNN.loadModel(tmp_path / "model.cnn")):
        model.train(DATA, 1)
        np.testing.assert_array_equal(model.forward(IMAGES, 0)[..., 0], IMAGES)


@pytest.mark.parametrize(
    "images", [IMAGES / 20 + 1000, IMAGES * 1e-12, IMAGES * 1e30, IMAGES - 128.0, IMAGES > 100]
)
def test_the_defaults_learn_on_any_scale(images):
    assert trained(images=images).test(Dataset(images, LABELS)) == 1


@pytest.fixture
def folder(tmp_path):
    for index, (image, label) in enumerate(zip(IMAGES[:12], LABELS, strict=False)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(label) / f"{index}.png")
    return tmp_path


@pytest.mark.parametrize("form", [iter, np.array, pd.Series, tuple])
def test_paths_come_in_any_container(cnn, folder, form):
    paths = [str(folder / str(label) / f"{label}.png") for label in (2, 0, 1)]
    assert cnn.predict(form(paths)).tolist() == [2, 0, 1]
    assert cnn.prepare(form(paths)).shape == (3, 8, 8, 1)


def test_weights_of_an_unknown_scale_ask_for_it_before_reading_files(folder):
    cnn = plain()
    cnn.load_state_dict(trained(images=IMAGES / 255, normalize=None).state_dict())
    for call in (cnn.predict, lambda data: cnn.train(data, 1)):
        with pytest.raises(ValueError, match="does not know the scale"):
            call(Dataset.load(folder))
    cnn.preparation = Preparation(8, 8, 1, white=1.0)
    assert cnn.test(Dataset.load(folder)) == 1


@pytest.mark.parametrize("targets", [LABELS * 1e-20, LABELS * 50 + 1e6, np.float32(LABELS * 1e30)])
def test_targets_of_any_scale_are_predicted_in_their_own_units(targets):
    cnn = trained(targets, 1, "linear", epochs=30)
    assert np.abs(cnn.predict(IMAGES) - targets).max() < 0.2 * np.ptp(targets)
    assert cnn.evaluate(Dataset(IMAGES, targets)).r2 > 0.95
    assert cnn.classes is None
    for method in (cnn.test, cnn.predict_proba):
        with pytest.raises(ValueError, match="regresses"):
            method(DATA)


@pytest.mark.parametrize("shape", [(60,), (60, 1)])
def test_a_saved_model_answers_in_the_shape_of_its_first_targets(shape, tmp_path):
    cnn = trained(LABELS.reshape(shape), 1, "linear", epochs=1)
    cnn.train(DATA, 1)
    cnn.saveModel(tmp_path / "model.cnn")
    assert CNN.loadModel(tmp_path / "model.cnn").predict(IMAGES).shape == shape


def test_targets_that_float32_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match=r"Subtract 1700000000\.0"):
        trained(LABELS + 1_700_000_000, 1, "linear")


@pytest.mark.parametrize(
    ("size", "channels", "shape"),
    [
        (8, 1, (8, 8)),
        (8, 1, (8, 8, 1)),
        (8, 1, (64,)),
        ((4, 8), 2, (4, 8, 2)),
        ((1, 64), 1, (64,)),
        ((1, 16), 4, (16, 4)),
    ],
)
@pytest.mark.parametrize("activation", ["linear", "sigmoid"])
def test_images_and_signals_come_back_in_the_shape_of_their_targets(
    size, channels, shape, activation
):
    layers = [
        Layer.buildInputLayer(size, channels=channels),
        Layer.buildConvLayer(channels, 1, activation=activation),
    ]
    cnn, inputs = CNN(layers, 2, seed=0), IMAGES.reshape(60, *shape)
    targets = 5000.0 - 3.0 * inputs
    cnn.train(Dataset(inputs, targets), 40)
    assert cnn.predict(inputs).shape == targets.shape
    assert np.abs(cnn.predict(inputs) - targets).mean() < 0.3 * targets.std()


def test_fractions_are_refused_even_if_the_first_images_looked_at_are_dark():
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8))
    cnn = CNN([Layer.buildInputLayer(8), Layer.buildOutputLayer(2)], seed=0)
    cnn.train(Dataset(images, np.arange(20) % 2), 1)
    fractions = images / 255
    fractions[::2] *= 0.05
    with pytest.raises(ValueError, match="trained on values"):
        cnn.predict(fractions)
