"""A resumed run, a pickle and a copy all carry on to the same bits."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from toys import DATA, IMAGES, LABELS, UNSEEN, bits, modern, plain

from cnnrs import CNN, Augment, Dataset, EarlyStopping, optim
from cnnrs.training import run

MISLABELLED = Dataset(UNSEEN.images, (UNSEEN.labels + 1) % 3)
SHAKEN = Augment(shift=1, flip_horizontal=True, rotation=10, contrast=0.2, cutout=2)


class PowerCutError(Exception):
    pass


def slow_down(cnn, history):
    cnn.optimizer = optim.Adam(0.02 / (1 + len(history)))


def frozen_body(**options):
    cnn = modern(**options)
    cnn.frozen = [1, 2]
    return cnn


RUNS = {
    "defaults": (modern, {}),
    "augmented": (modern, {"augment": SHAKEN, "validation": 0.2, "label_smoothing": 0.1}),
    "stopped early": (modern, {"validation": MISLABELLED, "early_stopping": EarlyStopping(3)}),
    "momentum": (lambda **o: modern(optimizer=optim.SGD(optim.Cosine(0.05), 0.9), **o), {}),
    "amsgrad": (lambda **o: modern(optimizer=optim.Adam(0.01, amsgrad=True), **o), {}),
    "cached features": (frozen_body, {"validation": 0.2, "clip_norm": 1}),
    "a callback's rate": (modern, {"callback": slow_down}),
}


@pytest.mark.filterwarnings("ignore:training ended with one class")
@pytest.mark.parametrize("same_object", [False, True])
@pytest.mark.parametrize(("make", "options"), RUNS.values(), ids=RUNS)
def test_a_run_resumed_after_every_epoch_ends_on_the_same_bits(
    make, options, same_object, tmp_path
):
    def then_stop(cnn, history):
        options.get("callback", lambda *_: None)(cnn, history)
        return True

    unbroken, cnn = make(), make()
    expected = unbroken.train(DATA, 6, **options)
    resuming = options | {"checkpoint": tmp_path / "run.cnn", "resume": True, "callback": then_stop}
    for epoch in range(len(expected) + 1):
        cnn = cnn if same_object or epoch == 0 else make()
        history = cnn.train(DATA, 6, **resuming)
        assert len(history) == min(epoch + 1, len(expected))
    assert bits(cnn) == bits(unbroken)
    assert vars(history) | {"seconds": 0} == vars(expected) | {"seconds": 0}
    for model in (cnn, unbroken):
        model.train(UNSEEN, 1)
    assert bits(cnn) == bits(unbroken)


@pytest.fixture
def checkpoint(tmp_path):
    def cut(_, history):
        if len(history) == 2:
            raise PowerCutError

    with pytest.raises(PowerCutError):
        modern(threads=1).train(DATA, 4, checkpoint=tmp_path / "run.cnn", callback=cut)
    return tmp_path / "run.cnn"


def test_a_checkpoint_is_a_model_that_can_resume_its_run(checkpoint):
    cnn, unbroken = CNN.loadModel(checkpoint), modern(threads=1)
    cnn.threads = 1
    unbroken.train(DATA, 4)
    assert len(cnn.train(Dataset(IMAGES * 1.0, LABELS), 4, checkpoint=checkpoint, resume=True)) == 4
    assert bits(cnn) == bits(unbroken)
    assert cnn.threads == 1


@pytest.mark.parametrize(
    ("make", "options", "difference"),
    [
        (modern, {"epochs": 5}, "epochs"),
        (modern, {"data": DATA[1:]}, "data"),
        (modern, {"data": Dataset(IMAGES // 2, LABELS)}, "data"),
        (modern, {"data": Dataset(IMAGES, LABELS + 1)}, "classes"),
        (modern, {"augment": SHAKEN}, "augment"),
        (modern, {"validation": UNSEEN}, "validation"),
        (lambda: modern(optimizer=optim.SGD(0.1)), {}, "optimizer"),
        (frozen_body, {}, "frozen"),
        (plain, {}, "layers, batch_size, starting weights"),
    ],
)
def test_another_run_is_not_resumed_and_nothing_changes(checkpoint, make, options, difference):
    cnn, content = make(), checkpoint.read_bytes()
    with pytest.raises(ValueError, match=rf"run\.cnn: .* differs in: {difference}\."):
        cnn.train(**{"data": DATA, "epochs": 4, **options}, checkpoint=checkpoint, resume=True)
    assert pickle.dumps(cnn) == pickle.dumps(make())
    assert checkpoint.read_bytes() == content


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "damaged or cut short"),
        (lambda path: path.write_bytes(b""), "damaged or cut short"),
        (lambda path: CNN.loadModel(path).saveModel(path), "a model, not a checkpoint"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_not_overwritten(checkpoint, spoil, message):
    spoil(checkpoint)
    cnn, content = modern(), checkpoint.read_bytes()
    with pytest.raises(ValueError, match=rf"run\.cnn: .*{message}"):
        cnn.train(DATA, 4, checkpoint=checkpoint, resume=True)
    assert pickle.dumps(cnn) == pickle.dumps(modern())
    assert checkpoint.read_bytes() == content


@pytest.mark.parametrize("epochs", [0, 2])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent_and_trains_on_to_the_same_bits(clone, epochs):
    cnn = modern(optimizer=optim.Adam(0.01), threads=3, classes=["0", "1", "2"], check_scale=False)
    cnn.frozen = [2]
    cnn.train(DATA, epochs)
    twin, before = clone(cnn), bits(cnn)
    for name in ("threads", "optimizer", "frozen", "classes", "check_scale"):
        assert getattr(twin, name) == getattr(cnn, name)
    twin.train(DATA, 2, augment=SHAKEN)
    assert bits(cnn) == before
    cnn.train(DATA, 2, augment=SHAKEN)
    assert bits(cnn) == bits(twin)
    np.testing.assert_array_equal(cnn.forward(UNSEEN), twin.forward(UNSEEN))


def test_a_saved_model_keeps_its_frozen_layers(tmp_path):
    cnn, path = frozen_body(), tmp_path / "model.cnn"
    cnn.train(DATA, 2)
    cnn.saveModel(path)
    loaded = CNN.loadModel(path)
    assert loaded.frozen == (1, 2)
    loaded.train(DATA, 2)
    np.testing.assert_array_equal(loaded.state_dict()["1.weight"], cnn.state_dict()["1.weight"])
    assert bits(loaded) != bits(cnn)
    loaded.frozen = ()
    loaded.saveModel(path)
    assert CNN.loadModel(path).frozen == ()


def stop(*_):
    return True


def with_weights(seed, source):
    cnn = modern(seed=seed)
    cnn.load_state_dict(modern(seed=source).state_dict())
    return cnn


def with_body(source):
    return modern(seed=source).with_output(modern().layers[-1])


def pretrained(seed, epochs):
    cnn = modern(seed=seed)
    cnn.train(DATA, epochs)
    return cnn


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (modern, lambda: modern(seed=1), "seed, starting weights"),
        (modern, lambda: modern(seed=None), "seed, starting weights"),
        (lambda: with_weights(0, 5), lambda: with_weights(1, 5), "seed"),
        (lambda: with_weights(0, 5), lambda: with_weights(0, 6), "starting weights"),
        (lambda: with_weights(None, 5), lambda: with_weights(None, 6), "starting weights"),
        (lambda: with_body(5), lambda: with_body(6), "starting weights"),
        (lambda: pretrained(0, 1), lambda: pretrained(0, 2), "starting weights"),
    ],
)
def test_a_run_from_another_start_is_not_resumed(first, second, difference, tmp_path):
    options = {"checkpoint": tmp_path / "run.cnn", "resume": True, "callback": stop}
    first().train(DATA, 3, **options)
    with pytest.raises(ValueError, match=rf"differs in: {difference}\."):
        second().train(DATA, 3, **options)
    assert len(first().train(DATA, 3, **options)) == 2


@pytest.mark.parametrize(
    "make",
    [lambda: modern(seed=None), lambda: with_body(5), lambda: copy.copy(modern(seed=None))],
)
def test_a_script_without_a_seed_resumes_each_of_its_runs(make, tmp_path):
    def script():
        cnn = make()
        cnn.train(DATA, 2, checkpoint=tmp_path / "first.cnn", resume=True)
        return cnn.train(UNSEEN, 3, checkpoint=tmp_path / "second.cnn", resume=True, callback=stop)

    assert [len(script()) for _ in range(3)] == [1, 2, 3]


def test_a_model_that_has_left_a_run_does_not_resume_it(tmp_path):
    options = {"checkpoint": tmp_path / "run.cnn", "resume": True, "callback": stop}
    (cnn := modern()).train(DATA, 4, **options)
    behind, reloaded, retrained = (copy.copy(cnn) for _ in range(3))
    cnn.train(DATA, 4, **options)
    reloaded.load_state_dict(modern(seed=1).state_dict())
    retrained.train(UNSEEN, 1)
    for other in (reloaded, retrained):
        with pytest.raises(ValueError, match="starting weights"):
            other.train(DATA, 4, **options)
    assert len(behind.train(DATA, 4, **options)) == 3


@pytest.mark.parametrize("side", ["data", "validation"])
@pytest.mark.parametrize("part", ["images", "targets"])
def test_one_changed_value_makes_another_run(side, part, tmp_path):
    arrays = {"images": IMAGES.copy(), "targets": np.column_stack([LABELS, LABELS]) * 1.5}

    def train():
        data = {"data": Dataset(IMAGES, np.ones((60, 2))), side: Dataset(*arrays.values())}
        plain(2, "linear").train(**data, epochs=1, checkpoint=tmp_path / "run.cnn", resume=True)

    train()
    arrays[part][31, 1] += 1
    with pytest.raises(ValueError, match=rf"differs in: {side}\."):
        train()


def test_a_share_of_the_time_passes_over_epochs_but_keeps_the_latest(tmp_path):
    options = {"checkpoint": (path := tmp_path / "run.cnn"), "checkpoint_share": 1e-9}
    contents = set()

    def cut(_, history):
        contents.add(path.read_bytes())
        if len(history) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        modern().train(DATA, 5, callback=cut, **options)
    assert len(contents) == 1
    cnn, unbroken, epochs = modern(), modern(), []
    cnn.train(DATA, 5, resume=True, callback=lambda _, h: epochs.append(len(h)), **options)
    unbroken.train(DATA, 5)
    assert epochs == [4, 5]
    assert bits(cnn) == bits(unbroken) == bits(CNN.loadModel(path))


def test_ctrl_c_within_an_epoch_leaves_a_checkpoint_of_a_whole_one(tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path / "run.cnn", "checkpoint_share": 1e-9, "validation": UNSEEN}
    validate, calls = run.Run._validate, itertools.count(1)

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(run.Run, "_validate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        (cnn := modern()).train(DATA, 5, **options)
    cnn.train(DATA, 5, resume=True, **options)
    (unbroken := modern()).train(DATA, 5)
    assert bits(cnn) == bits(unbroken)
