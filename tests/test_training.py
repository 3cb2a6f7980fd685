"""The options of `train`, its history, and what it leaves behind when it fails."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from toys import DATA, IMAGES, LABELS, UNSEEN, bits, modern, plain, run_python, stripes, trained

from cnnrs import CNN, Augment, Dataset, EarlyStopping, Layer, datasets, models, optim
from cnnrs.errors import DivergedError

MISLABELLED = Dataset(UNSEEN.images, (UNSEEN.labels + 1) % 3)


def test_the_history_has_a_figure_for_each_epoch_and_each_step():
    cnn = plain(optimizer=optim.SGD(optim.Step(0.1, 2)))
    history = cnn.train(DATA[:55], 3, validation=UNSEEN)
    assert len(history) == len(history.accuracy) == len(history.seconds) == 3
    assert history.rate == pytest.approx([0.1, 0.1, 0.01])
    steps = np.reshape(history.batch_loss, (3, 6))
    assert history.loss == pytest.approx(np.average(steps, 1, [10, 10, 10, 10, 10, 5]))
    assert history.validation_loss[-1] == cnn.evaluate(UNSEEN).loss
    assert history.validation_accuracy[-1] == cnn.test(UNSEEN)
    assert len(repr(history).splitlines()) == 4


def test_the_seed_decides_every_bit():
    results = []
    for seed in (1, 1, 2):
        cnn = modern(seed=seed)
        cnn.train(DATA, 2, augment=Augment(shift=1))
        results.append(bits(cnn))
    assert results[0] == results[1] != results[2]


def test_moments_and_the_random_stream_carry_on_to_the_next_call():
    whole, parts = (modern(optimizer=optim.Adam(0.01)) for _ in range(2))
    whole.train(DATA, 3)
    for epochs in (1, 0, 2):
        parts.train(DATA, epochs)
    assert bits(parts) == bits(whole)


def test_a_validation_fraction_is_the_datasets_own_split():
    data = Dataset(IMAGES, np.array(["b", "a", "c"])[LABELS])[5:]
    by_fraction, by_hand = plain(), plain()
    training, validation = data.split(0.2)
    for _ in range(2):
        losses = by_fraction.train(data, 2, validation=0.2).validation_loss
        assert losses == by_hand.train(training, 2, validation=validation).validation_loss
    assert bits(by_fraction) == bits(by_hand)
    assert plain().train(DATA, 1, validation=0).validation_loss == []


@pytest.mark.parametrize("monitor", ["loss", "accuracy", "balanced_accuracy"])
def test_early_stopping_restores_the_best_epoch(monitor):
    cnn, seen = modern(optimizer=optim.Adam(0.01)), []
    history = cnn.train(
        DATA,
        50,
        validation=MISLABELLED,
        early_stopping=EarlyStopping(2, monitor),
        callback=lambda model, _: seen.append(bits(model)),
    )
    values = getattr(history, f"validation_{monitor}")
    assert history.best_epoch == (np.argmin if monitor == "loss" else np.argmax)(values)
    assert len(history) == history.best_epoch + 3
    assert bits(cnn) == seen[history.best_epoch] != seen[-1]


def test_a_gain_below_min_delta_is_none():
    stopping = EarlyStopping(1, min_delta=10)
    assert len(plain().train(DATA, 5, validation=UNSEEN, early_stopping=stopping)) == 2


@pytest.mark.parametrize(("answer", "epochs"), [(True, 1), (np.True_, 1), (None, 3), (17, 3)])
def test_only_a_true_from_the_callback_stops_the_run(answer, epochs):
    assert (
        len(plain(optimizer=optim.Adam(0.02)).train(DATA, 3, callback=lambda *_: answer)) == epochs
    )


def test_a_callback_may_change_the_optimiser():
    def halve(cnn, history):
        cnn.optimizer = optim.Adam(history.rate[-1] / 2)

    assert plain(optimizer=optim.Adam(0.04)).train(DATA, 3, callback=halve).rate == [
        0.04,
        0.02,
        0.01,
    ]


def test_class_weights_are_matched_by_label():
    rows = np.r_[0:60:3, 1:30:3, 2:15:3]
    data = Dataset(IMAGES, np.array(["a", "b", "c"])[LABELS])[rows]
    by_label = {"c": 35 / 15, "a": 35 / 60, "b": 35 / 30}
    results = []
    for weight in (None, "balanced", by_label, pd.Series(by_label), sorted(by_label.values())):
        cnn = plain()
        cnn.train(data, 5, class_weight=weight)
        results.append(bits(cnn))
    assert results[0] != results[1]
    assert all(result == results[1] for result in results[2:])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": (IMAGES, LABELS)}, TypeError, r"Dataset\(images, labels\)"),
        ({"data": Dataset(IMAGES[:, 1:], LABELS)}, ValueError, r"\(60, 7, 8\)"),
        ({"epochs": 1.5}, TypeError, "epochs must be an integer"),
        ({"epochs": -1}, ValueError, "epochs must be at least 0"),
        ({"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ({"validation": (IMAGES, LABELS)}, TypeError, "validation must be a Dataset"),
        ({"validation": 20}, ValueError, "validation must be a fraction below 1"),
        ({"validation": Dataset(IMAGES / 255, LABELS)}, ValueError, "validation: unknown label 0"),
        ({"label_smoothing": "0.1"}, TypeError, "label_smoothing must be a number"),
        ({"label_smoothing": 1}, ValueError, "label_smoothing must be at least 0 and below 1"),
        ({"clip_norm": 0}, ValueError, "clip_norm must be positive"),
        ({"class_weight": {"d": 1}}, ValueError, "unknown label 'd'"),
        ({"class_weight": []}, ValueError, "0 weights for 3 classes"),
        ({"class_weight": [0, 0, 0]}, ValueError, "0 for every class"),
        ({"class_weight": [1, 1, -1]}, ValueError, "none negative"),
        ({"augment": True}, TypeError, r"augment must be a cnnrs\.Augment"),
        ({"augment": Augment(shift=8)}, ValueError, "smaller than the 8×8×1 images"),
        ({"early_stopping": EarlyStopping()}, ValueError, "needs validation="),
        ({"callback": [print]}, TypeError, "callback must be a function"),
        ({"resume": True}, ValueError, "needs the checkpoint="),
        ({"checkpoint": True}, TypeError, "checkpoint must be a file's path"),
    ],
)
def test_a_failed_call_fits_and_changes_nothing(options, error, message):
    cnn = modern()
    other = Dataset(IMAGES / 255, np.array(["a", "b", "c"])[LABELS])
    with pytest.raises(error, match=message):
        cnn.train(**{"data": other, "epochs": 1, **options})
    fresh = modern()
    for model in (cnn, fresh):
        model.train(DATA, 3)
    assert pickle.dumps(cnn) == pickle.dumps(fresh)


def test_divergence_says_when_and_keeps_finite_weights():
    cnn = plain(optimizer=optim.SGD(1e30))
    with pytest.raises(DivergedError, match=r"epoch 1, at step \d.*Try a lower rate"):
        cnn.train(DATA, 5)
    assert all(np.isfinite(array).all() for array in cnn.state_dict().values())


def test_divergence_in_an_epochs_last_step_is_found_by_validation(tmp_path):
    with pytest.raises(DivergedError, match="epoch 1: the validation loss"):
        plain(optimizer=optim.SGD(1e30)).train(
            DATA[:10], 1, validation=UNSEEN, checkpoint=tmp_path / "run.cnn"
        )


def test_one_class_for_everything_is_reported_at_the_callers_line():
    blank = Dataset(np.zeros((60, 8, 8)), np.where(LABELS == 0, "rare", "usual"))
    with pytest.warns(UserWarning, match="one class, 'usual', predicted for everything") as caught:
        plain(2).train(blank, 9)
    assert caught[0].filename == __file__


def test_a_rare_class_that_was_learned_is_not_reported():
    images, _ = stripes(3000, 1)
    labels = np.arange(3000) % 500 == 123
    images[labels, 6] += 150
    with warnings.catch_warnings(action="error"):
        assert trained(labels, 2, images=images, epochs=4).predict(images).any()
        trained(np.zeros(60, int), epochs=1)


@pytest.mark.filterwarnings("ignore:training ended with one class")
@pytest.mark.parametrize(
    "data", [DATA[:17], DATA[:1], DATA[LABELS == 0], Dataset(np.full((17, 8, 8), 9), LABELS[:17])]
)
def test_awkward_batches_train_without_nan(data):
    layers = [*modern().layers[:-1], Layer.buildDenseLayer(5, batch_norm=True)]
    cnn = CNN([*layers, Layer.buildOutputLayer(3)], 16, seed=0)
    assert np.isfinite(cnn.train(data, 3).batch_loss).all()
    assert np.isfinite(cnn.forward(data)).all()


def test_running_statistics_are_right_after_a_few_steps():
    cnn = modern()
    cnn.train(DATA, 6)
    as_in_training = cnn.trace(DATA)[2].output
    assert np.abs(cnn.forward(DATA, 2) - as_in_training).mean() < 0.05 * as_in_training.std()


def test_progress_is_quiet_unless_asked_for(capsys, monkeypatch):
    plain().train(DATA, 2)
    assert capsys.readouterr() == ("", "")
    plain().train(DATA, 2, progress=True)
    output, errors = capsys.readouterr()
    assert output == ""
    assert "epoch 2/2  loss" in errors
    for stream in (None, object()):
        monkeypatch.setattr("sys.stderr", stream)
        assert len(plain().train(DATA, 2)) == 2


def test_a_saved_model_keeps_its_curves_and_the_same_training_writes_the_same_file(tmp_path):
    data = datasets.mnist_sample()[1][:200]
    for name in "ab":
        cnn = CNN(models.lenet5(), seed=0)
        assert cnn.history is None
        history = cnn.train(data, 2, validation=0.2)
        cnn.saveModel(tmp_path / name)
    kept = CNN.loadModel(tmp_path / "b").history
    assert (kept.loss, kept.validation_accuracy) == (history.loss, history.validation_accuracy)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("variable", ["TQDM_DISABLE", "TQDM_ASCII"])
def test_tqdm_s_variables_do_not_stop_training(variable, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert run_python("print(len(plain().train(DATA, 2, progress=True)))") == ["2"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("learning_rate", "cnn.optimizer = "),
        ("lr", "cnn.optimizer = "),
        ("batchSize", "Set cnn.batch_size"),
        ("epochs", "Pass it to train"),
        ("classes", r"CNN\(layers, classes="),
        ("train", "The settings are optimizer, "),
        ("colour", "The settings are optimizer, "),
    ],
)
def test_only_a_setting_can_be_set(name, advice):
    with pytest.raises(AttributeError, match=f"{name} is not a setting.*{advice}"):
        setattr(plain(), name, 0.1)


def test_a_subclass_may_have_attributes_of_its_own():
    class Named(CNN):
        pass

    cnn = Named(plain().layers)
    cnn.name, cnn.batch_size = "mine", 7
    assert (cnn.name, cnn.batch_size) == ("mine", 7)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: optim.Adam(lr=0.01), r"Adam\(rate=0.01\)"),
        (lambda: optim.SGD([], learning_rate=0.1, momentum=0.9), r"SGD\(rate=0.1\)"),
        (lambda: optim.OneCycle(max_lr=0.1), r"OneCycle\(peak=0.1\)"),
    ],
)
def test_another_library_s_name_for_the_rate_is_answered(make, advice):
    with pytest.raises(TypeError, match=advice):
        make()
