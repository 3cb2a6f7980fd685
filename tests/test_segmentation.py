"""Training on patches of images of mixed sizes, with masks or targets."""

import copy
import warnings

import numpy as np
import pytest
from toys import bits

from cnnrs import CNN, Augment, Dataset, EarlyStopping, Layer, auto, models, optim
from cnnrs.auto import segment
from cnnrs.auto.priors import correct_priors
from cnnrs.interop import timm

RNG = np.random.default_rng(0)
SHAPES = [(40, 52), (33, 21), (9, 60), (5, 7), (48, 48), (30, 41)]


def squares(shape, random=RNG, count=3):
    """Return a noisy image of bright squares, and its mask."""
    mask = np.zeros(shape, np.int8)
    for top, left in zip(*(random.integers(0, side - 3, count) for side in shape), strict=True):
        mask[top : top + 4, left : left + 4] = 1
    return (60 + 100 * mask + random.normal(0, 5, shape)).astype(np.uint8), mask


IMAGES, MASKS = zip(*map(squares, SHAPES), strict=True)


def small(classes=2, channels=1, **options):
    return models.unet(channels, classes, **{"size": 16, "maps": (8, 8), "seed": 0} | options)


def pixelwise(classes, normalize=None, size=8, **options):
    first = Layer.buildInputLayer(size, normalize=normalize)
    return CNN([first, Layer.buildPixelOutputLayer(classes)], 8, seed=0, **options)


def seen_in_training(data, classes, **options):
    """Return the masks of an epoch's patches."""

    def note(outputs, masks):
        seen.extend(masks)
        return 0, np.zeros_like(outputs)

    seen = []
    pixelwise(classes, loss=note).train(data, 1, **options)
    return np.array(seen)


@pytest.fixture(scope="module")
def trained():
    cnn = small()
    deep = [image * np.uint16(9) if at % 2 else image for at, image in enumerate(IMAGES)]
    masks = [255 * mask.astype(np.uint8) for mask in MASKS]
    cnn.train(Dataset(deep, masks=masks), 3, patches=600, augment=Augment(quarter_turns=True))
    return cnn


def test_masks_come_back_in_their_own_values_after_saving(trained, tmp_path):
    trained.saveModel(tmp_path / "m.cnn")
    cnn, (image, mask) = CNN.loadModel(tmp_path / "m.cnn"), squares((71, 90), count=9)
    assert cnn.classes == cnn.coding["classes"] == [0, 255]
    assert np.mean(cnn.predict(image)[0] == 255 * mask.astype(int)) > 0.995
    assert cnn.evaluate(Dataset([image], masks=[mask])).iou > 0.9


def test_gain_offset_depth_and_hot_pixels_change_nothing(trained):
    image, _ = squares((64, 64))
    expected = trained.predict_proba(image)
    for other in (image / 255, image * np.uint16(16) + 900, image.astype(np.int16) - 1000):
        np.testing.assert_allclose(trained.predict_proba(other), expected, atol=1e-3)
    hot = image.astype(np.uint16)
    hot[0, :3] = 65535
    assert np.mean(trained.predict(hot)[0, 16:] == trained.predict(image)[0, 16:]) > 0.998


def test_an_empty_image_has_no_objects(trained):
    for blank in (np.zeros((30, 30)), np.full((30, 30), 7), RNG.normal(60, 5, (50, 50))):
        assert not trained.predict(blank).any()


