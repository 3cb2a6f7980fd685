"""One model among several threads and processes."""

import copy
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import DATA, IMAGES, UNSEEN, bits, modern

from cnnrs import CNN, optim
from cnnrs.errors import BusyError


def shared_out():
    """A model whose work goes to the pool, small as it is."""
    cnn = modern(threads=2)
    cnn._tune(force=["shards"])
    return cnn


def train_and_predict(cnn):
    cnn.train(DATA, 2)
    return bits(cnn), cnn.forward(UNSEEN).tobytes()


def in_child(cnn, results):
    # A pickle does not keep this.
    cnn._tune(force=["shards"])
    results.put(train_and_predict(cnn))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_carries_on_from_its_parents_training(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    cnn, context = shared_out(), multiprocessing.get_context(method)
    train_and_predict(cnn)
    results = context.Queue()
    work = in_child if method == "spawn" else lambda cnn, to: to.put(train_and_predict(cnn))
    child = context.Process(target=work, args=(cnn, results), daemon=True)
    child.start()
    assert results.get(timeout=60) == train_and_predict(cnn)
    child.join()


def test_other_threads_train_to_the_same_bits():
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(train_and_predict, [shared_out() for _ in range(3)]))
    assert results == [train_and_predict(shared_out())] * 3


def test_eight_threads_predict_with_one_model():
    cnn = shared_out()
    cnn.train(DATA, 2)
    # More kinds of call than the plans that a model keeps.
    calls = [(IMAGES[n : 2 * n], layer) for n in (1, 2, 9, 30) for layer in (2, None)]
    expected = [cnn.forward(*call).tobytes() for call in calls]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda call: cnn.forward(*call).tobytes(), calls * 100)
    assert list(answers) == expected * 100


def test_threads_copy_and_inspect_one_idle_model():
    cnn = modern()
    cnn.train(DATA, 2)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: (bits(copy.deepcopy(cnn)), cnn.gradients(DATA)[0]), range(64))
    assert list(answers) == [(bits(cnn), cnn.gradients(DATA)[0])] * 64


def test_bystanders_see_whole_epochs_and_never_disturb_training(tmp_path):
    cnn, undisturbed, enough = modern(optimizer=optim.Adam(0.01)), modern(), threading.Event()
    undisturbed.optimizer = cnn.optimizer
    states, outputs = [bits(cnn)], [cnn.forward(UNSEEN).tobytes()]

    def record(model, _):
        states.append(bits(model))
        outputs.append(model.forward(UNSEEN).tobytes())
        return enough.is_set()

    seen = []
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(cnn.train, DATA, 10**6, callback=record)
        try:
            while not run.done() and len({output for _, output in seen}) < 20:
                cnn.saveModel(path := tmp_path / "model.cnn")
                seen.append((bits(CNN.loadModel(path)), cnn.forward(UNSEEN).tobytes()))
                if len(states) > 1:
                    for call in (cnn.gradients, cnn.trace, lambda data: cnn.train(data, 1)):
                        with pytest.raises(BusyError, match="another thread is training"):
                            call(DATA)
                    with pytest.raises(BusyError):
                        copy.deepcopy(cnn)
        finally:
            enough.set()
    undisturbed.train(DATA, len(run.result()))
    assert bits(cnn) == bits(undisturbed)
    assert all(state in states and output in outputs for state, output in seen)


def test_a_callback_may_look_at_the_model_but_not_replace_it(tmp_path):
    def look(cnn, _):
        cnn.saveModel(tmp_path / "model.cnn")
        assert bits(copy.deepcopy(cnn)) == bits(CNN.loadModel(tmp_path / "model.cnn"))
        assert np.isfinite([cnn.test(UNSEEN), cnn.gradients(DATA)[0]]).all()
        with ThreadPoolExecutor(1) as pool:
            assert len(pool.submit(cnn.predict, UNSEEN).result()) == 30
        for change in [
            lambda: cnn.train(DATA, 1),
            lambda: cnn.load_state_dict(cnn.state_dict()),
            lambda: setattr(cnn, "batch_size", 3),
            lambda: setattr(cnn, "frozen", [1]),
        ]:
            with pytest.raises(BusyError, match="from a callback"):
                change()

    watched, alone = modern(), modern()
    watched.train(DATA, 3, callback=look)
    alone.train(DATA, 3)
    assert bits(watched) == bits(alone)
