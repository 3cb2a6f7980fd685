"""Runs cnnrs on a `Problem` and holds its results to the reference's."""

import warnings

import numpy as np
from agreement import assert_agrees
from hypothesis import strategies as st
from reference import optimizers

from cnnrs import CNN, Dataset, Layer, LayerBuilder, _native, optim

MACHINES = st.fixed_dictionaries(
    {"simd": st.sampled_from(_native.simd_levels()), "threads": st.integers(1, 4)}
)
FORCED = st.lists(st.sampled_from(_native.paths()), unique=True, max_size=4)


def factory_name(kind):
    return f"build{kind.title().replace('_', '')}Layer"


def to_layer(description):
    """Builds a layer as a user would. A description's keys are its factory's arguments."""
    arguments = dict(description)
    kind = arguments.pop("kind")
    wiring = {key: arguments.pop(key, None) for key in ("name", "inputs")}
    if kind == "residual":
        arguments["body"] = [to_layer(layer) for layer in description["body"]]
        arguments["shortcut"] = [to_layer(layer) for layer in description["shortcut"]] or None
    if kind == "norm":
        arguments["kind"] = arguments.pop("norm")
    if isinstance(rule := description.get("normalize"), dict):
        arguments["normalize"] = rule["mean"], rule["std"]
    factory = getattr(Layer, factory_name(kind))
    return LayerBuilder().addLayer(factory(**arguments), **wiring).layers[0]


def key_of(layers, index):
    """A layer's name, if it has one, serves wherever its index does."""
    return layers[index].get("name", index)


def to_optim(value):
    """The cnnrs optimiser or schedule for one of the reference's."""
    if type(value).__module__ != optimizers.__name__:
        return value
    arguments = {name: to_optim(argument) for name, argument in vars(value).items()}
    return getattr(optim, type(value).__name__)(**arguments)


def build(layers, batch=50, optimizer=None, simd=None, force=None, threads=None, **options):
    builder = LayerBuilder([to_layer(layer) for layer in layers])
    cnn = CNN(
        builder, batch, optimizer=to_optim(optimizer), threads=threads, **{"seed": 0} | options
    )
    cnn.check_scale = False
    # Unforced, threads beyond this machine's cores would not be used.
    cnn._tune(simd=simd, force=force or (["shards"] if (threads or 0) > 2 else None))
    return cnn


def load(problem, **settings):
    """A model with the problem's weights."""
    cnn = build(problem.layers, loss=problem.loss, **settings)
    cnn.load_state_dict(problem.state)
    cnn.frozen = [key_of(problem.layers, index) for index in problem.frozen]
    return cnn


def train(cnn, images, labels, epochs=1, shuffle=False, **options):
    with warnings.catch_warnings():
        # Random labels rightly end with one class predicted for everything.
        warnings.filterwarnings("ignore", message=".*class.*")
        data = Dataset(images, labels)
        return cnn.train(data, epochs, shuffle=shuffle, progress=False, **options)


def without_zeros(layer):
    """A layer of the same shape that gives no zeros if it is given none."""
    if layer["kind"] == "dropout":
        return layer | {"rate": 1e-9}
    if layer["kind"] == "pad":
        return layer | {"mode": "edge"}
    if layer["kind"] == "activation":
        return layer | {"activation": "sigmoid", "slope": None}
    return layer | {"activation": "sigmoid"} if "activation" in layer else layer


def adopt_masks(problem):
    """Gives the problem cnnrs's first-epoch dropout masks.

    A mask depends on the layer's place and not on its values, so it is read from a network in which
    that layer alone makes zeros.
    """
    for name, mask in problem.masks.items():
        at = int(name)
        layers = [*map(without_zeros, problem.layers[:at]), *problem.layers[at:]]
        steps = build(layers, loss=problem.loss).trace(problem.images, problem.labels)
        problem.masks[name] = steps[at].output[tuple(map(slice, mask.shape))] != 0


def check_forward(problem, **settings):
    check_outputs(load(problem, **settings), problem)


def check_outputs(cnn, problem):
    """The whole network, for all of the images and for the last alone."""

    def expected(numbers):
        outputs = problem.forward(numbers).outputs[-1]
        return {"many": outputs, "last alone": outputs}

    many = cnn.forward(problem.images)
    # One image's outputs are judged on the scale of them all.
    alone = np.concatenate([many[:-1], cnn.forward(problem.images[-1:])])
    assert_agrees({"many": many, "last alone": alone}, expected)


def check_gradients(problem, **settings):
    adopt_masks(problem)
    loss, gradients = load(problem, **settings).gradients(problem.images, problem.labels)

    def expected(numbers):
        run = problem.backward(numbers)
        return run.gradients | {"loss": run.loss}

    assert_agrees(gradients | {"loss": loss}, expected)


def learned_state(cnn, problem, losses):
    state = cnn.state_dict()
    return {key: state[key] for key in problem.state} | {"losses": np.array(losses)}


def check_training(problem, batch, optimizer, calls=(1,), options=None, **settings):
    """Every step's loss, and the weights and running statistics after the last."""
    adopt_masks(problem)
    cnn, options = load(problem, batch=batch, optimizer=optimizer, **settings), options or {}
    histories = [train(cnn, problem.images, problem.labels, epochs, **options) for epochs in calls]
    assert_agrees(
        learned_state(cnn, problem, np.concatenate([each.batch_loss for each in histories])),
        lambda numbers: problem.train(batch, optimizer, calls, numbers, **options),
    )


def check_steps(problem, optimizer, steps, **settings):
    """`step` takes all of its images as one batch, whatever the model's batch size."""
    adopt_masks(problem)
    cnn = load(problem, batch=3, optimizer=optimizer, **settings)
    losses = [cnn.step(problem.images, problem.labels) for _ in range(steps)]
    assert_agrees(
        learned_state(cnn, problem, losses),
        lambda numbers: problem.train(len(problem.images), optimizer, [1] * steps, numbers),
    )