@pytest.mark.parametrize("rule", ["per_image", "per_channel"])
def test_own_statistics_are_the_same_in_training_prediction_and_onnx(rule, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    cnn = small(3, 3, normalize=rule)
    cnn.to_onnx(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    dot = np.zeros((2, 40, 40, 3))
    dot[0, 3, 4, 1] = 9
    ramp = np.arange(300)[:, None, None] * [1, 5, 0] + RNG.random((2, 300, 18, 3))
    for images in (dot, ramp, RNG.random((2, 7, 1, 3)), RNG.random((1, 16, 16, 3)) ** 9):
        (outputs,) = session.run(None, {"images": np.moveaxis(images, 3, 1).astype(np.float32)})
        np.testing.assert_allclose(np.moveaxis(outputs, 1, 3), cnn.forward(images), atol=1e-4)
    masks = RNG.integers(0, 3, ramp.shape[:3])
    as_patches = cnn.trace(Dataset(ramp, masks=masks, instances=False))[0].output
    np.testing.assert_allclose(as_patches, cnn.trace(ramp, masks)[0].output, atol=1e-5)


def test_a_patch_and_its_mask_are_cut_and_turned_alike():
    def compare(outputs, masks):
        agreed.append((outputs.argmax(axis=3) == masks)[masks >= 0].all())
        return 0, np.zeros_like(outputs)

    agreed, masks = [], [RNG.integers(0, 2, shape) for shape in SHAPES]
    images = [masks[0].astype(np.float64), *(np.asfortranarray(m, np.int16) for m in masks[1:])]
    cnn = pixelwise(2, loss=compare, optimizer=optim.SGD(0.1))
    cnn.load_state_dict({"1.weight": np.reshape([0, 2], (2, 1, 1, 1)), "1.bias": [1, 0]})
    augment = Augment(quarter_turns=True, flip_vertical=True)
    cnn.train(Dataset(images, masks=masks), 2, augment=augment)
    assert len(agreed) > 20
    assert all(agreed)


def test_patches_hold_labelled_pixels_and_favour_rare_classes():
    mask = np.full((300, 400), -1)
    mask[100:200, 50:300], mask[299, 399], mask[0, 0] = 0, 1, 2
    seen = seen_in_training(Dataset([np.zeros(mask.shape)], masks=[mask]), 3, patches=300)
    assert len(seen) == 300
    assert (seen >= 0).any(axis=(1, 2)).all()
    assert min((seen == number).any(axis=(1, 2)).sum() for number in (1, 2)) > 40


def test_what_lies_outside_a_small_image_is_not_labelled():
    (seen,) = seen_in_training(Dataset([IMAGES[3]], masks=[MASKS[3]]), 2)
    np.testing.assert_array_equal(seen, np.pad(MASKS[3], [(0, 3), (0, 1)], constant_values=-1))


def test_a_run_is_repeatable_and_resumes(tmp_path):
    data = Dataset(IMAGES, masks=MASKS)
    options = {"validation": 0.3, "patches": 20, "augment": Augment(contrast=0.2)}
    whole, broken, resumed = small(), small(), small()
    history = whole.train(data, 3, class_weight="balanced", **options)
    options |= {"checkpoint": tmp_path / "run.cnn", "class_weight": "balanced"}
    broken.train(data, 3, callback=lambda *_: True, **options)
    assert resumed.train(data, 3, resume=True, **options).validation_iou == history.validation_iou
    assert bits(resumed) == bits(whole) != bits(broken)
    with pytest.raises(ValueError, match="differs in: data"):
        small().train(Dataset([255 - i for i in IMAGES], masks=MASKS), 3, resume=True, **options)


def test_each_epoch_and_each_call_draws_other_patches():
    cnn, data = pixelwise(2, optimizer=optim.SGD(1e-12)), Dataset(IMAGES, masks=MASKS)
    losses = [*cnn.train(data, 2, patches=8).loss, *cnn.train(data, 1, patches=8).loss]
    assert len({round(loss, 4) for loss in losses}) == 3


def test_a_fixed_normalisation_takes_8_and_16_bits_alike():
    deep = [image * np.uint16(257) for image in IMAGES]
    mixed, plain = small(normalize="standard"), small(normalize="standard")
    mixed.train(Dataset([*IMAGES[:3], *deep[3:]], masks=MASKS), 1)
    plain.train(Dataset(deep, masks=MASKS), 1)
    np.testing.assert_allclose(mixed.forward(IMAGES[4]), plain.forward(deep[4]), atol=1e-3)
    with pytest.raises(ValueError, match="trained on values from"):
        mixed.predict([IMAGES[0] / 255, IMAGES[1] / 255])
    with pytest.raises(ValueError, match="no common scale"):
        small(normalize="standard").train(Dataset([IMAGES[0], IMAGES[1] / 2], masks=MASKS[:2]), 1)


def touching(random):
    """Return pairs of bright discs that overlap, and their numbers."""
    numbers, (y, x) = np.zeros((48, 48), np.uint8), np.mgrid[:48, :48]
    for number, centre in enumerate(np.array([[12, 12], [12, 35], [35, 12], [35, 35]])):
        angle = random.uniform(0, np.pi)
        step = 4.5 * np.array([np.sin(angle), np.cos(angle)])
        near = np.array([np.hypot(y - cy, x - cx) for cy, cx in (centre - step, centre + step)])
        numbers[near.min(0) < 5.5] = 2 * number + 1 + near.argmin(0)[near.min(0) < 5.5]
    return 100.0 * (numbers > 0) + random.normal(0, 5, numbers.shape), numbers


def test_learned_borders_separate_objects_that_touch(tmp_path):
    pytest.importorskip("skimage")
    random = np.random.default_rng(1)
    images, numbers = zip(*(touching(random) for _ in range(22)), strict=True)
    data = Dataset(images[:20], masks=numbers[:20], instances=True)
    plain, cnn = small(), small(borders=True, maps=(8, 16, 16), size=24)
    plain.train(data, 1, patches=400)
    cnn.train(data, 2, patches=600, class_weight=[1, 1])
    cnn.saveModel(tmp_path / "m.cnn")
    cnn, unseen = CNN.loadModel(tmp_path / "m.cnn"), np.array(images[20:])
    masks, objects = cnn.predict_objects(unseen)
    assert objects.max(axis=(1, 2)).tolist() == [8, 8]
    assert plain.predict_objects(unseen)[1].max() == 4
    np.testing.assert_array_equal(masks, cnn.predict(unseen))
    assert np.mean(masks == (objects > 0)) > 0.999
    np.testing.assert_allclose(cnn.predict_proba(unseen).sum(axis=3), 1, atol=1e-5)
    assert cnn.classes == [0, 1]
    assert cnn.evaluate(Dataset(unseen, masks=np.array(numbers[20:]) > 0)).iou > 0.9


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(segment, "_PATCH", 16)
    monkeypatch.setattr(segment, "_LEAST_STEPS", 1)
    monkeypatch.setattr(segment, "_MOST_PASSES", 12)
    monkeypatch.setattr(segment, "_PIXELS_A_STEP", 2048)


def test_the_default_finds_a_class_of_one_percent(quick):
    images, masks = zip(*(squares((40, 40), count=1) for _ in range(14)), strict=True)
    recipe = auto.choose(Dataset(images[:10], masks=masks[:10]))
    assert (len(recipe.training), len(recipe.validation)) == (9, 1)
    assert "patches of 16 × 16" in str(recipe)
    recipe.train()
    assert recipe.cnn.evaluate(Dataset(images[10:], masks=masks[10:])).iou > 0.85


def test_a_class_that_is_scribbled_on_more_does_not_spread():
    cnn, ramp = pixelwise(2), np.tile(np.arange(100.0) - 79.5, (40, 1))
    cnn.load_state_dict({"1.weight": np.reshape([0, 1], (2, 1, 1, 1)), "1.bias": [0, 0]})
    scribbles = np.full(ramp.shape, -1)
    scribbles[:2, :80], scribbles[:8, 80:] = 0, 1
    whole = Dataset([ramp], masks=[ramp > 0])
    correct_priors(cnn, whole)
    assert not cnn.state_dict()["1.bias"].any()
    correct_priors(cnn, Dataset([ramp], masks=[scribbles]))
    assert cnn.state_dict()["1.bias"] == pytest.approx([0, -0.8 * np.log(4)])


def test_colour_images_ask_for_a_pretrained_encoder(monkeypatch):
    def refuse(_):
        raise timm.DownloadError("no network")

    monkeypatch.setattr(timm.Weights, "download", refuse)
    colour, masks = (
        RNG.integers(0, 256, (2, 128, 128, 3), np.uint8),
        RNG.random((2, 128, 128)) > 0.5,
    )
    with pytest.warns(UserWarning, match="training from scratch"):
        auto.choose(Dataset(colour, masks=masks))
    with warnings.catch_warnings(action="error"):
        auto.choose(Dataset(colour, masks=masks), pretrained=False)
        auto.choose(Dataset(colour[..., [0, 0, 0]], masks=masks))


def test_copies_of_an_image_stay_on_one_side():
    recipe = auto.choose(Dataset(IMAGES * 3, masks=MASKS * 3), validation=0.3)
    sides = ({i.shape for i in side.images} for side in (recipe.training, recipe.validation))
    assert not set.intersection(*sides)


def test_the_default_keeps_what_brightness_and_place_tell():
    levels = np.arange(12) % 3
    tiles = [RNG.normal(50 + 60 * level, 5, (16, 16)) for level in levels]
    flat = auto.choose(Dataset(tiles, masks=[np.full((16, 16), level) for level in levels]))
    assert flat.to_dict()["normalize"] == "standard"
    sky = np.repeat(np.arange(16)[:, None] < 5, 16, axis=1)
    lit = [(1 + sky + RNG.normal(0, 0.1, sky.shape)) * gain for gain in range(1, 13)]
    views = auto.choose(Dataset(lit, masks=12 * [sky]))
    assert views.to_dict()["normalize"] == "per_image"
    assert (views.augment.flip_horizontal, views.augment.flip_vertical) == (True, False)


def test_a_denoiser_answers_in_the_targets_units(quick):
    clean = [np.kron(RNG.integers(9, 50, (4, n)), np.ones((8, 8))) * 1000 for n in range(3, 13)]
    noisy = [(image / 257 + RNG.normal(0, 12, image.shape)).clip(0).astype("u1") for image in clean]
    data = Dataset(noisy, targets=[image.astype(np.uint16) for image in clean])
    recipe = auto.choose(data)
    history = recipe.train(early_stopping=EarlyStopping(9, "psnr"))
    result, restored = recipe.cnn.evaluate(data), recipe.cnn.predict(noisy)
    errors = np.array([np.mean((a - b) ** 2) for a, b in zip(restored, clean, strict=True)])
    np.testing.assert_allclose(result.image_psnr, 10 * np.log10(65535**2 / errors), atol=1e-3)
    assert result.psnr > 20 * np.log10(255 / 12) + 1
    assert len(history.validation_psnr) == len(history)


def test_the_figures_of_images():
    cnn = CNN([Layer.buildInputLayer(4, normalize=None), Layer.buildScaleLayer()])
    targets = [np.array([[0, 10, 20]], np.uint8), np.array([[30]], np.uint8)]
    result = cnn.evaluate(Dataset([targets[0] + 1, targets[1] - 3], targets=targets))
    assert (result.rmse, result.mae, result.r2) == pytest.approx((3**0.5, 1.5, 1 - 3 / 125))
    assert result.psnr == result.input_psnr == pytest.approx(20 * np.log10(255 / 3**0.5))


@pytest.mark.parametrize("encoder", ["resnet18", models.mobilenetv3_small, "convnext_atto"])
def test_a_ready_network_is_an_encoder(encoder):
    cnn = models.unet(1, ["ground", "thing"], encoder=encoder, pretrained=False, size=32, seed=0)
    before = copy.copy(cnn)
    cnn.train(Dataset(IMAGES, masks=MASKS), 1, patches=4)
    assert cnn.predict(IMAGES[1]).shape == (1, *SHAPES[1])
    assert bits(cnn) != bits(before)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda: small().train(Dataset(IMAGES, targets=IMAGES), 1), "this network segments"),
        (lambda: CNN(models.lenet5()).train(Dataset(IMAGES, masks=MASKS), 1), "classifies"),
        (lambda: small(channels=2).train(Dataset(IMAGES, masks=MASKS), 1), "1 channels, not 2"),
        (lambda: small().train(Dataset([IMAGES[0]], [MASKS[0]]), 1, patches=5), "patches is for"),
        (lambda: models.unet(1, 2, encoder="vgg"), "encoder must be one of"),
    ],
)
def test_mistakes_are_named(train, message):
    with pytest.raises(ValueError, match=message):
        train()


