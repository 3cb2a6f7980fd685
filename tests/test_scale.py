"""The scale of values: files that hold training arrays, and input on another scale."""

import dataclasses
import re

import numpy as np
import pytest
import tifffile
from PIL import Image
from toys import IMAGES, LABELS, plain, trained

from cnnrs import CNN, Dataset, Layer, Preparation, datasets

pytestmark = pytest.mark.filterwarnings("ignore:training ended with one class")

RANDOM = np.random.default_rng(0)
DIGITS = datasets.mnist_sample()[1].images[:400].reshape(-1, 28, 28)
STANDARDISED = (DIGITS / 255 - 0.13) / 0.31
NOISE = RANDOM.integers(0, 4, DIGITS.shape, np.uint8)
SPOTS = RANDOM.random(DIGITS.shape) < 0.008
EXPOSURES = RANDOM.uniform(0.12, 1, (400, 1, 1))
EVENTS = np.where(np.arange(400) % 131 == 7, 50, 1)[:, None, None]

SETS = {
    "bytes": DIGITS,
    "bytes as floats": np.float32(DIGITS),
    "bytes as integers": np.int32(DIGITS),
    "dim bytes": DIGITS // 16,
    "uneven exposure": np.uint8(DIGITS * EXPOSURES),
    "a few dark images": np.where(EVENTS > 1, NOISE, DIGITS),
    "an empty class": np.where(np.arange(400)[:, None, None] % 5 == 0, NOISE, DIGITS),
    "12 bits": np.uint16(DIGITS) * 16,
    "16 bits": np.uint16(DIGITS) * 257,
    "16 bits that look like bytes": np.uint16(DIGITS),
    "photon counts": np.uint16(RANDOM.poisson(0.05 + 20 * SPOTS)),
    "spots on a background": np.uint16(100 + NOISE + 4000 * SPOTS),
    "fractions": DIGITS / 255,
    "noisy fractions": DIGITS / 255 + RANDOM.normal(0, 0.15, DIGITS.shape),
    "sparse fractions": SPOTS * EXPOSURES,
    "standardised": STANDARDISED,
    "signed": np.int16(DIGITS) * 8 - 1000,
    "rare events": RANDOM.normal(size=DIGITS.shape) * EVENTS,
    "tiny": DIGITS * 1e-9,
    "booleans": DIGITS > 127,
    "masks": np.uint8(DIGITS > 127),
}


def model(images=None):
    cnn = CNN([Layer.buildInputLayer(28), Layer.buildOutputLayer(2)], seed=0)
    if images is not None:
        cnn.train(Dataset(images, np.arange(len(images)) % 2), 1)
    return cnn


