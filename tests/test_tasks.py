"""Tags, masks, the choice of loss, a loss in NumPy, and single steps."""

import copy
import pickle

import numpy as np
import pytest
from test_graphs import conv, unet
from toys import DATA, IMAGES, LABELS, bits, plain

from cnnrs import CNN, Augment, Dataset, EarlyStopping, Layer, optim
from cnnrs.errors import DivergedError

RNG = np.random.default_rng(0)
SPOTS = RNG.random((80, 8, 8))
MASKS = (SPOTS > 0.7).astype(np.int8)


def tagger(**options):
    layers = [Layer.buildInputLayer((1, 3)), Layer.buildOutputLayer(3)]
    return CNN(layers, 8, loss="binary_cross_entropy", optimizer=optim.Adam(0.1), seed=0, **options)


def regressor(outputs=1, **options):
    layers = [
        Layer.buildInputLayer(8),
        conv(),
        Layer.buildOutputLayer(outputs, activation="linear"),
    ]
    return CNN(layers, 20, **{"optimizer": optim.SGD(0.01), "seed": 0, **options})


def half_squared_error(outputs, targets):
    return np.square(outputs - targets).sum() / 2 / len(outputs), (outputs - targets) / len(outputs)


def test_tags_come_back_as_they_were_given(tmp_path):
    table, names = RNG.random((64, 3)) > 0.5, np.array(["mildew", "rust", "scab"])
    lists = [names[row].tolist() for row in table]
    named, numbered = tagger(), tagger()
    history = named.train(Dataset(table * 9, lists), 8, validation=0.25)
    numbered.train(Dataset(table * 9, table), 8)
    named.saveModel(tmp_path / "m.cnn")
    named = CNN.loadModel(tmp_path / "m.cnn")
    assert (named.loss, named.classes) == ("binary_cross_entropy", [*names])
    assert named.predict(table * 9).tolist() == lists
    assert numbered.predict([9, 0, 9]).tolist() == [[0, 2]]
    np.testing.assert_allclose(named.predict_proba(table * 9), table, atol=0.1)
    assert history.accuracy[-1] == history.validation_f1[-1] == 1


def test_tags_stay_tags_under_a_loss_function(tmp_path):
    table, names = RNG.random((64, 3)) > 0.5, np.array(["mildew", "rust", "scab"])
    lists, cnn = [names[row].tolist() for row in table], tagger()
    cnn.loss = half_squared_error
    cnn.train(Dataset(table * 9, lists), 12, validation=0.25)
    cnn.saveModel(tmp_path / "m.cnn")
    cnn.to_onnx(tmp_path / "m.onnx")
    saved = [CNN.loadModel(tmp_path / "m.cnn"), CNN.from_onnx(tmp_path / "m.onnx")]
    for model in [cnn, copy.deepcopy(cnn), pickle.loads(pickle.dumps(cnn)), *saved]:
        assert model.predict(table * 9).tolist() == lists
    with pytest.raises(ValueError, match="tags train on binary_cross_entropy or a function"):
        cnn.loss = "squared_error"
    cnn.loss = None
    assert {model.loss for model in [cnn, *saved]} == {"binary_cross_entropy"}


def test_the_figures_of_tags():
    cnn = tagger(classes="abc")
    cnn.load_state_dict({"1.weight": 20 * np.eye(3), "1.bias": [-10] * 3})
    result = cnn.evaluate(
        Dataset([[1, 1, 0], [1, 0, 0], [0, 0, 0]], [[1, 1, 0], [0, 1, 0], [0, 0, 0]])
    )
    assert (result.accuracy, result.f1) == pytest.approx((2 / 3, 2 / 3))
    assert [(row["precision"], row["recall"]) for row in result.by_tag()] == [
        (0.5, 1),
        (1, 0.5),
        (0, 0),
    ]
    with pytest.raises(ValueError, match="must hold 1 where"):
        cnn.evaluate(Dataset([[1, 1, 0]], [[2, 1, 0]]))


@pytest.mark.parametrize("loss", [None, "cross_entropy+dice"])
def test_masks_are_learned_from_a_few_labelled_pixels(loss):
    cnn = CNN(unet(), 8, loss=loss, optimizer=optim.Adam(0.03), seed=0)
    scribbles = np.where(RNG.random(MASKS.shape) < 0.3, MASKS, -1)
    history = cnn.train(
        Dataset(SPOTS, scribbles),
        20,
        validation=Dataset(SPOTS, MASKS),
        class_weight="balanced",
        augment=Augment(flip_horizontal=True),
        early_stopping=EarlyStopping(20, "iou"),
    )
    assert cnn.evaluate(Dataset(SPOTS, MASKS)).iou == max(history.validation_iou) > 0.9
    assert history.accuracy[-1] > 0.93


def test_a_turned_mask_holds_only_its_own_classes():
    def note(outputs, targets):
        seen.update(np.unique(targets).tolist())
        return 0, np.zeros_like(outputs)

    seen, cnn = set(), CNN(unet(Layer.buildPixelOutputLayer(9)), loss=note)
    cnn.train(Dataset(SPOTS, 8 * MASKS), 1, augment=Augment(rotation=30, zoom=0.2, contrast=0.5))
    assert seen == {0, 8}


def test_the_figures_of_masks():
    cnn = CNN([Layer.buildInputLayer((1, 4), channels=3), Layer.buildActivationLayer("softmax")])
    predicted, actual = [[0, 1, 1, 2], [0, 0, 0, 0]], [[0, 1, 0, -1], [0, 0, 0, 0]]
    result = cnn.evaluate(Dataset(np.eye(3)[predicted], actual))
    assert (result.accuracy, result.iou) == pytest.approx((6 / 7, 0.75))
    background, found, absent = result.by_class()
    assert (background["iou"], background["iou_by_image"]) == pytest.approx((5 / 6, 0.75))
    assert (found["dice"], absent["pixels"]) == pytest.approx((2 / 3, 0))


