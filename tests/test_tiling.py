"""Prediction at any size: tiles give what the whole image does."""

import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cnnrs import CNN, Dataset, Layer, LayerBuilder, models
from cnnrs._model import tiling

RNG = np.random.default_rng(0)


def conv(kernel=3, maps=4, **options):
    options = {"activation": "tanh", "padding": "same"} | options
    return Layer.buildConvLayer(maps, kernel, **options)


def up(kernel, stride, **options):
    return Layer.buildTransposedConvLayer(4, kernel, stride=stride, activation="tanh", **options)


def chain(*layers, size=12):
    first = Layer.buildInputLayer(size, channels=2, normalize="per_channel")
    return CNN([first, *layers, Layer.buildPixelOutputLayer(3)], seed=0)


def excited():
    builder = LayerBuilder([Layer.buildInputLayer(12, channels=2), conv()])
    builder.addLayer(Layer.buildGlobalSampLayer())
    builder.addLayer(Layer.buildMultiplyLayer(), inputs=[1, 2])
    return CNN(builder.addLayer(Layer.buildPixelOutputLayer(3)), seed=0)


NETWORKS = {
    "pointwise": lambda: chain(),
    "unet": lambda: models.unet(2, 3, size=8, maps=(4, 4, 4), seed=0),
    "dilated": lambda: chain(conv(3, dilation=(3, 1)), conv((2, 4)), conv(5)),
    "lopsided": lambda: chain(*3 * [conv(3, padding=((2, 0), (0, 2)))]),
    "thirds": lambda: chain(conv(5, stride=(3, 2)), conv(), up(4, (3, 2), padding="same")),
    "odd sizes": lambda: chain(conv(3, stride=2, padding=0), conv(), up(3, 2), size=13),
    "output padding": lambda: chain(conv(3, stride=2), up(3, 2, padding=1, output_padding=1)),
    "bilinear": lambda: chain(
        Layer.buildSampLayer(5, stride=4, padding=2), Layer.buildUpsampleLayer(4, "bilinear")
    ),
    "reflected": lambda: chain(Layer.buildPadLayer(3, "reflect"), conv(7, padding=0)),
    "cropped": lambda: chain(Layer.buildPadLayer(-2), conv(), Layer.buildPadLayer(2, "edge")),
    "residual": lambda: chain(
        Layer.buildResidualLayer([conv(5), conv(stride=2)], shortcut=[conv(1, stride=2)]),
        Layer.buildUpsampleLayer(2),
    ),
}


def small_tiles(monkeypatch, cnn, side=30):
    structure = cnn._learner.snapshot.structure
    monkeypatch.setattr(tiling, "TILE_BYTES", side**2 * structure.geometry.bytes_per_pixel)
    return structure


@pytest.mark.parametrize("size", [(131, 150), (9, 403)])
@pytest.mark.parametrize("name", NETWORKS)
def test_tiles_give_the_answers_of_the_whole_image(name, size, monkeypatch):
    cnn, image = NETWORKS[name](), RNG.normal(5, 2, (1, *size, 2)).astype(np.float32)
    data = Dataset(image, masks=RNG.integers(-1, 3, (1, *size)), instances=False)
    cnn.loss = "cross_entropy"
    whole, figures = cnn.forward(image), cnn.evaluate(data)
    structure = small_tiles(monkeypatch, cnn)
    assert sum(len(tiles) for _, tiles in tiling.batches(structure, [size])) > 2
    np.testing.assert_allclose(cnn.forward(image), whole, atol=2e-5)
    tiled = cnn.evaluate(data)
    assert tiled.loss == pytest.approx(figures.loss, rel=1e-4)
    np.testing.assert_array_equal(tiled.actual, figures.actual)
    np.testing.assert_allclose(tiled.hits, figures.hits, atol=2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(excited, "global pooling"), (lambda: chain(Layer.buildNormLayer("group")), "group norm")],
)
def test_a_network_that_sees_the_whole_image_is_tiled_only_if_it_must_be(make, cause, monkeypatch):
    cnn, image = make(), RNG.random((1, 70, 80, 2))
    whole = cnn.forward(image)
    small_tiles(monkeypatch, cnn)
    np.testing.assert_array_equal(cnn.forward(image), whole)
    monkeypatch.setattr(tiling, "WHOLE_BYTES", 0)
    with pytest.warns(UserWarning, match=f"seams may show, since this network has {cause}"):
        assert cnn.forward(image).shape == whole.shape


