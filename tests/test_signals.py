"""The default recipe for signals, and how several channels are declared."""

import numpy as np
import pytest

from cnnrs import CNN, Dataset, auto
from cnnrs.auto.signals import may_need_positions

RANDOM = np.random.default_rng(0)
LABELS = np.arange(240) % 4


def peaks(places, widths=2.0, length=256):
    bumps = np.exp(-0.5 * ((np.arange(length) - np.c_[places]) / np.reshape(widths, (-1, 1))) ** 2)
    return bumps + RANDOM.normal(0, 0.05, bumps.shape)


ANYWHERE = RANDOM.uniform(20, 236, 240)
BY_CLASS = 90 + 25 * LABELS + RANDOM.uniform(-8, 8, 240)


@pytest.mark.parametrize(
    ("signals", "needs_places"),
    [
        (peaks(BY_CLASS), True),
        (peaks(ANYWHERE, 1.0 + 2 * LABELS), False),
        (peaks(np.full(240, 99), 1.0 + 2 * LABELS), False),
        (peaks(100 + 30 * (LABELS % 2), 2.0 + 3 * (LABELS // 2)), True),
        (np.zeros((240, 256)), True),
    ],
    ids=["place", "shape anywhere", "shape in one place", "both", "nothing to go by"],
)
def test_places_are_given_up_only_where_shapes_tell_the_classes(signals, needs_places):
    assert may_need_positions(Dataset(signals, LABELS), (1, 256, 1)) == needs_places


def test_a_place_is_learned_as_a_class_and_as_a_number():
    for data, figure in [
        (Dataset(peaks(BY_CLASS), LABELS), "accuracy"),
        (Dataset(peaks(ANYWHERE), ANYWHERE), "r2"),
    ]:
        recipe = auto.choose(data[:160], validation=0, epochs=15, threads=1)
        recipe.train()
        assert recipe.augment.shift == 0
        assert getattr(recipe.cnn.evaluate(data[160:]), figure) > 0.95


@pytest.mark.parametrize("length", [2, 3, 5, 17, 601, 5000])
def test_any_length_trains(length):
    recipe = auto.choose(Dataset(RANDOM.normal(size=(17, 1, length, 2)), LABELS[:17]), epochs=1)
    assert np.isfinite(recipe.train().loss).all()


def test_the_network_is_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    signals = RANDOM.normal(size=(8, 1, 75, 3)).astype(np.float32)
    cnn = CNN(auto.network_for((1, 75, 3), 4), seed=0)
    cnn.train(Dataset(signals, LABELS[:8]), 3)
    cnn.to_onnx(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    [theirs] = session.run(None, {session.get_inputs()[0].name: signals.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(theirs, cnn.forward(signals), atol=1e-5)


@pytest.mark.parametrize("period", [4, 12, 20, 25, 37.5])
@pytest.mark.parametrize("in_step", [False, True])
def test_a_signal_that_repeats_is_not_an_image(period, in_step):
    phases = RANDOM.uniform(0, 0.3 if in_step else 7, (60, 1))
    waves = RANDOM.uniform(1, 2, (60, 1)) * np.sin(2 * np.pi * np.arange(600) / period + phases)
    assert auto.sample_shape(Dataset(waves + RANDOM.normal(0, 0.2, waves.shape))) == (1, 600, 1)


def test_channels_are_declared_in_any_layout(tmp_path):
    signals = RANDOM.normal(size=(6, 29, 20)).astype(np.float32)
    planes = signals.transpose(0, 2, 1)

    def load(array, **options):
        np.save(tmp_path / "x.npy", array)
        return Dataset.load(tmp_path / "x.npy", **options)

    for data in [
        Dataset(planes, channels_first=True),
        Dataset(signals[:, None]),
        load(planes, channels_first=True),
        load(signals, channels=20),
        load(signals.reshape(6, -1), size=(1, 29)),
        load(planes.reshape(6, -1), size=(1, 29), channels_first=True),
    ]:
        assert auto.sample_shape(data) == auto.sample_shape(data[1:]) == (1, 29, 20)
        np.testing.assert_array_equal(data.images.reshape(signals.shape), signals)
    assert auto.sample_shape(load(signals)) == (29, 20, 1)
