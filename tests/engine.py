"""Runs cnnrs on a `Problem` and holds its results to the reference's."""

import warnings

import numpy as np
from agreement import assert_agrees
from hypothesis import strategies as st
from reference import optimizers

from cnnrs import CNN, Dataset, Layer, LayerBuilder, _native, optim

FACTORIES = {
    "input": Layer.buildInputLayer,
    "conv": Layer.buildConvLayer,
    "samp": Layer.buildSampLayer,
    "global_samp": Layer.buildGlobalSampLayer,
    "dense": Layer.buildDenseLayer,
    "dropout": Layer.buildDropoutLayer,
    "residual": Layer.buildResidualLayer,
    "output": Layer.buildOutputLayer,
}
MACHINES = st.fixed_dictionaries(
    {"simd": st.sampled_from(_native.simd_levels()), "threads": st.integers(1, 4)}
)


def to_layer(description):
    """A description's keys are its factory's arguments."""
    arguments = dict(description)
    if description["kind"] == "residual":
        arguments["body"] = [to_layer(layer) for layer in description["body"]]
        arguments["shortcut"] = [to_layer(layer) for layer in description["shortcut"]] or None
    if isinstance(rule := description.get("normalize"), dict):
        arguments["normalize"] = rule["mean"], rule["std"]
    return FACTORIES[arguments.pop("kind")](**arguments)


def to_optim(value):
    """The cnnrs optimiser or schedule for one of the reference's."""
    if type(value).__module__ != optimizers.__name__:
        return value
    arguments = {name: to_optim(argument) for name, argument in vars(value).items()}
    return getattr(optim, type(value).__name__)(**arguments)


def build(layers, batch=50, optimizer=None, simd=None, force=None, threads=None, seed=0):
    builder = LayerBuilder([to_layer(layer) for layer in layers])
    cnn = CNN(builder, batch, optimizer=to_optim(optimizer), seed=seed, threads=threads)
    cnn.check_scale = False
    # Unforced, threads beyond this machine's cores would not be used.
    cnn._tune(simd=simd, force=force or (["shards"] if (threads or 0) > 2 else None))
    return cnn


def load(problem, **settings):
    """A model with the problem's weights."""
    cnn = build(problem.layers, **settings)
    cnn.load_state_dict(problem.state)
    cnn.frozen = problem.frozen
    return cnn


def train(cnn, images, labels, epochs=1, shuffle=False, **options):
    with warnings.catch_warnings():
        # Random labels rightly end with one class predicted for everything.
        warnings.filterwarnings("ignore", message=".*class.*")
        data = Dataset(images, labels)
        return cnn.train(data, epochs, shuffle=shuffle, progress=False, **options)


def without_zeros(layer):
    """The layer with sigmoids for activations, so that a zero after it is dropout's doing."""
    has_choice = "activation" in layer and layer["kind"] != "output"
    return layer | {"activation": "sigmoid"} if has_choice else layer


def adopt_masks(problem):
    """Gives the problem cnnrs's first-epoch dropout masks: a kept cell passes something on."""
    if not problem.masks:
        return
    probe = build([without_zeros(layer) for layer in problem.layers])
    traces = [cnn.trace(problem.images, problem.labels) for cnn in (probe, load(problem))]
    for name in problem.masks:
        at = int(name)
        signs = [(steps[at].output != 0) | (steps[at - 1].delta != 0) for steps in traces]
        problem.masks[name] = signs[0] | signs[1]


def check_forward(problem, **settings):
    """The whole network, for all of the images and for the last alone."""
    cnn = load(problem, **settings)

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


def check_training(problem, batch, optimizer, calls=(1,), options=None, **settings):
    """Every step's loss, and the weights and running statistics after the last."""
    adopt_masks(problem)
    cnn, options = load(problem, batch=batch, optimizer=optimizer, **settings), options or {}
    histories = [train(cnn, problem.images, problem.labels, epochs, **options) for epochs in calls]
    state = cnn.state_dict()
    actual = {key: state[key] for key in problem.state}
    actual["losses"] = np.concatenate([history.batch_loss for history in histories])
    assert_agrees(
        actual, lambda numbers: problem.train(batch, optimizer, calls, numbers, **options)
    )