@pytest.mark.parametrize("values", [[1, 2, 3], [0, 255]])
def test_masks_that_come_as_arrays_are_in_the_values_that_predict_gives(values):
    images = np.random.default_rng(0).random((4, 8, 8))
    masks = np.array(values, np.uint8)[(images * len(values)).astype(int)]
    cnn = models.unet(1, len(values), size=8, maps=(4, 4), seed=0)
    cnn.train(Dataset(images, masks=masks, instances=False), 1)
    # Without the last class, 1 and 2 would pass for class numbers.
    fewer = np.minimum(masks, values[1])
    expected, _ = cnn.gradients(Dataset(images, masks=fewer, instances=False))
    assert cnn.gradients(images, fewer)[0] == pytest.approx(expected)
    assert cnn.evaluate(Dataset(images, cnn.predict(images))).accuracy == 1
    with pytest.raises(ValueError, match=r"hold 7, but the model's masks have the values \["):
        cnn.step(images, np.full_like(masks, 7))


def test_a_network_of_one_size_trains_on_masks_of_any_values():
    first, last = Layer.buildInputLayer(4), Layer.buildPixelOutputLayer(2)
    cnn = CNN([first, Layer.buildDenseLayer(16), Layer.buildReshapeLayer(4, 1), last], seed=0)
    images = np.random.default_rng(0).random((6, 4, 4))
    data = Dataset(images, masks=np.where(images > 0.7, 2, 1), instances=False)
    cnn.train(data, 1)
    assert cnn.evaluate(data).actual.sum(axis=0).tolist() == [
        (images <= 0.7).sum(),
        (images > 0.7).sum(),
    ]