def saved(folder, images, suffix="tif"):
    paths = [folder / f"{number}.{suffix}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        tifffile.imwrite(path, image) if suffix == "tif" else Image.fromarray(image).save(path)
    return paths


@pytest.mark.parametrize("name", SETS)
def test_a_file_gives_the_answer_of_the_array_saved_in_it(tmp_path, name):
    model(SETS[name]).saveModel(tmp_path / "model.cnn")
    cnn, images = CNN.loadModel(tmp_path / "model.cnn"), SETS[name][:10]
    for suffix in ["tif", "png"] if images.dtype.kind in "bu" else ["tif"]:
        paths = saved(tmp_path, images, suffix)
        np.testing.assert_array_equal(cnn.forward(paths), cnn.forward(images))
    np.testing.assert_array_equal(cnn.forward(Dataset.load(paths[0])), cnn.forward(images[0]))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("name", ["photon counts", "spots on a background", "bytes", "masks"])
def test_counts_may_be_cast_for_training(tmp_path, name, dtype):
    cnn, images = model(SETS[name].astype(dtype)), SETS[name][:4]
    np.testing.assert_array_equal(cnn.prepare(saved(tmp_path, images))[..., 0], images)


@pytest.mark.parametrize(
    ("name", "white"),
    [
        *[(name, 1) for name in ("fractions", "noisy fractions", "booleans", "masks")],
        *[(name, 255) for name in ("bytes", "bytes as floats")],
        ("16 bits", 65535),
    ],
)
def test_ordinary_files_are_brought_to_the_scale_of_training(tmp_path, name, white):
    cnn = model(SETS[name])
    for files in DIGITS[:4], SETS["16 bits"][:4]:
        paths = saved(tmp_path, files, "png")
        np.testing.assert_allclose(cnn.prepare(paths)[..., 0], DIGITS[:4] * (white / 255), 1e-6)
        assert len(cnn.predict(paths)) == 4


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("name", ["bytes", "uneven exposure", "a few dark images"])
def test_part_of_16_bits_is_refused_until_its_white_is_stated(tmp_path, name, bits):
    cnn, images = model(SETS[name]), SETS[name][:30]
    paths = saved(tmp_path, np.uint16(images) << bits - 8)
    for files in paths, paths[0], Dataset.load(tmp_path)[1:3]:
        with pytest.raises(ValueError, match=r"values from 0 to \d{3,4}, .* from 0 to 2\d\d"):
            cnn.predict(files)
        cnn.predict(files, check_scale=False)
    cnn.preparation = dataclasses.replace(cnn.preparation, white=65535 / 2 ** (bits - 8))
    np.testing.assert_allclose(cnn.forward(paths), cnn.forward(images), atol=1e-5)


def test_dark_and_blank_files_are_not_taken_for_12_bits(tmp_path):
    cnn = model(SETS["uneven exposure"])
    dark = np.uint16(DIGITS[:3]) * np.uint16([16, 257, 16])[:, None, None]
    for images in DIGITS[:3] // 20, np.full((3, 28, 28), 100, np.uint16), dark:
        assert len(cnn.predict(saved(tmp_path, images))) == 3


OTHER_SCALES = [
    ("bytes", DIGITS / 255 * 1.01),
    ("bytes", DIGITS / 255 / 255),
    ("bytes", DIGITS / 127.5 - 1),
    *[("bytes", SETS[name]) for name in ("standardised", "booleans", "12 bits", "16 bits")],
    *[("fractions", SETS[name]) for name in ("bytes", "standardised")],
    ("fractions", DIGITS / 127.5 - 1),
    ("fractions", DIGITS / 255 / 255),
    *[(name, DIGITS) for name in ("16 bits", "12 bits", "standardised", "masks")],
    *[(name, DIGITS / 255) for name in ("a few dark images", "an empty class", "dim bytes")],
    ("sparse fractions", SETS["sparse fractions"] * 255),
    ("spots on a background", SETS["spots on a background"] / 65535),
]
# One such image could be chance, and a batch of them cannot.
OTHER_SCALES_IN_BULK = [
    ("bytes", np.uint16(DIGITS) * 4),
    ("a few dark images", SETS["booleans"]),
    ("standardised", DIGITS / 255),
    ("rare events", SETS["rare events"] * 255),
]


@pytest.mark.parametrize(("name", "given"), OTHER_SCALES + OTHER_SCALES_IN_BULK)
def test_a_batch_on_another_scale_is_refused_with_both_ranges(name, given):
    with pytest.raises(ValueError, match="check_scale=False") as error:
        model(SETS[name]).predict(given[:100])
    ranges = np.array(re.findall(r"from (\S+) to ([^ ,]+\d|\d)", str(error.value)), float)
    np.testing.assert_allclose(ranges[0], [given[:100].min(), given[:100].max()], 1e-6)
    assert SETS[name].min() - 1e-6 <= ranges[1, 0] < ranges[1, 1] <= SETS[name].max() + 1e-6


@pytest.mark.parametrize(("name", "given"), OTHER_SCALES)
def test_one_image_on_another_scale_is_refused(name, given):
    with pytest.raises(ValueError, match="trained on values"):
        model(SETS[name]).predict(given[1])


def test_every_call_checks_unless_told_not_to():
    cnn, data = trained(), Dataset(IMAGES / 255, LABELS)
    message = r"from 0 to 0\.8.*from 0 to 20"
    for call in (cnn.predict, cnn.predict_proba, cnn.forward, cnn.test, cnn.evaluate):
        with pytest.raises(ValueError, match=message):
            call(data)
        call(data, check_scale=False)
    with pytest.raises(ValueError, match=message):
        cnn.train(data, 1)
    with pytest.raises(ValueError, match=f"validation: .*{message}"):
        plain().train(Dataset(IMAGES, LABELS), 1, validation=data)
    cnn.check_scale = False
    assert len(cnn.predict(data)) == 60


@pytest.mark.parametrize("name", SETS)
def test_training_samples_are_never_refused_nor_when_a_few_times_dimmer(name):
    cnn, images = model(SETS[name]), SETS[name]
    by_brightness = images[np.argsort(np.abs(np.float32(images)).max(axis=(1, 2)))]
    ends = [by_brightness[part] for n in (3, 40) for part in (slice(n), slice(-n, None))]
    dimmer = by_brightness // 5 if images.dtype == np.uint8 else by_brightness / 5
    for batch in (images, *ends, *images, images / 5, *dimmer[::40]):
        assert cnn.forward(batch).shape[1] == 2


@pytest.mark.parametrize("name", SETS)
def test_blank_images_and_hot_pixels_are_never_refused(name):
    cnn = model(SETS[name])
    blanks = [np.full(DIGITS.shape, level, np.float32) for level in (0, 0.5, 1, 255)]
    for images in (*blanks, blanks[0].copy(), np.float32(SETS[name])):
        images[:, 3, 3] += 65535 * (images is not blanks[0])
        assert (len(cnn.predict(images)), len(cnn.predict(images[0]))) == (400, 1)


def test_a_blank_image_may_have_a_colour():
    cnn = CNN([Layer.buildInputLayer(28, channels=3), Layer.buildOutputLayer(2)], seed=0)
    cnn.train(Dataset(np.stack([DIGITS] * 3, axis=-1), np.arange(400) % 2), 1)
    assert len(cnn.predict(np.full((28, 28, 3), (2, 1, 3)))) == 1


def test_dark_images_pass_among_ordinary_ones():
    assert len(model(DIGITS).predict(np.concatenate([NOISE[:90], DIGITS[:10]]))) == 100


def test_the_samples_of_a_later_training_are_not_refused():
    cnn, later = model(SETS["fractions"]), SETS["fractions"] * EVENTS
    with pytest.raises(ValueError, match="trained on values"):
        cnn.predict(later[7])
    cnn.train(Dataset(later, np.arange(400) % 2), 1)
    assert len(cnn.predict(later[7])) == 1


def test_weights_with_a_stated_white_are_tuned_on_files_however_dark(tmp_path):
    cnn = model()
    cnn.load_state_dict(model(DIGITS).state_dict())
    cnn.preparation = Preparation(28, 28)
    with pytest.raises(ValueError, match="trained on values from 0 to 255"):
        cnn.train(Dataset(SETS["fractions"], np.arange(400) % 2), 1)
    for label in (0, 1):
        (folder := tmp_path / str(label)).mkdir()
        saved(folder, SETS["12 bits"][label:40:2])
    cnn.train(data := Dataset.load(tmp_path), 1)
    assert len(cnn.predict(data)) == 40


@pytest.mark.parametrize(
    ("name", "low", "high", "counts"),
    [
        ("bytes", 0, 255, True),
        ("fractions", 0, 1, False),
        ("spots on a background", 100, 103, True),
        ("standardised", -0.42, 2.8, False),
    ],
)
def test_a_range_of_format_1_still_guides_files_and_the_check(tmp_path, name, low, high, counts):
    cnn = model(images := SETS[name])
    known = {"low": low, "high": high, "counts": counts}
    cnn._learner.snapshot = cnn._learner.snapshot.with_value_range(known)
    paths = saved(tmp_path, SETS["16 bits" if name == "bytes" else name][:30])
    np.testing.assert_array_equal(cnn.forward(paths), cnn.forward(images[:30]))
    for other in images * 255.0, images / (255 if images.itemsize != 2 else 65535):
        with pytest.raises(ValueError, match="trained on values"):
            cnn.predict(other)


def test_a_hot_pixel_in_training_does_not_hide_the_scale():
    images = IMAGES / 255
    images[0, 0, 0] = 255
    with pytest.raises(ValueError, match=r"trained on values from 0 to 0\.8"):
        trained(images=images).predict(IMAGES[0])


@pytest.mark.parametrize("name", SETS)
def test_weights_alone_know_their_scale_from_their_normalisation(name):
    cnn, images = model(), SETS[name]
    cnn.load_state_dict(model(images).state_dict())
    assert [len(cnn.predict(batch)) for batch in (images, images / 4, images[1])] == [400, 400, 1]
    for factor in (255.0, 1 / 255):
        with pytest.raises(ValueError, match="trained on values"):
            cnn.predict(images * factor)
