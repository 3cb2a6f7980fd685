"""What the drawn networks cannot reach: a fresh model's fitting, defaults, and awkward batches."""

import numpy as np
import pytest
from agreement import assert_agrees, assert_close
from descriptions import conv, dense, dropout, input_layer, output, residual, samp
from engine import build, check_gradients, check_training, load, train
from problems import Problem, float32
from reference import optimizers
from reference.optimizers import SGD

from cnnrs import optim

DROPOUT = dropout(0.25)


def with_batch_norm(last):
    return [
        input_layer((6, 6), 2, "standard"),
        conv(5, (3, 3), "silu", batch_norm=True),
        samp((2, 2), "mean"),
        dense(6, "tanh", batch_norm=True),
        last,
    ]


@pytest.mark.parametrize("classifies", [True, False])
def test_a_fresh_model_fits_its_scales_and_warms_up_its_statistics(classifies):
    layers = with_batch_norm(output(3, "softmax" if classifies else "linear"))
    problem = Problem(layers, 45)
    problem.images = float32(problem.images * [30, 0] + [100, 7])
    labels = problem.labels if classifies else float32(problem.labels * [1, 50, 1000] - 20)
    cnn = build(layers, batch=8, optimizer=SGD(0.02))
    start = cnn.state_dict()
    problem.state = {key: float32(start[key]) for key in problem.state}
    problem.state["0.mean"] = problem.images.mean((0, 1, 2))
    problem.state["0.std"] = np.array([problem.images[..., 0].std(), 1])
    if not classifies:
        problem.state |= {"target.mean": labels.mean(0), "target.std": labels.std(0)}
        problem.labels = (labels - labels.mean(0)) / labels.std(0)

    # 36 steps: past the 28th, where the momentum settles.
    losses = train(cnn, problem.images, labels, 6).batch_loss
    assert_agrees(
        cnn.state_dict() | {"losses": losses},
        lambda numbers: problem.train(8, SGD(0.02), [6], numbers, fresh=True),
    )
    if not classifies:
        expected = cnn.forward(problem.images) * labels.std(0) + labels.mean(0)
        assert_close({"answers": cnn.predict(problem.images)}, {"answers": expected})


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
@pytest.mark.parametrize(
    ("schedule", "arguments"), [("OneCycle", [0.05]), ("Cosine", [0.05]), ("Step", [0.05, 2])]
)
def test_the_defaults_of_optimisers_and_schedules(name, schedule, arguments):
    def made_from(module):
        return getattr(module, name)(getattr(module, schedule)(*arguments))

    problem = Problem([input_layer((2, 2)), dense(5, "tanh"), output(3, "softmax")], 40)
    cnn = load(problem, batch=8, optimizer=made_from(optim))
    losses = train(cnn, problem.images, problem.labels, 5).batch_loss
    expected = problem.train(8, made_from(optimizers), [5])
    assert_close(cnn.state_dict() | {"losses": losses}, expected)


def test_adams_epsilon_damps_tiny_gradients():
    problem = Problem([input_layer((1, 4)), output(2, "softmax")], 8)
    problem.images = float32(problem.images * np.reshape([1, 1e-7, 1e-9, 0], (4, 1)))
    check_training(problem, 8, optimizers.Adam(0.05), [3])


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("oddity", ["last batch of one", "absent class", "constant images"])
def test_awkward_batches_train_to_the_right_finite_weights(oddity, activation):
    problem = Problem(with_batch_norm(output(3, activation)), 9 if "one" in oddity else 8)
    problem.labels = np.arange(len(problem.images)) // 3
    if oddity == "constant images":
        problem.images[:] = 3
    options = {"class_weight": "balanced"} if oddity == "absent class" else {}
    check_training(problem, 4, SGD(0.01), [1], options)

    with_defaults = build(problem.layers, batch=4)
    losses = train(with_defaults, problem.images, problem.labels, 3, **options).batch_loss
    results = [losses, with_defaults.forward(problem.images), *with_defaults.state_dict().values()]
    assert all(np.isfinite(values).all() for values in results)


def test_one_value_a_channel_uses_the_running_statistics_and_keeps_them():
    problem = Problem(with_batch_norm(output(3, "softmax")), 1)
    check_gradients(problem)
    cnn = load(problem, batch=1, optimizer=SGD(0.1))
    train(cnn, problem.images, problem.labels)
    moved = {key for key, value in cnn.state_dict().items() if (value != problem.state[key]).any()}
    assert problem.state.keys() - moved == {"3.norm.running_mean", "3.norm.running_var"}


def test_dropout_keeps_its_share_independently_by_sample_layer_and_seed_not_by_thread():
    def kept(seed, threads):
        cnn = build(layers, seed=seed, threads=threads, force=["shards"])
        steps = cnn.trace(problem.images, problem.labels)
        return np.array([steps[index].output != 0 for index in (1, 3)])

    layers = [input_layer((9, 9), 5), DROPOUT, conv(5, (1, 1), "sigmoid"), DROPOUT]
    layers.append(output(2, "softmax"))
    problem = Problem(layers, 64)
    masks = kept(seed=0, threads=1)
    np.testing.assert_array_equal(kept(seed=0, threads=3), masks)
    assert masks.mean() == pytest.approx(0.75, abs=0.01)
    for other in (kept(seed=1, threads=1), *(np.roll(masks, 1, axis) for axis in range(5))):
        assert (masks & other).mean() == pytest.approx(0.75**2, abs=0.015)


def test_dropout_draws_anew_each_epoch():
    problem = Problem([input_layer((4, 4)), DROPOUT, output(2, "softmax")], 8)
    cnn = load(problem, batch=8, optimizer=SGD(1e-30))
    calls = [train(cnn, problem.images, problem.labels, 2).batch_loss for _ in range(2)]
    assert len(set(np.concatenate(calls))) == 4


def test_dropout_inside_a_residual_block():
    block = residual([conv(3, (3, 3), "sigmoid", padding="same"), DROPOUT], [], "linear")
    problem = Problem([input_layer((5, 5), 3), block, output(2, "softmax")], 6)
    cnn = load(problem)
    steps = cnn.trace(problem.images, problem.labels)
    problem.masks = {"1.body.1": steps[1].output != steps[0].output}
    assert problem.masks["1.body.1"].mean() == pytest.approx(0.75, abs=0.1)
    assert_close(cnn.gradients(problem.images, problem.labels)[1], problem.backward().gradients)