def test_a_recipe_trains_a_copy_of_a_saved_model_further(trained):
    before, data = bits(trained), Dataset(IMAGES, masks=MASKS)
    recipe = auto.choose(data, pretrained=trained, epochs=1)
    assert bits(recipe.cnn) == before
    assert "1 epoch of" in repr(recipe)
    recipe.train(patches=320)
    assert bits(recipe.cnn) != before == bits(trained)
    assert recipe.cnn.classes == [0, 255]
    assert recipe.cnn.evaluate(data).loss < trained.evaluate(data).loss


@pytest.mark.parametrize("instances", [False, True])
def test_a_saved_model_gets_a_new_output_for_other_classes(instances):
    old = small(["ground", "left", "right"] if instances else 2)
    masks = [mask * (1 + np.arange(mask.shape[1]) // 20) for mask in MASKS]
    data = Dataset(IMAGES, masks=masks, instances=instances)
    recipe = auto.choose(data, pretrained=old, epochs=1)
    np.testing.assert_array_equal(recipe.cnn.state_dict()["1.weight"], old.state_dict()["1.weight"])
    recipe.train(patches=32)
    assert recipe.cnn.classes == data.pairs.classes
    assert recipe.to_dict()["borders"] == instances


def test_a_saved_model_must_suit_the_task(trained):
    pairs = Dataset(IMAGES, targets=IMAGES)
    with pytest.raises(ValueError, match="has targets, but the saved model segments"):
        auto.choose(pairs, pretrained=trained)
    first = auto.choose(pairs, epochs=1)
    first.train(patches=16)
    with pytest.raises(ValueError, match="has masks, but the saved model"):
        auto.choose(Dataset(IMAGES, masks=MASKS), pretrained=first.cnn)
    assert len(auto.choose(pairs, pretrained=first.cnn, epochs=1).train(patches=16)) == 1


def test_many_classes_of_pixels_can_be_balanced():
    mask = np.arange(24).repeat(2)[None].repeat(16, axis=0)
    recipe = auto.choose(Dataset([mask / 24], masks=[mask], instances=False), epochs=1)
    recipe.balance = True
    assert "24 classes" in repr(recipe)
    assert len(recipe.train(patches=16)) == 1


def test_a_grey_copy_is_found_among_training_images_in_colour():
    training = Dataset(
        [*IMAGES, np.dstack([IMAGES[0], IMAGES[0], 255 - IMAGES[0]])], masks=[*MASKS, MASKS[0]]
    )
    with pytest.warns(UserWarning, match="2 of the 2 validation samples are copies"):
        auto.choose(training, validation=Dataset(IMAGES[:2], masks=MASKS[:2]))


def test_a_network_that_is_named_as_the_encoder_gets_its_weights(monkeypatch):
    def refuse(_):
        raise timm.DownloadError("no network")

    monkeypatch.setattr(timm.Weights, "download", refuse)
    with pytest.raises(OSError, match="no network"):
        auto.choose(Dataset(IMAGES, masks=MASKS), network=models.mobilenetv3_small)
