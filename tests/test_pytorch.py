"""The reference and cnnrs against PyTorch itself, where it is installed."""

import numpy as np
import pytest
from agreement import assert_agrees, assert_close
from engine import load, train
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Problem
from reference import optimizers
from strategies import SEEDS, conv, dense, input_layer, networks, output, residual, samp

torch = pytest.importorskip("torch")
torch_model = pytest.importorskip("torch_model")

BATCH = 4
EVERY_LAYER = [
    input_layer((13, 12), 3),
    conv(8, (3, 3), "relu", padding=(1, 1), batch_norm=True),
    samp((3, 3), "max", (2, 2), (1, 1)),
    conv(8, (2, 3), "silu", padding="same", groups=8),
    residual(
        [conv(6, (3, 3), "leaky_relu", (2, 2), "same", groups=2), conv(12, (1, 1), "linear")],
        [conv(12, (1, 1), "linear", (2, 2), batch_norm=True)],
        "tanh",
    ),
    samp((2, 2), "mean", (1, 1), (1, 1)),
    {"kind": "global_samp", "mode": "mean"},
    dense(7, "sigmoid"),
    output(4, "softmax"),
]


def scheduler(optimizer, schedule, steps, steps_an_epoch):
    schedulers = torch.optim.lr_scheduler
    match schedule:
        case optimizers.OneCycle(peak, pct_start, div_factor, final_div_factor):
            shape = {"div_factor": div_factor, "final_div_factor": final_div_factor}
            shape |= {"pct_start": pct_start, "anneal_strategy": "linear", "cycle_momentum": False}
            return schedulers.OneCycleLR(optimizer, peak, steps, **shape)
        case optimizers.Cosine(_, eta_min):
            return schedulers.CosineAnnealingLR(optimizer, steps, eta_min)
        case optimizers.Step(_, step_size, gamma):
            return schedulers.StepLR(optimizer, step_size * steps_an_epoch, gamma)
    return schedulers.ConstantLR(optimizer, factor=1)


class PyTorch:
    """A problem in PyTorch, in float64."""

    def __init__(self, problem, pool_first=False):
        self.problem = problem
        self.model = torch_model.build_module(problem.layers, pool_first).double()
        state = {key: torch.tensor(value) for key, value in problem.state.items()}
        self.model.load_state_dict(self.model.state_dict() | state)

    def loss(self, rows=slice(None), label_smoothing=0.0, class_weight=None):
        outputs = self.model(torch.tensor(self.problem.images[rows]).permute(0, 3, 1, 2))
        labels = torch.tensor(self.problem.labels[rows])
        if self.problem.layers[-1]["activation"] == "softmax":
            # PyTorch's own `weight` goes by each smoothed term's class, and ours by the sample's.
            weights = torch.tensor(class_weight or [1] * self.problem.classes).double()[labels]
            losses = torch.nn.functional.cross_entropy(
                outputs, labels, reduction="none", label_smoothing=label_smoothing
            )
            return (losses * weights).sum() / weights.sum()
        if self.problem.classes:
            labels = torch.eye(self.problem.classes).double()[labels, -outputs.shape[1] :]
        return torch_model.half_squared_error(
            outputs.movedim(1, -1) if outputs.dim() == 4 else outputs, labels
        )

    def gradients(self):
        (loss := self.loss()).backward()
        gradients = {key: value.grad.numpy() for key, value in self.model.named_parameters()}
        return gradients | {"loss": loss.item()}

    def train(self, description, epochs, clip_norm=None, **options):
        arguments, losses = dict(vars(description)), []
        schedule = arguments.pop("rate")
        rate = schedule if np.isscalar(schedule) else getattr(schedule, "rate", 1)
        method = getattr(torch.optim, type(description).__name__)
        optimizer = method(self.model.parameters(), rate, **arguments)
        batches = [slice(row, row + BATCH) for row in range(0, len(self.problem.images), BATCH)]
        rates = scheduler(optimizer, schedule, epochs * len(batches), len(batches))
        for rows in batches * epochs:
            optimizer.zero_grad()
            (loss := self.loss(rows, **options)).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), clip_norm or np.inf)
            optimizer.step()
            rates.step()
            losses.append(loss.item())
        state = self.model.state_dict()
        return {key: state[key].numpy() for key in self.problem.state} | {"losses": losses}


@settings(max_examples=settings().max_examples // 3)
@given(networks(), st.integers(2, 5), SEEDS, st.booleans())
def test_the_references_gradients(layers, count, seed, pool_first):
    kept = [layer for layer in layers[1:] if layer["kind"] != "dropout"]
    problem = Problem([layers[0] | {"normalize": None}, *kept], count, seed)
    run, expected = problem.backward(), PyTorch(problem, pool_first).gradients()
    actual = run.gradients | {"loss": run.loss}
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=1e-7, atol=1e-9, err_msg=key)


def test_gradients():
    problem = Problem(EVERY_LAYER, 6)
    loss, gradients = load(problem).gradients(problem.images, problem.labels)
    assert_close(gradients | {"loss": loss}, PyTorch(problem).gradients())


@settings(max_examples=settings().max_examples // 10)
@given(SEEDS, st.data())
def test_ten_steps(seed, data):
    problem = Problem(EVERY_LAYER, 5 * BATCH, seed)
    optimizer, options = problem.draw_training(data.draw)
    options["class_weight"] = options["class_weight"] and [0.5, 1, 2, 3]

    def reference(numbers):
        return problem.train(BATCH, optimizer, [2], numbers, **options)

    # PyTorch cannot be told how a near-tie fell, so cnnrs meets it by way of the reference.
    assert_close(reference(None), PyTorch(problem).train(optimizer, 2, **options), 1e-9)
    cnn = load(problem, batch=BATCH, optimizer=optimizer)
    losses = train(cnn, problem.images, problem.labels, 2, **options).batch_loss
    assert_agrees(cnn.state_dict() | {"losses": losses}, reference)
