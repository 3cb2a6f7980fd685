"""The reference and cnnrs against PyTorch itself, where it is installed."""

import descriptions as layer
import numpy as np
import pytest
from agreement import assert_agrees, assert_close
from engine import load, train
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Problem, problems
from reference import optimizers
from reference.wiring import activation_of
from strategies import SEEDS, networks

torch = pytest.importorskip("torch")
torch_model = pytest.importorskip("torch_model")
functional = torch.nn.functional
torch.set_num_threads(1)  # on problems this small, threads only wait for each other

BATCH = 4
EVERY_LAYER = [
    layer.input_layer((13, 12), 3),
    layer.conv(8, (3, 3), "relu", padding=(1, 1), batch_norm=True),
    layer.samp((3, 3), "max", (2, 2), (1, 1)),
    layer.conv(8, (2, 3), "silu", padding="same", groups=8, dilation=(2, 1)) | {"name": "fine"},
    layer.residual(
        [
            layer.conv(6, (3, 3), "leaky_relu", (2, 2), "same", groups=2),
            layer.conv(12, (1, 1), "linear", bias=False),
        ],
        [layer.conv(12, (1, 1), "linear", (2, 2), batch_norm=True)],
        "tanh",
    ),
    layer.norm("layer", "gelu", eps=1e-6),
    layer.transposed_conv(6, (3, 3), "hardswish", (2, 2), (1, 1), output_padding=(0, 1)),
    layer.concat("fine", -1),
    layer.shuffle(2),
    layer.norm("group", groups=2) | {"name": "mixed"},
    layer.global_samp("mean"),
    layer.dense(14, "hardsigmoid"),
    layer.multiply(-1, "mixed"),
    layer.scale(bias=True),
    layer.channel_slice(3, 11),
    layer.add(-1, "fine", activation="elu"),
    layer.norm("batch", momentum=0.3, affine=False),
    layer.activation("leaky_relu", 0.2),
    layer.upsample((1.5, 2), "bilinear"),
    layer.pad([(2, -1), (0, 1)], "reflect"),
    layer.samp((4, 4), "mean", (3, 3), [(1, 2), (0, 3)], count_padding=False),
    layer.dense(12, "sigmoid"),
    layer.reshape((2, 3), 2),
    layer.output(4, "softmax"),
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


def sample_losses(name, outputs, targets):
    """The loss of each row."""
    if name in (None, "squared_error"):
        return functional.mse_loss(outputs, targets, reduction="none").sum(-1) / 2
    elementwise = {
        "absolute_error": functional.l1_loss,
        "huber": functional.huber_loss,
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    }
    return elementwise[name](outputs, targets, reduction="none").mean(-1)


def class_loss(name, outputs, labels, classes, label_smoothing=0.0, class_weight=None):
    """The weighted mean over the samples or the labelled pixels."""
    known = labels >= 0
    # PyTorch's own `weight` goes by each smoothed term's class, and ours by the sample's.
    weights = torch.tensor(class_weight or [1] * classes).double()[labels[known]]
    if name in ("cross_entropy", "cross_entropy+dice"):
        losses = functional.cross_entropy(
            outputs[known].log(), labels[known], reduction="none", label_smoothing=label_smoothing
        )
    else:
        one_hot = functional.one_hot(labels, classes).double()
        targets = one_hot * (1 - label_smoothing) + label_smoothing / classes
        losses = sample_losses(name, outputs, targets[:, -outputs.shape[1] :])
    if name == "cross_entropy+dice":
        images = [dice(y[kept], t[kept]) for y, t, kept in zip(outputs, labels, known, strict=True)]
        losses = losses + torch.stack(images)[known.nonzero()[:, 0]]
    return (losses * weights).sum() / weights.sum()


def dice(chances, labels):
    truth = torch.eye(chances.shape[1])[labels]
    return 1 - ((2 * (chances * truth).sum(0) + 1) / (chances.sum(0) + truth.sum(0) + 1)).mean()


class PyTorch:
    """A problem in PyTorch, in float64."""

    def __init__(self, problem, pool_first=False):
        self.problem, layers = problem, list(problem.layers)
        if problem.loss == "binary_cross_entropy":
            layers[-1] = layers[-1] | {"activation": "linear"}
        self.model = torch_model.build_module(layers, pool_first).double()
        state = {key: torch.tensor(value) for key, value in problem.state.items()}
        self.model.load_state_dict(self.model.state_dict() | state)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Hardsigmoid):
                # Its own backward pass takes 1 / 6 in float32.
                module.forward = lambda x: functional.relu6(x + 3) / 6
        for index in problem.frozen:
            self.model[index].requires_grad_(False).eval()

    def loss(self, rows=slice(None), **options):
        problem = self.problem
        outputs = self.model(torch.tensor(problem.images[rows]).permute(0, 3, 1, 2))
        outputs = outputs.movedim(1, -1)
        labels, name = torch.tensor(problem.labels[rows]), problem.loss
        if activation_of(problem.layers[-1]) == "softmax":
            outputs, name = outputs.softmax(-1), name or "cross_entropy"
        if callable(name):
            loss, gradient = name(outputs.detach().numpy(), labels.numpy())
            return loss + ((outputs - outputs.detach()) * torch.tensor(gradient)).sum()
        if problem.classes:
            return class_loss(name, outputs, labels, problem.classes, **options)
        return sample_losses(name, outputs.flatten(1), labels.double().flatten(1)).mean()

    def gradients(self, **options):
        (loss := self.loss(**options)).backward()
        weights = self.model.named_parameters()
        gradients = {key: value.grad.numpy() for key, value in weights if value.requires_grad}
        return gradients | {"loss": loss.item()}

    def train(self, description, epochs, clip_norm=None, fixed_statistics=False, **options):
        self.model.train(not fixed_statistics)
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


@given(problems(networks(), st.integers(2, 5)), st.booleans(), st.data())
def test_the_references_gradients(problem, pool_first, data):
    """PyTorch's twin takes normalised images, and draws dropout masks of its own."""
    problem.layers = [problem.layers[0] | {"normalize": None}, *problem.layers[1:]]
    for name, mask in problem.masks.items():
        problem.layers[int(name)] = problem.layers[int(name)] | {"rate": 0}
        mask[:] = True
    options = problem.draw_loss_options(data.draw)
    if options.get("class_weight"):
        options["class_weight"] = [0.5 + label for label in range(problem.classes)]
    run, expected = problem.backward(**options), PyTorch(problem, pool_first).gradients(**options)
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
