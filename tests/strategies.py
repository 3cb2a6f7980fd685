"""Hypothesis strategies for networks, as lists of layer descriptions, and for ways to train."""

from descriptions import input_layer
from drawing import WIDTHS
from graphs import Graph
from hypothesis import strategies as st
from reference import optimizers

SEEDS = st.integers(0, 2**16)


def start(draw, sides, channels, widths=WIDTHS, any_size=False):
    """A graph that has its input layer, 2-D or 1-D."""
    flat = st.tuples(st.just(1), sides.map(lambda n: 3 * n - 2))
    size, count = draw(st.tuples(sides, sides) | st.tuples(sides, sides) | flat), draw(channels)
    explicit = {"mean": [0.25 * n for n in range(count)], "std": [0.5 + n for n in range(count)]}
    normalize = draw(st.sampled_from([None, "standard", 2.0, explicit]))
    return Graph(draw, input_layer(size, count, normalize), widths, any_size)


@st.composite
def networks(draw, depth=5, any_size=False):
    """Any layers, wired in any way. With `any_size`, none of them fixes the images' size."""
    graph = start(draw, st.integers(1, 15), st.integers(1, 6), any_size=any_size)
    graph.grow(depth)
    return graph.end()


@st.composite
def networks_around(draw, middle):
    """Networks that hold the layers drawn by `middle(drawing)`, with or without others about."""
    graph = start(draw, st.integers(7, 20), WIDTHS)
    if draw(st.booleans()):
        graph.extend([graph.drawing.conv(stride=[1, 1], padding="same")])
    graph.extend(middle(graph.drawing))
    graph.grow(1)
    return graph.end()


@st.composite
def large_networks(draw):
    """A network and a batch that outgrow a block of work: in pixels, in maps or in images."""
    sides, widths, counts = draw(
        st.sampled_from(
            [
                (st.integers(50, 130), st.integers(3, 20), st.integers(1, 3)),
                (st.integers(4, 9), st.integers(100, 270), st.integers(1, 5)),
                (st.integers(4, 12), st.integers(3, 20), st.integers(60, 300)),
            ]
        )
    )
    graph = start(draw, sides, st.integers(1, 4), widths)
    kernel = [min(3, graph.drawing.size[0]), 3]
    graph.extend([graph.drawing.conv(kernel, [1, 1], grouping=(draw(widths), 1))])
    graph.grow(3)
    return graph.end(), draw(counts)


def schedules(rate):
    return st.one_of(
        st.just(rate),
        st.builds(optimizers.OneCycle, st.just(rate), st.sampled_from([0.15, 0.3, 0.45])),
        st.just(optimizers.OneCycle(rate, 0.4, div_factor=3, final_div_factor=2)),
        st.builds(optimizers.Cosine, st.just(rate), st.sampled_from([0, rate / 4])),
        st.builds(optimizers.Step, st.just(rate), st.integers(1, 2), st.sampled_from([0.1, 0.5])),
    )


def optimizers_for(gradient_norm):
    """Optimisers that move the weights by a few hundredths a step, given the first gradient.

    With its default epsilon, Adam turns the rounding error of a vanishing gradient into a whole
    step, which no reference can follow; that default is tested on gradients that stay clear of 0.
    """
    scale = max(gradient_norm, 1.0)
    plain = {"rate": schedules(0.1 / scale), "weight_decay": st.sampled_from([0, 0.1])}
    momentum = st.sampled_from([0.9, 0.5])
    adaptive = plain | {
        "rate": schedules(0.005),
        "betas": st.sampled_from([(0.9, 0.999), (0.8, 0.95), (0.0, 0.5)]),
        "eps": st.just(1e-3 * scale),
        "amsgrad": st.booleans(),
    }
    return st.one_of(
        st.builds(optimizers.SGD, **plain),
        st.builds(optimizers.SGD, **plain, momentum=momentum, dampening=st.sampled_from([0, 0.3])),
        st.builds(optimizers.SGD, **plain, momentum=momentum, nesterov=st.just(True)),
        st.builds(optimizers.Adam, **adaptive),
        st.builds(optimizers.AdamW, **adaptive),
    )