@pytest.mark.parametrize(
    ("masks", "message"), [(255 * MASKS.astype(int), "hold 255"), (SPOTS, "is no class")]
)
def test_a_mask_that_holds_no_class_numbers_changes_nothing(masks, message):
    cnn = CNN(unet(), seed=0)
    with pytest.raises(ValueError, match=message):
        cnn.train(Dataset(SPOTS, masks), 1)
    assert bits(cnn) == bits(CNN(unet(), seed=0))


@pytest.mark.parametrize(
    ("make", "loss", "message"),
    [
        (regressor, "cross_entropy", "ends in softmax"),
        (regressor, "binary_cross_entropy", "ends in a sigmoid"),
        (plain, "cross_entropy+dice", "is for masks"),
        (lambda: CNN(unet()), "huber", "masks train on"),
        (plain, "mse", "must be one of 'cross_entropy', 'squared_error'"),
    ],
)
def test_a_loss_must_suit_the_last_layer(make, loss, message):
    cnn = make()
    with pytest.raises(ValueError, match=message):
        cnn.loss = loss
    assert cnn.loss == make().loss


def test_a_function_trains_as_the_loss_that_it_spells_out(tmp_path):
    named, own, data = regressor(), regressor(loss=half_squared_error), Dataset(IMAGES, LABELS / 2)
    named.load_state_dict(named.state_dict() | {"0.mean": [50], "0.std": [80]})
    own.load_state_dict(named.state_dict())
    expected = named.train(data, 3, validation=0.2)
    own.train(data, 3, validation=0.2, checkpoint=tmp_path / "run.cnn", callback=lambda *_: True)
    own = pickle.loads(pickle.dumps(copy.copy(own)))
    history = own.train(data, 3, validation=0.2, checkpoint=tmp_path / "run.cnn", resume=True)
    assert own.loss is half_squared_error
    np.testing.assert_allclose(history.batch_loss, expected.batch_loss, rtol=1e-4)
    np.testing.assert_allclose(history.validation_loss, expected.validation_loss, rtol=1e-4)


def test_a_function_gets_labels_of_any_shape_as_they_are():
    def pull_to_corners(outputs, labels):
        return half_squared_error(
            outputs, np.array([[label == "b", label == "c"] for label in labels])
        )

    cnn, data = regressor(2, loss=pull_to_corners), Dataset(IMAGES, np.array([*"abc"])[LABELS])
    cnn.train(data, 30)
    np.testing.assert_array_equal(cnn.forward(IMAGES).round(), np.eye(3)[LABELS, 1:])
    expected = pull_to_corners(cnn.forward(IMAGES), data.labels)[0]
    assert cnn.evaluate(data).loss == pytest.approx(expected)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda y: 1 / 0, ZeroDivisionError, "division"),
        (lambda y: 1.0, TypeError, "a number, its gradient"),
        (
            lambda y: (1.0, y[:, :2]),
            ValueError,
            r"has shape \[20, 2\], but the outputs have \[20, 3\]",
        ),
        (lambda y: (1.0, y * np.nan), DivergedError, "diverged"),
    ],
)
def test_a_function_that_fails_leaves_a_model_that_trains_on(result, error, message):
    cnn = plain(loss=lambda outputs, _: result(outputs))
    with pytest.raises(error, match=message):
        cnn.step(IMAGES[:20], LABELS[:20])
    assert bits(cnn) == bits(plain())
    cnn.loss = None
    assert cnn.train(DATA, 1).loss == plain().train(DATA, 1).loss


def test_steps_are_an_epoch_in_order():
    stepped, trained = (plain(optimizer=optim.Adam(0.01)) for _ in "ab")
    for cnn in (stepped, trained):
        cnn.load_state_dict(cnn.state_dict() | {"0.mean": [50], "0.std": [80]})
    trained.batch_size = 25
    losses = [stepped.step(IMAGES[at : at + 25], LABELS[at : at + 25]) for at in (0, 25, 50)]
    np.testing.assert_allclose(losses, trained.train(DATA, 1, shuffle=False).batch_loss, rtol=1e-5)
    np.testing.assert_allclose(stepped.forward(IMAGES), trained.forward(IMAGES), atol=1e-5)
    assert stepped.batch_size == plain().batch_size


def test_steps_leave_earlier_weights_to_their_readers():
    """Each step reuses an old buffer, which must neither be one in use nor lack a change."""
    layers = [Layer.buildInputLayer(8), conv(batch_norm=True), conv(batch_norm=True)]
    layers.append(Layer.buildOutputLayer(2, activation="softmax"))
    cnn, labels = CNN(layers, optimizer=optim.SGD(0.1), seed=0), np.arange(len(SPOTS)) % 2
    held = []
    for step, frozen in enumerate([()] * 4 + [[1]] * 8 + [[2]] * 4):
        cnn.frozen = frozen
        if step == 9:
            cnn.load_state_dict({key: value / 2 for key, value in cnn.state_dict().items()})
        if step % 5 == 0:
            held.append((cnn._learner.snapshot, cnn.state_dict()))
        fresh = pickle.loads(pickle.dumps(cnn))
        assert cnn.step(SPOTS, labels) == fresh.step(SPOTS, labels)
        np.testing.assert_equal(cnn.state_dict(), fresh.state_dict())
    for snapshot, state in held:
        np.testing.assert_equal(snapshot.native.state(), state)
