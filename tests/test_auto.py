"""The choices made for given data."""

import numpy as np
import pytest

from cnnrs import CNN, Dataset, auto, datasets

DIGITS = datasets.mnist_sample()[0][:400]
IMAGES, LABELS = DIGITS.images, DIGITS.labels


def waves(count, length):
    """Noisy sines of any phase, slow or fast by class."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % 2
    speed = (0.1 + 0.2 * labels) * random.uniform(0.8, 1.2, count)
    angles = speed[:, None] * np.arange(length) + random.uniform(0, 7, (count, 1))
    return Dataset(np.sin(angles) + random.normal(0, 0.3, angles.shape), labels)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES[..., None],
        IMAGES[..., None] / 255,
        IMAGES[:, 4:24, :, None],
        IMAGES[:, :, 4:22, None],
        IMAGES[..., None] * np.array([1, 0.5, 0.2]),
        np.stack([IMAGES, IMAGES[::-1], np.roll(IMAGES, 1, axis=0)], axis=3),
        np.random.default_rng(0).integers(0, 2, (50, 3, 3, 1), np.uint8),
    ],
    ids=["bytes", "fractions", "wide", "tall", "tinted", "colour", "tiny"],
)
def test_flat_rows_get_their_shape_back(images):
    assert auto.sample_shape(Dataset(images.reshape(len(images), -1))) == images.shape[1:]


@pytest.mark.parametrize("length", [187, 256, 1024])
def test_a_signal_is_not_an_image_even_if_it_fills_a_square(length):
    assert auto.sample_shape(waves(100, length)) == (1, length, 1)


def test_a_long_narrow_array_is_a_signal_with_channels():
    assert auto.sample_shape(Dataset(np.zeros((5, 128, 9)))) == (1, 128, 9)


@pytest.mark.parametrize("crop", [slice(None), slice(10, 18)], ids=["blank edges", "inked edges"])
def test_the_label_column_is_found_and_never_made_up(crop):
    rows = IMAGES[:, crop, crop].reshape(len(IMAGES), -1)
    assert auto.label_column(np.column_stack([LABELS, rows])) == "first"
    assert auto.label_column(np.column_stack([rows / 255, LABELS])) == "last"
    assert auto.label_column(rows) is None
    assert auto.label_column(np.column_stack([LABELS, rows, LABELS])) is None


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (3, 3, 1), (1, 5000, 2), (300, 1, 1), (2, 99, 1), (65, 67, 3), (224, 224, 5)],
)
def test_every_shape_gets_a_modest_network(shape):
    cnn = CNN(auto.network_for(shape, 3))
    assert cnn.forward(np.zeros((2, *shape))).shape == (2, 3)
    assert sum(array.size for array in cnn.state_dict().values()) < 1e6


def test_signals_are_learned():
    data = waves(160, 128)
    recipe = auto.choose(data[:60])
    recipe.train()
    assert recipe.augment.shift > 0
    assert recipe.cnn.test(data[60:]) > 0.95


def test_one_sample_a_class_is_all_trained_on():
    data = DIGITS[np.unique(LABELS, return_index=True)[1]]
    recipe = auto.choose(data)
    recipe.train()
    assert recipe.validation is None
    assert recipe.cnn.test(data) == 1


@pytest.mark.parametrize(
    ("labels", "regress", "classes"),
    [
        (LABELS % 2 * 5 + 3, None, [3, 8]),
        (np.eye(3)[LABELS % 3], None, [0, 1, 2]),
        (LABELS % 2 == 0, None, [False, True]),
        (LABELS / 4, None, None),
        (np.arange(400), None, None),
        (LABELS, True, None),
        (LABELS % 2 + 0.5, False, [0.5, 1.5]),
    ],
)
def test_the_labels_decide_between_classes_and_measurements(labels, regress, classes):
    recipe = auto.choose(Dataset(IMAGES[:, ::4, ::4], labels), regress=regress, epochs=1)
    recipe.train()
    assert recipe.cnn.classes == classes


def test_row_numbers_are_not_learned_from():
    with pytest.raises(ValueError, match="counts the rows"):
        auto.choose(Dataset(np.column_stack([np.arange(400), IMAGES.reshape(400, -1)]), LABELS))


def test_ids_with_gaps_are_not_learned_from():
    ids = np.cumsum(1 + LABELS.astype(int))
    with pytest.raises(ValueError, match="last column of values counts the rows"):
        auto.choose(Dataset(np.column_stack([IMAGES.reshape(400, -1), ids]), LABELS))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("draw", "are_classes"),
    [
        (lambda random: random.integers(0, 150, 300), False),
        (lambda random: random.normal(45, 15, 1000).clip(1).round(), False),
        (lambda random: random.integers(18, 90, 250), False),
        (lambda random: random.geometric(0.04, 2000), False),
        (lambda random: random.integers(0, 100, 2000), True),
        (lambda random: random.choice([*range(9), *range(10, 25)], 500), True),
        (lambda _: np.repeat(np.arange(100), np.geomspace(200, 1, 100).astype(int)), True),
        (lambda _: np.repeat(np.arange(100), [20] * 40 + [1] * 60), True),
        (lambda random: random.permutation(200), False),
    ],
    ids=[
        "counts",
        "ages",
        "even ages",
        "skewed",
        "100 classes",
        "a class absent",
        "long tail",
        "mostly rare",
        "ranks",
    ],
)
def test_whole_numbers_that_are_often_rare_are_measurements(draw, are_classes, seed):
    labels = draw(random := np.random.default_rng(seed))
    data = Dataset(random.random((len(labels), 4, 4)), labels)
    assert (auto.choose(data).cnn.classes is not None) == are_classes
    assert (data[:50].describe()["classes"] is not None) == are_classes
    assert len(auto.choose(data, regress=False).cnn.classes) == len(set(labels))


def test_copies_stay_on_one_side():
    recipe = auto.choose(DIGITS[np.r_[:200, :200, :100]])
    sides = [{image.tobytes() for image in d.images} for d in (recipe.training, recipe.validation)]
    assert (len(sides[0]), len(sides[1]), sides[0] & sides[1]) == (160, 40, set())
    assert len(recipe.training) + len(recipe.validation) == 500
    assert auto.choose(DIGITS[np.arange(400) % 10]).validation is None


def test_copies_are_reported():
    with pytest.warns(UserWarning, match="10 of the 30 validation samples are copies"):
        auto.choose(DIGITS[:100], validation=Dataset(IMAGES[90:120] * 1.0, LABELS[90:120]))
    with pytest.warns(UserWarning, match="sample 1 is 'a', but sample 3 is 'b'"):
        auto.choose(Dataset(IMAGES[[0, 1, 0]], ["a", "a", "b"]))


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="every sample has the label 7"):
        auto.choose(DIGITS[LABELS == 7])


def test_many_rare_classes_are_weighted_by_the_root():
    labels = np.repeat(np.arange(22), [36] + [4] * 21)
    data = Dataset(np.random.default_rng(0).normal(size=(len(labels), 8, 8)), labels)
    chosen, explicit = (auto.choose(data, validation=0, epochs=1) for _ in range(2))
    expected = explicit.train(class_weight=[1] + [3] * 21).batch_loss
    np.testing.assert_allclose(chosen.train().batch_loss, expected, rtol=1e-4)
    with pytest.raises(AttributeError, match=r"rate is not a setting.*recipe\.cnn\.optimizer"):
        chosen.rate = 0.1


@pytest.mark.parametrize("name", ["epochs", "batch_size", "rate"])
def test_zero_is_not_taken_for_the_default(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        auto.choose(DIGITS, **{name: 0})
