"""Augmentation, seen through a network that reports the images that it was trained on."""

import numpy as np
import pytest

from cnnrs import CNN, Augment, Dataset, Layer, optim

pytestmark = pytest.mark.filterwarnings("ignore:training ended with one class")


def as_seen(image, draws=60, seed=0, threads=None, **settings):
    """Return the changed copies of an (H, W, C) image.

    Sample k has class k of many sigmoids at 0.5, so one step of SGD moves row k of the weights by
    a multiple of its image, less a share of all the others.
    """
    height, width, channels = image.shape
    layers = [
        Layer.buildInputLayer((height, width), channels=channels, normalize=None),
        Layer.buildOutputLayer(draws + 1),
    ]
    cnn = CNN(layers, draws, optimizer=optim.SGD(4 * draws), seed=seed, threads=threads)
    cnn.load_state_dict({key: 0 * array for key, array in cnn.state_dict().items()})
    data = Dataset(np.broadcast_to(image, (draws, *image.shape)), np.arange(draws))
    cnn.train(data, 1, augment=Augment(**settings))
    weights = cnn.state_dict()["1.weight"]
    return np.moveaxis((weights[:-1] - weights[-1]).reshape(-1, channels, height, width), 1, -1)


def numbered(height, width, channels=1):
    return np.arange(1.0, 1 + height * width * channels).reshape(height, width, channels)


def distinct(images):
    return {tuple(np.rint(image).astype(int).ravel().tolist()) for image in images}


def shifted(image, down, across):
    rows, columns = (np.arange(side) for side in image.shape[:2])
    return image[np.ix_((rows + down).clip(0, rows[-1]), (columns + across).clip(0, columns[-1]))]


@pytest.mark.parametrize("shape", [(4, 5, 1), (5, 4, 3), (1, 9, 2), (3, 1, 1), (3, 19, 1)])
def test_shifts_and_flips_give_exactly_the_possible_images(shape):
    image = numbered(*shape)
    assert distinct(as_seen(image)) == distinct([image])
    assert distinct(as_seen(image, flip_horizontal=True)) == distinct([image, image[:, ::-1]])
    assert distinct(as_seen(image, flip_vertical=True)) == distinct([image, image[::-1]])
    moves = [shifted(image, down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    assert distinct(as_seen(image, shift=1)) == distinct(moves)
    both = as_seen(image, 200, shift=1, flip_horizontal=True)
    assert distinct(both) == distinct([*moves, *(move[:, ::-1] for move in moves)])


@pytest.mark.parametrize("side", [3, 4])
def test_quarter_turns(side):
    image = numbered(side, side, 2)
    turns = [np.rot90(image, turn) for turn in range(4)]
    assert distinct(as_seen(image, quarter_turns=True)) == distinct(turns)


def test_rotation_and_zoom_stay_within_their_bounds():
    ramp = np.tile(np.arange(9.0), (9, 1))[..., None]
    seen = as_seen(ramp, rotation=20, zoom=0.25)[..., 0]
    across, down = seen[:, 4, 5] - seen[:, 4, 4], seen[:, 5, 4] - seen[:, 4, 4]
    angles, scales = np.degrees(np.arctan2(down, across)), 1 / np.hypot(down, across)
    np.testing.assert_allclose(seen[:, 4, 4], 4, atol=1e-3)
    assert -20.1 < angles.min() < -15 < 15 < angles.max() < 20.1
    assert 0.749 < scales.min() < 0.8 < 1.2 < scales.max() < 1.251


def test_brightness_scales_values_and_contrast_keeps_their_mean():
    image = numbered(4, 4)
    factors = (as_seen(image, brightness=0.3) / image).reshape(60, -1)
    assert np.ptp(factors, axis=1).max() < 1e-3
    assert 0.699 < factors.min() < 0.75 < 1.25 < factors.max() < 1.301
    seen = as_seen(image, contrast=0.3).reshape(60, -1)
    np.testing.assert_allclose(seen.mean(axis=1), image.mean(), rtol=1e-4)
    factors = seen.std(axis=1) / image.std()
    assert 0.699 < factors.min() < 0.75 < 1.25 < factors.max() < 1.301


def test_cutout_fills_a_square_with_the_mean():
    image = numbered(6, 6)
    seen = as_seen(image, cutout=3)
    changed = np.abs(seen - image) > 0.1
    np.testing.assert_allclose(seen[changed], image.mean(), rtol=1e-4)
    assert set(changed.sum(axis=(1, 2, 3))) == {4, 6, 9}


def test_draws_depend_on_the_seed_and_not_on_the_threads():
    one, three, other = (
        np.rint(as_seen(numbered(5, 5), seed=seed, threads=threads, shift=2))
        for seed, threads in [(0, 1), (0, 3), (1, 1)]
    )
    assert (one == three).all()
    assert (one != other).any()


def test_image_targets_move_with_their_inputs():
    identity = Layer.buildConvLayer(1, 1, activation="linear")
    cnn = CNN([Layer.buildInputLayer(6, normalize=None), identity], optimizer=optim.SGD(0))
    cnn.load_state_dict({"1.weight": np.ones((1, 1, 1, 1)), "1.bias": [0]})
    data = Dataset(images := np.random.default_rng(0).random((20, 6, 6)), images)
    moves = Augment(shift=2, flip_vertical=True, quarter_turns=True, rotation=20, zoom=0.2)
    assert cnn.train(data, 1, augment=moves).loss == [0]
    first, second = cnn.train(data, 2, augment=Augment(cutout=3)).loss
    assert 0 < first != second


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((4, 5, 1), {"quarter_turns": True}, "square images"),
        ((1, 5, 1), {"rotation": 5}, "cannot be rotated"),
        ((4, 4, 1), {"rotation": 200}, "0 to 180 degrees"),
        ((4, 4, 1), {"zoom": 1.2}, "zoom must be at least 0 and below 1"),
        ((4, 4, 1), {"cutout": 5}, "cutout"),
    ],
)
def test_changes_that_make_no_sense_are_refused(shape, settings, message):
    with pytest.raises(ValueError, match=message):
        as_seen(numbered(*shape), **settings)


@pytest.mark.parametrize("shape", [(12, 20, 2), (12, 20, 3), (12, 20, 6), (1, 30, 2)])
def test_a_crop_is_a_window_inside_the_image_of_at_least_its_share(shape):
    height, width, channels = shape
    places = np.stack(np.mgrid[:height, :width], axis=-1)[..., np.arange(channels) % 2]
    seen = as_seen(places.astype(float), crop=0.4)
    first, last = seen[:, 0, 0], seen[:, -1, -1]
    shares = (last - first) / places[-1, -1].clip(1)
    expected = first[:, None, None] + shares[:, None, None] * places
    np.testing.assert_allclose(seen, expected, atol=1e-3)
    areas = shares[:, 1] * (shares[:, 0] if height > 1 else 1)
    assert 0.4 - 1e-4 < areas.min() < 0.5 and 0.9 < areas.max() < 1 + 1e-4
    assert first[:, 1].max() > 0.15 * width