def test_only_the_mask_is_held_whole(monkeypatch):
    cnn, image = chain(conv()), RNG.integers(0, 255, (1000, 1200, 2), np.uint8)
    small_tiles(monkeypatch, cnn, 100)
    monkeypatch.setattr(tiling, "_PIXELS_AT_A_TIME", 1)
    cnn.predict(image[:200, :200])
    tracemalloc.start()
    mask = cnn.predict(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * mask.nbytes


def test_arrays_and_files_of_mixed_sizes_come_back_at_their_own(tmp_path):
    cnn = models.unet(3, 4, size=8, maps=(4, 4), seed=0)
    shapes = [(9, 30, 3), (1, 1, 3), (21, 8), (9, 30, 3)]
    images = [RNG.integers(0, 256, shape, np.uint8) for shape in shapes]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    alone = [cnn.predict_proba(image)[0] for image in images]
    for source in (images, tmp_path):
        assert [mask.shape for mask in cnn.predict(source)] == [shape[:2] for shape in shapes]
        for chances, expected in zip(cnn.predict_proba(source), alone, strict=True):
            np.testing.assert_allclose(chances, expected, atol=1e-5)
    assert cnn.predict([tmp_path / "0.png", tmp_path / "3.png"]).shape == (2, 9, 30)
    with pytest.raises(ValueError, match="image 1 holds NaN"):
        cnn.predict([images[0], np.full((4, 4, 3), np.nan)])


def test_a_denoiser_trained_on_arrays_does_not_shrink_files(tmp_path):
    cnn = CNN([Layer.buildInputLayer(8), conv(3, 1, activation="linear")], seed=0)
    images = RNG.integers(0, 256, (4, 8, 8), np.uint8)
    cnn.train(Dataset(images, images), 1)
    large = RNG.integers(0, 256, (30, 41), np.uint8)
    Image.fromarray(large * np.uint16(257)).save(tmp_path / "deep.png")
    np.testing.assert_allclose(cnn.predict(tmp_path / "deep.png"), cnn.predict(large), atol=1e-3)


def test_threads_predict_in_tiles_at_once(monkeypatch):
    cnn, images = NETWORKS["dilated"](), [RNG.random((1, 60 + n, 90, 2)) for n in range(6)]
    small_tiles(monkeypatch, cnn)
    with ThreadPoolExecutor(3) as pool:
        for image, found in zip(images, list(pool.map(cnn.forward, images)), strict=True):
            np.testing.assert_allclose(found, cnn.forward(image), atol=1e-6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_large_image():
    cnn = models.unet(1, 2, seed=0, threads=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            cnn.predict(np.broadcast_to(np.uint8(1), (12_000, 12_000)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert cnn.predict(np.zeros((5, 5))).shape == (1, 5, 5)


def test_a_signal_longer_than_any_layer_may_be_is_padded_and_tiled():
    layers = [Layer.buildSampLayer((1, 4)), Layer.buildUpsampleLayer((1, 4))]
    cnn = CNN([Layer.buildInputLayer((1, 16), normalize=None), *layers])
    outputs = cnn.forward(np.broadcast_to(np.uint8(3), (1, 1, 2**24 + 3, 1)))
    assert outputs.shape == (1, 1, 2**24 + 3, 1)
    assert (outputs == 3).all()


def test_ten_times_the_pixels_make_ten_times_the_work():
    structure = models.unet(3, 2)._learner.snapshot.structure

    def pixels_computed(height, width):
        batches = tiling.batches(structure, [(height, width)])
        return sum(len(tiles) * size[0] * size[1] for size, tiles in batches)

    for sizes in [(3000, 3000), (9487, 9487)], [(40, 10**5), (40, 10**6)]:
        small, large = (pixels_computed(*size) for size in sizes)
        assert 9 < large / small < 11


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_predicts_in_tiles_while_its_parent_does(monkeypatch):
    cnn, images = NETWORKS["unet"](), [RNG.random((130 + n, 140, 2)) for n in range(2)]
    cnn._tune(force=["shards"])
    small_tiles(monkeypatch, cnn, 90)
    expected, enough = cnn.forward(images), threading.Event()

    def agrees():
        return all(map(np.array_equal, cnn.forward(images), expected))

    def keep_predicting():
        while not enough.is_set():
            assert agrees()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_predicting)
        try:
            for _ in range(10):
                fork = multiprocessing.get_context("fork")
                child = fork.Process(target=lambda: os._exit(not agrees()), daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            enough.set()
    busy.result()
