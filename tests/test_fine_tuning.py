"""The recipes that start from a pretrained network or a saved model, on stand-in weights."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from weights import write_weights

from cnnrs import CNN, Dataset, auto, datasets, models, optim
from cnnrs.auto import probe
from cnnrs.auto.calibration import best_logit_scale
from cnnrs.interop import timm

DIGITS, UNSEEN = datasets.mnist_sample()
SMALL = models.mobilenetv3_small


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Random weights, with batch norms that keep the network nearly linear, and so orderly."""
    cnn = SMALL(size=64, seed=0, batch_size=8, optimizer=optim.SGD(1e-9))
    state = cnn.state_dict()
    state |= {key: array + 3 for key, array in state.items() if key.endswith("norm.bias")}
    state |= {key: array * 0 for key, array in state.items() if array.ndim == 2}
    head = f"{len(cnn.layers) - 2}.weight"
    state |= {head: np.eye(*state[head].shape), "0.mean": timm.MEAN, "0.std": timm.STD}
    cnn.load_state_dict(state)
    for _ in range(60):
        cnn.step(pictures(8, 64)[0], np.arange(8))
    write_weights(SMALL, path := tmp_path_factory.mktemp("timm") / "model.safetensors", cnn)
    return path


@pytest.fixture
def online(weights, monkeypatch):
    """Makes the stand-in the default network, as if it had been downloaded."""
    monkeypatch.setattr("cnnrs.auto.choice.mobilenetv3_large", SMALL)
    monkeypatch.setattr(timm.Weights, "download", lambda _: weights)


