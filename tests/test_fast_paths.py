"""Each fast path against the reference, with proof from the plan that it was taken."""

import numpy as np
import pytest
from descriptions import add, conv, dense, global_samp, input_layer, multiply, output, samp
from drawing import ACTIVATIONS, WIDTHS
from engine import FORCED, MACHINES, check_forward, check_gradients, check_training, load
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from problems import Problem, problems
from reference.optimizers import SGD
from strategies import networks, networks_around

from cnnrs import _native, models

fewer = settings(max_examples=settings().max_examples // 8)


def plan(problem, training, batch=None, **machine):
    stages = load(problem, **machine).stages(batch or len(problem.images), training=training)
    return "\n".join(stages)


def check_everything(problem, **machine):
    check_forward(problem, **machine)
    check_gradients(problem, **machine)
    # Two steps, so that weights packed for the first must be packed again.
    largest = max(np.abs(gradient).max() for gradient in problem.backward().gradients.values())
    batch = (len(problem.images) + 1) // 2
    check_training(problem, batch, SGD(0.02 / max(largest, 1)), **machine)


def draw_problem(data, middle):
    """With any loss, and nothing frozen."""
    drawn = problems(networks_around(middle), st.integers(1, 7), freezes=False)
    return data.draw(drawn, label="problem")


def ungrouped(drawing):
    return drawing.draw(WIDTHS), 1


@pytest.mark.parametrize("points", [4, 6, 7, 8])
@fewer
@given(MACHINES, st.data())
def test_winograd(points, machine, data):
    def middle(drawing):
        side = drawing.draw(st.integers(2, points - 1))
        flat = drawing.size[0] == 1 or drawing.draw(st.integers(0, 4)) == 4
        return [drawing.conv([1 if flat else side, side], [1, 1], grouping=ungrouped(drawing))]

    problem, path = draw_problem(data, middle), f"winograd{points}"
    for training in (False, True):
        assert path in plan(problem, training, force=[path], **machine)
        assert "winograd" not in plan(problem, training, force=["direct"], **machine)
    check_everything(problem, force=[path], **machine)


@fewer
@given(MACHINES, st.sampled_from([4, 6, 7, 8]), st.integers(1, 2), st.data())
def test_lazy_winograd_kernels(machine, points, stride, data):
    def middle(drawing):
        side = stride * drawing.number(2, 3)
        window = ([1, side], [1, stride]) if drawing.size[0] == 1 else ([side] * 2, [stride] * 2)
        widen = drawing.pointwise(drawing.choice(3, 8, 17, 72))
        return [widen, drawing.conv(*window, grouping=(drawing.choice(9, 16, 32, 80), 1))]

    problem, force = draw_problem(data, middle), ["lazy", f"winograd{points}"]
    assert "lazy" in plan(problem, True, force=force, **machine)
    check_everything(problem, force=force, **machine)


def test_a_very_long_kernel_makes_its_tables_as_it_goes():
    long = conv(3, (1, 401), "tanh", padding="same")
    problem = Problem([input_layer((1, 420), 2), conv(12, (1, 1), "tanh"), long], 2)
    check_forward(problem, force=["direct"])
    check_gradients(problem, force=["direct"])


@fewer
@given(MACHINES, st.integers(1, 8), st.data())
def test_pairs_of_outputs(machine, maps, data):
    def middle(drawing):
        layer = drawing.conv(grouping=(maps, 1), dilation=[1, 1])
        assume(drawing.size[1] % 2 == 0)
        return [layer, drawing.conv()]

    problem = draw_problem(data, middle)
    for training in (False, True):
        assert "pairs" in plan(problem, training, force=["pairs"], **machine)
    check_everything(problem, force=["pairs"], **machine)


@pytest.mark.parametrize("path", ["blocks", "winograd6"])
@fewer
@given(MACHINES, st.integers(2, 3), st.data())
def test_winograd_over_blocks(path, machine, stride, data):
    """A stride turns inputs into blocks, and the path "blocks" turns outputs into blocks too."""

    def middle(drawing):
        side, step = drawing.draw(st.integers(4, 7)), stride - (path == "blocks")
        window = ([1, side], [1, step]) if drawing.size[0] == 1 else ([side] * 2, [step] * 2)
        return [drawing.conv(*window, grouping=ungrouped(drawing))]

    problem = draw_problem(data, middle)
    for training in (False, True):
        stages = plan(problem, training, force=[path], **machine)
        assert ("out of blocks" if path == "blocks" else "into blocks") in stages
    check_everything(problem, force=[path], **machine)


@fewer
@given(MACHINES, st.sampled_from(["direct", "shards", "blocks"]), st.data())
def test_winners_only_backward(machine, other_path, data):
    def middle(drawing):
        layer = drawing.conv(padding="same", grouping=ungrouped(drawing), dilation=[1, 1])
        activation = drawing.draw(st.sampled_from(["relu", "leaky_relu", "sigmoid", "linear"]))
        size = [min(drawing.size[0], drawing.draw(st.integers(1, 3))), 2]
        pool = drawing.window(samp(size, "max"), size, drawing.channels)
        return [layer | {"batch_norm": False, "activation": activation}, pool]

    problem, force = draw_problem(data, middle), ["winners", other_path]
    if problem.layers[2]["kind"] == "conv":
        problem.frozen = [1]  # the path serves a layer that passes no gradient further back
    assert "winners" in plan(problem, True, force=force, **machine)
    check_everything(problem, force=force, **machine)


@pytest.mark.parametrize("multiplier", [1, 2])
@fewer
@given(MACHINES, st.data())
def test_depthwise(multiplier, machine, data):
    def middle(drawing):
        widen = drawing.conv([1, 1], [1, 1], grouping=(drawing.draw(WIDTHS) + 1, 1))
        return [widen, drawing.conv(grouping=(multiplier * drawing.channels, drawing.channels))]

    problem = draw_problem(data, middle)
    stages = plan(problem, True, **machine)
    assert "depthwise" in stages or (multiplier > 1 and "grouped" in stages)
    check_everything(problem, **machine)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("width", [3, 5, 7])
@settings(max_examples=fewer.max_examples // 2)
@given(MACHINES, st.sampled_from([[], ["split"]]), st.data())
def test_sliding_depthwise(width, stride, machine, force, data):
    def middle(drawing):
        # Upsampling gives rows of several tiles.
        layers = [drawing.upsample([1.0, drawing.choice(1.0, 2.0, 4.0)])]
        layers.append(drawing.pointwise(drawing.draw(WIDTHS) + 1))
        kernel = [drawing.choice(width, 1, 2), width]
        strides = [drawing.choice(stride, 1, 3), stride]
        return [*layers, drawing.conv(kernel, strides, grouping=(drawing.channels,) * 2)]

    problem = draw_problem(data, middle)
    for training in (False, True):
        assert "depthwise sliding" in plan(problem, training, force=force, **machine)
    check_everything(problem, force=force, **machine)


@pytest.mark.parametrize("depthwise", [False, True])
@fewer
@given(MACHINES, st.sampled_from(ACTIVATIONS), st.data())
def test_any_activation_is_applied_while_results_are_in_cache(depthwise, machine, name, data):
    def middle(drawing):
        layers = [drawing.pointwise(drawing.draw(WIDTHS) + 9)]
        if depthwise:
            layers.append(drawing.conv([3, 3], [1, 1], grouping=(drawing.channels,) * 2))
        layers[-1] |= {"activation": name, "name": "fused"}
        return [*layers, drawing.pointwise(9)]

    problem, force = draw_problem(data, middle), [] if depthwise else ["direct"]
    index = [layer.get("name") for layer in problem.layers].index("fused")
    assert f"\n{index} activation" not in plan(problem, False, force=force, **machine)
    check_forward(problem, force=force, **machine)


@fewer
@given(MACHINES, st.data())
def test_stretches_of_a_phase_take_blocks_of_their_own(machine, data):
    def middle(drawing):
        return [drawing.conv() | {"batch_norm": False} for _ in range(4)]

    problem, force = draw_problem(data, middle), ["stretches"]
    stages = plan(problem, False, 16, force=force, **machine)
    assert "[1 at a time" in stages
    assert "[3 at a time" in stages
    check_everything(problem, force=force, **machine)


@pytest.mark.parametrize("divided", [[], ["split", "shards"]], ids=["by image", "in parts"])
@settings(max_examples=settings().max_examples // 3)
@given(MACHINES, FORCED, st.data())
def test_bands_of_rows_through_any_layers(divided, machine, force, data):
    def middle(drawing):
        kinds = drawing.conv, drawing.transposed_conv, drawing.samp, drawing.residual, drawing.norm
        return [drawing.choice(*kinds)() for _ in range(3)]

    drawn = problems(networks_around(middle), st.integers(1, 2 if divided else 4))
    problem, force = data.draw(drawn, label="problem"), ["bands", *divided, *force]
    machine = machine | {"threads": machine["threads"] + 2} if divided else machine
    assume("bands" in plan(problem, False, force=force, **machine))
    check_forward(problem, force=force, **machine)
    check_gradients(problem, force=force, **machine)


def inverted_residual(size, channels, kernel, activation, batch_norm):
    """A block of EfficientNet's kind, with squeeze-and-excitation, between two layers."""
    wide, options = 4 * channels, {"batch_norm": batch_norm, "padding": "same"}
    return [
        input_layer(size, 3),
        conv(channels, (3, 3), "tanh", **options),
        conv(wide, (1, 1), activation, **options),
        conv(wide, (kernel, kernel), activation, groups=wide, **options),
        global_samp("mean"),
        conv(wide, (1, 1), "sigmoid"),
        multiply(3, 5),
        conv(channels, (1, 1), "linear", **options),
        add(1, 7),
        global_samp("mean"),
        output(3, "softmax"),
    ]


@fewer
@given(MACHINES, st.sampled_from(["silu", "gelu", "hardswish"]), st.booleans(), st.data())
def test_activations_and_gates_are_computed_again(machine, activation, batch_norm, data):
    size = data.draw(st.tuples(st.integers(2, 11), st.integers(2, 11)), label="size")
    layers = inverted_residual(size, data.draw(st.integers(1, 9)), 3, activation, batch_norm)
    # A shared layer keeps its input.
    force = ["rematerialized", *(path for path in data.draw(FORCED) if path != "shared")]
    problem = Problem(layers, 3)
    stages = plan(problem, True, force=force, **machine)
    assert "multiply rematerialised" in stages
    assert ("activation rematerialised" in stages) != batch_norm
    check_gradients(problem, force=force, **machine)


@fewer
@given(MACHINES, st.sampled_from(["direct", "winograd4"]), st.data())
def test_a_convolution_adds_a_residual_and_an_earlier_gradient(machine, path, data):
    def middle(drawing):
        first = drawing.pointwise(drawing.draw(WIDTHS)) | {"name": "skip"}
        plain = {"activation": "linear", "batch_norm": False}
        body = drawing.conv([drawing.choice(1, 3)] * 2, [1, 1], "same", (drawing.channels, 1))
        return [first, body | plain, add("skip", -1, activation=drawing.function())]

    problem = draw_problem(data, middle)
    if path == "direct":
        stages = plan(problem, True, force=[path], **machine)
        assert "with residual" in stages
        assert "input gradient added" in stages
    check_everything(problem, force=[path], **machine)


@fewer
@given(MACHINES, st.integers(2, 4), st.data())
def test_grouped(machine, groups, data):
    channels, maps = data.draw(st.tuples(st.integers(2, 17), st.integers(2, 17)), label="a group")

    def middle(drawing):
        widen = drawing.conv([1, 1], [1, 1], grouping=(groups * channels, 1))
        return [widen, drawing.conv(grouping=(groups * maps, groups))]

    problem = draw_problem(data, middle)
    # Groups that fill panels need no other layout.
    assert "grouped" in plan(problem, True, **machine) or (channels % 8, maps % 16) == (0, 0)
    check_everything(problem, **machine)


@settings(max_examples=fewer.max_examples * 2)
@given(
    MACHINES,
    st.sampled_from([4, 6, 7, 8]),
    st.sampled_from([[], ["split"], ["lazy"], ["bands"]]),
    st.data(),
)
def test_grouped_winograd(machine, points, other, data):
    """Groups that fill panels, that fill slots, and that are merged in pairs or all together."""

    def middle(drawing):
        channels, maps, merged = drawing.choice((16, 16, 1), (16, 24, 1), (8, 8, 2), (3, 5, 1))
        groups, side = merged * drawing.number(2, 3), drawing.number(2, 3)
        kernel = [1 if drawing.size[0] == 1 else side, side]
        widen = drawing.pointwise(groups * channels)
        grouped = drawing.conv(kernel, [1, 1], grouping=(groups * maps, groups))
        return [widen, grouped | {"name": "grouped"}]

    problem, force = draw_problem(data, middle), [f"winograd{points}", *other]
    index = [layer.get("name") for layer in problem.layers].index("grouped")
    for training in (False, True):
        assert f"{index} winograd{points}" in plan(problem, training, force=force, **machine)
    check_everything(problem, force=force, **machine)


@fewer
@given(MACHINES, st.data())
def test_batch_norm_is_folded_for_prediction(machine, data):
    def middle(drawing):
        return [drawing.conv() | {"batch_norm": True}, drawing.samp("max", tiled=True)]

    problem = draw_problem(data, middle)
    assert "folded" in plan(problem, False, **machine)
    check_forward(problem, **machine)


@fewer
@given(MACHINES, FORCED, st.data())
def test_training_on_fixed_statistics(machine, force, data):
    def middle(drawing):
        first = drawing.choice(drawing.conv, drawing.transposed_conv, drawing.dense)()
        return [first | {"batch_norm": True}, drawing.max_pool()]

    problem = draw_problem(data, middle)
    optimizer, options = problem.draw_training(data.draw, fixing=st.just(True))
    batch = (len(problem.images) + 1) // 2
    check_training(problem, batch, optimizer, options=options, force=force, **machine)


@pytest.mark.parametrize(("path", "training"), [("shared", True), ("split", False)])
@fewer
@given(MACHINES, st.integers(2, 4), st.data())
def test_work_divided_within_a_layer(path, training, machine, threads, data):
    def middle(drawing):
        return [drawing.conv(stride=[1, 1], padding="same", grouping=(33, 1)), drawing.dense(65)]

    problem, machine = draw_problem(data, middle), machine | {"threads": threads}
    assert path in plan(problem, training, 8 if training else 1, force=[path], **machine)
    check_everything(problem, force=[path], **machine)


@settings(max_examples=settings().max_examples // 2)
@given(MACHINES, st.integers(3, 5), FORCED, st.data())
def test_training_on_fewer_images_than_threads(machine, threads, force, data):
    problem = data.draw(problems(networks(), st.integers(1, 2), freezes=False), label="problem")
    machine, force = machine | {"threads": threads}, ["split", "shards", *force]
    assume("whole batch" in plan(problem, True, force=force, **machine))
    check_gradients(problem, force=force, **machine)
    optimizer, options = problem.draw_training(data.draw)
    check_training(problem, 2, optimizer, options=options, force=force, **machine)


@pytest.mark.parametrize(("size", "kernel"), [((40, 36), (3, 3)), ((1, 300), (1, 5))])
def test_winograd_backward_in_bands(size, kernel):
    layers = [
        input_layer(size, 2),
        conv(9, (1, 1), "tanh"),
        conv(9, kernel, "tanh", padding="same"),
    ]
    problem, force = Problem(layers, 2), ["split", "shards", "winograd6"]
    assert "winograd6 start of input gradient" in plan(problem, True, force=force, threads=4)
    check_gradients(problem, force=force, threads=4)


@pytest.mark.parametrize("size", [(9, 9), (9, 10), (10, 9)])
def test_inputs_that_no_block_reaches_get_no_gradient_when_an_image_is_divided(size):
    strided = conv(8, (4, 4), "tanh", stride=(2, 2))
    problem = Problem([input_layer(size, 3), conv(8, (1, 1), "tanh"), strided], 1)
    force = ["winograd4", "split", "shards"]
    assert "out of blocks" in plan(problem, True, force=force, threads=3)
    check_gradients(problem, force=force, threads=3)


@fewer
@given(MACHINES, st.sampled_from([1, 24, 129, 290]), st.data())
def test_a_dense_gradient_streamed_into_the_update(machine, units, data):
    problem = draw_problem(data, lambda drawing: [drawing.dense(units), drawing.dense(9)])
    assert "streamed" in plan(problem, True, force=["shared", "streamed"], **machine)
    check_everything(problem, force=["shared", "streamed"], **machine)


@pytest.mark.parametrize("simd", _native.simd_levels())
@pytest.mark.parametrize("force", [["direct"], ["direct", "winners"]], ids=" ".join)
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize(
    "pool",
    [
        samp((2, 2), "max"),
        samp((3, 2), "max"),
        samp((3, 3), "max", (2, 2), (1, 1)),
        global_samp("max"),
    ],
)
def test_the_first_cell_wins_a_tie(pool, batch_norm, force, simd):
    """Small whole numbers tie often and exactly, from patches that differ."""
    layer = conv(9, (2, 2), "relu", batch_norm=batch_norm)
    problem = Problem([input_layer((8, 9), 2), layer, pool, output(3, "softmax")], 5)
    problem.images = np.sign(problem.images)
    problem.state["1.weight"] = np.sign(problem.state["1.weight"])
    if not batch_norm:
        problem.state["1.bias"][:] = 0.5
    check_gradients(problem, force=force, simd=simd)


def described(builder):
    return [layer.to_dict() for layer in builder.layers]


WIDE_DENSE = [input_layer((16, 16), 4), dense(1024, "relu"), output(10, "softmax")]


@pytest.mark.parametrize(
    ("layers", "in_training", "in_prediction"),
    [
        pytest.param(described(models.classic()), ["pairs", "winograd"], ["pairs"], id="classic"),
        pytest.param(described(models.lenet5()), ["winners"], [], id="lenet5"),
        pytest.param(described(models.convnet()), ["winners"], ["winograd"], id="convnet"),
        pytest.param(described(models.vgg()), ["winograd"], ["winograd", "folded"], id="vgg"),
        pytest.param(described(models.small_resnet()), ["winograd"], ["folded"], id="resnet"),
        pytest.param(
            inverted_residual((88, 80), 16, 5, "silu", batch_norm=False),
            ["bands", "prefetched", "multiply rematerialised", "activation rematerialised"],
            ["bands", "with residual"],
            id="inverted residual",
        ),
        pytest.param(WIDE_DENSE, ["shared", "streamed"], [], id="wide dense"),
    ],
)
def test_real_networks_take_fast_paths_unasked(layers, in_training, in_prediction):
    problem = Problem(layers, 4)
    for training, paths in ((True, in_training), (False, in_prediction)):
        stages = plan(problem, training, threads=2)
        assert [path for path in paths if path not in stages] == []
    check_forward(problem, threads=2)
    check_gradients(problem, threads=2)
