"""A loss function in Python that raises, is interrupted, predicts or forks."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import DATA, IMAGES, UNSEEN, bits, modern

from cnnrs import CNN, Dataset, models, optim
from cnnrs.errors import BusyError


class BrokenLossError(Exception):
    pass


def cross_entropy(probabilities, classes):
    truth = np.eye(probabilities.shape[-1])[classes]
    clipped = probabilities.clip(1e-7)
    return -(truth * np.log(clipped)).sum() / classes.size, -truth / clipped / classes.size


def disturbed(call_number, disturbance):
    """Cross-entropy, which does something else first at one of its calls."""
    calls = itertools.count(1)

    def loss(outputs, targets):
        if next(calls) == call_number:
            disturbance()
        return cross_entropy(outputs, targets)

    return loss


def fail():
    raise BrokenLossError


def press_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)


def model(loss):
    cnn = modern(loss=loss, optimizer=optim.Adam(0.01), threads=2)
    cnn._tune(force=["shards"])
    return cnn


FAULTS = pytest.mark.parametrize(
    ("fault", "error"), [(fail, BrokenLossError), (press_ctrl_c, KeyboardInterrupt)]
)


@FAULTS
@pytest.mark.parametrize("call", [CNN.step, CNN.gradients, CNN.trace, CNN.evaluate])
def test_a_call_that_fails_leaves_the_weights_and_the_moments(call, fault, error):
    cnn, untouched = model(disturbed(2, fault)), model(cross_entropy)
    cnn.step(DATA)
    untouched.step(DATA)
    with pytest.raises(error):
        call(cnn, DATA)
    assert bits(cnn) == bits(untouched)
    np.testing.assert_equal(cnn._learner.save().arrays, untouched._learner.save().arrays)


@FAULTS
def test_training_keeps_the_steps_before_the_fault_and_goes_on(fault, error):
    # The first epoch has four steps, and the fault comes in the first of the second.
    cnn, one_epoch = model(disturbed(5, fault)), model(cross_entropy)
    with pytest.raises(error):
        cnn.train(DATA, 3)
    one_epoch.train(DATA, 1)
    assert bits(cnn) == bits(one_epoch)
    cnn.train(DATA, 10)
    assert cnn.test(UNSEEN) == 1


@FAULTS
@pytest.mark.parametrize("call_number", [7, 10], ids=["in a step", "in validation"])
def test_a_run_resumes_to_the_same_bits(fault, error, call_number, tmp_path):
    options = {"validation": UNSEEN, "checkpoint": tmp_path / "run.cnn", "resume": True}
    cnn, unbroken = model(disturbed(call_number, fault)), model(cross_entropy)
    with pytest.raises(error):
        cnn.train(DATA, 3, **options)
    cnn.train(DATA, 3, **options)
    unbroken.train(DATA, 3, validation=UNSEEN)
    assert bits(cnn) == bits(unbroken)


@FAULTS
def test_a_fault_among_tiles_leaves_a_usable_model(fault, error):
    cnn = models.unet(1, 2, size=8, maps=(4, 4), loss=disturbed(2, fault), seed=0)
    images = [IMAGES[0], IMAGES[1, :5], IMAGES[2, :, :7]]
    data = Dataset(images, masks=[image > 100 for image in images])
    with pytest.raises(error):
        cnn.evaluate(data)
    assert np.isfinite([cnn.train(data, 1).loss[0], cnn.evaluate(data).loss]).all()


def test_the_model_predicts_while_its_loss_runs():
    seen = []

    def look():
        with ThreadPoolExecutor(1) as pool:
            seen.extend([pool.submit(cnn.forward, UNSEEN).result(), cnn.forward(UNSEEN)])
        with pytest.raises(BusyError):
            cnn.gradients(DATA)

    cnn, alone = model(disturbed(6, look)), model(cross_entropy)
    cnn.train(DATA, 2)
    alone.train(DATA, 1)
    np.testing.assert_array_equal(seen, [alone.forward(UNSEEN)] * 2)
    alone.train(DATA, 1)
    assert bits(cnn) == bits(alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_that_the_loss_forks_can_predict():
    statuses = []

    def fork():
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                os._exit(len(cnn.predict(UNSEEN)))
            finally:
                os._exit(1)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    cnn, alone = model(disturbed(6, fork)), model(cross_entropy)
    cnn.train(DATA, 2)
    alone.train(DATA, 2)
    assert statuses == [len(UNSEEN)]
    assert bits(cnn) == bits(alone)