def pictures(count, side=32, seed=0):
    """Noise that is either red or not and either blue or not, and which."""
    random = np.random.default_rng(seed)
    tints = np.c_[np.arange(count) % 2, np.arange(count) // 2 % 2]
    images = random.integers(0, 30, (count, side, side, 3), "u1")
    images[..., ::2] += 150 * tints.astype("u1")[:, None, None]
    return images, tints


def save(folder, images, labels, suffix="png"):
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        (path := folder / str(label) / f"{at}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, image) if suffix == "tif" else Image.fromarray(image).save(path)
    return folder


def same(first, second):
    first, second = first.state_dict(), second.state_dict()
    return all(np.array_equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize("samples", [12, 40])
def test_the_probe_is_ridge_regression_judged_on_samples_left_out(samples, monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", (0.3,))
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(samples, 20)), random.uniform(0.5, 2, samples)
    y, weights = x[:, :2] + random.normal(size=(samples, 2)), weights / weights.mean()
    penalty = 0.3 * np.average(np.square(x - np.average(x, 0, weights)).sum(1), weights=weights)

    def solved(rows):
        design = np.c_[x, np.ones(samples)][rows]
        weighted = design.T * weights[rows]
        return np.linalg.solve(
            weighted @ design + np.diag([penalty] * 20 + [0]), weighted @ y[rows]
        )

    errors = [np.r_[x[i], 1] @ solved(np.arange(samples) != i) - y[i] for i in range(samples)]
    # Copies must not let a sample see its own label.
    found = probe.fit_probe(np.r_[x, x], np.r_[y, y], "values", np.r_[weights, weights])
    np.testing.assert_allclose(np.c_[found.weight, found.bias].T, solved(slice(None)), atol=1e-9)
    assert found.loss == pytest.approx(np.average(np.square(errors).sum(1) / 2, weights=weights))


def test_the_temperature_that_made_the_labels_is_found():
    random = np.random.default_rng(0)
    logits = random.normal(size=(40_000, 4))
    classes = (3 * logits + random.gumbel(size=logits.shape)).argmax(1)
    assert best_logit_scale(logits, np.eye(4)[classes], "classes") == pytest.approx(3, rel=0.05)
    tags = 0.5 * logits + random.logistic(size=logits.shape) > 0
    assert best_logit_scale(logits, tags, "tags") == pytest.approx(0.5, rel=0.1)


def test_a_network_from_nothing_is_calibrated():
    recipe = auto.choose(DIGITS[:1000], validation=0.3, epochs=4)
    recipe.train()
    result = recipe.cnn.evaluate(UNSEEN)
    assert abs(result.confidence.mean() - result.accuracy) < 0.03


@pytest.mark.parametrize("epochs", [None, 1], ids=["output layer", "tuned"])
@pytest.mark.parametrize("task", ["classes", "tags", "values"])
def test_pictures_start_from_pretrained_weights(online, task, epochs):
    (images, tints), (unseen, truth) = pictures(40), pictures(12, seed=1)
    labels = {"classes": tints @ [1, 2], "tags": tints, "values": 500.5 + 100 * tints}[task]
    given = {"pretrained": "mobilenetv3_small"} if task == "values" else {}
    recipe = auto.choose(Dataset(images, labels), epochs=epochs, **given)
    assert "timm/mobilenetv3_small_100" in str(recipe)
    assert len(recipe.train()) == (recipe.epochs or 1)
    recipe.finish()
    assert (len(recipe.training), recipe.validation, recipe.cnn.frozen) == (40, None, ())
    if task == "classes":
        np.testing.assert_array_equal(recipe.cnn.predict(unseen), truth @ [1, 2])
    elif task == "tags":
        np.testing.assert_array_equal(recipe.cnn.predict_proba(unseen) > 0.5, truth)
    else:
        np.testing.assert_allclose(recipe.cnn.predict(unseen), 500.5 + 100 * truth, atol=30)


@pytest.mark.parametrize("epochs", [None, 1])
@pytest.mark.parametrize("is_given", [False, True])
def test_a_figure_never_comes_from_samples_that_the_model_has_learned(online, is_given, epochs):
    images, tints = pictures(60)
    data, other = Dataset(images, tints[:, 0]), Dataset(images[40:], 1 - tints[40:, 0])
    if is_given:
        pair = [auto.choose(data[:40], validation=own, epochs=epochs) for own in (data[40:], other)]
        for recipe in pair:
            recipe.train()
            recipe.finish()
        assert same(pair[0].cnn, pair[1].cnn)
    else:
        recipe = auto.choose(data, epochs=epochs)
        sides = [set(side.stored()[1]) for side in (recipe.training, recipe.validation)]
        recipe.train()
        assert set(recipe._body._rows) >= sides[0] and not sides[0] & sides[1]
        before = recipe.cnn.state_dict()
        recipe.finish()
        assert any((before[key] != array).any() for key, array in recipe.cnn.state_dict().items())


def test_copies_are_found_when_the_recipe_reads_the_files_at_another_size(online, tmp_path):
    images, tints = pictures(8, 200)
    training, validation = (
        Dataset.load(save(tmp_path / name, images[:count], tints[:count, 0]))
        for name, count in [("a", 8), ("b", 4)]
    )
    with pytest.warns(UserWarning, match="4 of the 4 validation samples are copies"):
        recipe = auto.choose(training, validation=validation)
    assert recipe.validation.preparation == recipe.cnn.preparation != validation.preparation


def test_a_share_that_was_asked_for_stays_held_out():
    recipe = auto.choose(DIGITS[:100], validation=0.2, epochs=1)
    recipe.train()
    recipe.finish()
    assert (len(recipe.training), len(recipe.validation)) == (80, 20)


@pytest.mark.filterwarnings("ignore:training ended with one class")
def test_tuning_that_does_harm_is_undone(online):
    images, tints = pictures(40)
    recipe = auto.choose(Dataset(images, tints @ [1, 2]), epochs=1, rate=0.05)
    recipe.train()
    assert "undone" in recipe.remarks[0]
    assert recipe.cnn.test(recipe.validation) == 1


def test_a_stopped_run_resumes_to_the_same_model(online, tmp_path):
    images, tints = pictures(40)
    data, path = Dataset(images[..., :2], tints[:, 0]), tmp_path / "run.cnn"

    def run(**options):
        recipe = auto.choose(data, epochs=3, pretrained="mobilenetv3_small")
        recipe.train(**options)
        recipe.finish()
        return recipe.cnn

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=path, callback=interrupt)
    whole = run()
    # The second time, the checkpoint is of the last epoch, as after Ctrl-C in the last stage.
    assert same(run(checkpoint=path, resume=True), whole)
    assert same(run(checkpoint=path, resume=True), whole)


def test_twelve_bits_in_sixteen_are_all_kept(online, tmp_path):
    images, tints = pictures(24, 48)
    # The classes differ by less than one step of 8 bits.
    data = Dataset.load(save(tmp_path, 3000 + images[..., 0].astype("u2") // 2, tints[:, 0], "tif"))
    recipe = auto.choose(data, epochs=1)
    recipe.train()
    assert "timm" in recipe.start
    np.testing.assert_array_equal(recipe.cnn.predict(data.paths), data.labels)


def test_photos_are_read_again_at_the_size_that_suits_the_recipe(online, tmp_path):
    images, tints = pictures(6, 300)
    save(tmp_path, images, tints[:, 0], "jpg")
    assert auto.choose(Dataset.load(tmp_path)).cnn.input_shape == (224, 224, 3)
    assert auto.choose(Dataset.load(tmp_path, size=64)).cnn.input_shape == (64, 64, 3)
    large = Dataset.load(tmp_path, prepare="photo")
    assert large.preparation.shape == (224, 224, 3)
    assert auto.choose(large, pretrained=False).cnn.input_shape == (128, 128, 3)


def test_offline_it_starts_from_nothing_and_says_so(monkeypatch):
    def refuse(_):
        raise timm.DownloadError("no route")

    monkeypatch.setattr(timm.Weights, "download", refuse)
    images, tints = pictures(8)
    with pytest.warns(UserWarning, match="training from scratch.*no route"):
        assert auto.choose(Dataset(images, tints[:, 0])).start.startswith("random weights, since")
    with pytest.raises(OSError, match="no route"):
        auto.choose(Dataset(images, tints[:, 0]), pretrained="resnet50")
    assert auto.choose(DIGITS[:50]).start == "random weights"


def test_positions_are_measured_from_scratch(online):
    places = np.random.default_rng(0).uniform(8, 40, 80)
    images = np.exp(-np.square(np.arange(48) - places[:, None]) / 60)[:, None].repeat(48, 1)
    noise = np.random.default_rng(1).normal(0, 0.5, images.shape)
    assert "where things are" in auto.choose(Dataset(images + noise, places)).start


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model of the digits 1 to 4."""
    recipe = auto.choose(digits(1, 2, 3, 4), epochs=6)
    recipe.train()
    recipe.cnn.saveModel(path := tmp_path_factory.mktemp("saved") / "four.cnn")
    return path


def digits(*wanted, of=DIGITS[:1500]):
    return of[np.isin(of.labels, wanted)]


def test_a_class_is_added_and_the_old_ones_keep_their_outputs(saved):
    recipe, old = (
        auto.choose(digits(0, 1, 2, 3, 4), pretrained=saved, epochs=5),
        CNN.loadModel(saved),
    )
    assert recipe.cnn.classes == [1, 2, 3, 4, 0]
    shares = recipe.cnn.predict_proba(UNSEEN[:20])[:, :4]
    expected = old.predict_proba(UNSEEN[:20])
    np.testing.assert_allclose(shares / shares.sum(1, keepdims=True), expected, atol=1e-5)
    recipe.train()
    assert recipe.cnn.evaluate(digits(0, 1, 2, 3, 4, of=UNSEEN)).recall.min() > 0.88


def test_classes_that_the_data_lacks_are_not_forgotten(saved):
    old = CNN.loadModel(saved)
    recipe = auto.choose(digits(0, 1, 2), pretrained=old, epochs=5)
    recipe.train()
    recipe.finish()
    assert "lacks 3, 4" in str(recipe) and same(old, CNN.loadModel(saved))
    assert recipe.cnn.evaluate(digits(0, 1, 2, 3, 4, of=UNSEEN)).recall.min() > 0.7


@pytest.mark.parametrize(
    "labels", [lambda own: own, lambda own: own / 2], ids=["classes", "values"]
)
def test_labels_that_a_model_does_not_know_get_a_new_output_layer(saved, labels):
    data = digits(6, 7)
    recipe = auto.choose(Dataset(data.images, labels(data.labels)), pretrained=saved, epochs=5)
    recipe.train()
    assert "new output layer" in recipe.start
    assert np.abs(recipe.cnn.predict(data.images) - labels(data.labels)).mean() < 0.1
