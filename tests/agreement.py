"""Decides whether float32 results agree with the float64 reference.

Each array must lie within 1e-4 of its largest value. Rounding alone can break that in two ways,
and each is accounted for rather than hidden under a wider tolerance:

- A ReLU's input within rounding of 0, or a near-tie in max-pooling, may fall either way. The
  results must then agree with the reference for some outcome of those decisions. Exact ties are
  not in doubt.
- A result may be the remains of a cancellation, like the gradient of a bias that a later batch
  norm removes. Its error may then be as large as simulated rounding makes the reference's own,
  up to the cap in `widest`.

No other result passes. But some drawn problems cannot tell right from wrong, and Hypothesis is told
to draw others in their place: those whose rounding exceeds the cap, and those that turn on a tie
between computed values, such as the equal rows that follow edge padding. Winograd's method rounds
each of those differently. The rule that the first cell wins has a test with exact arithmetic.
"""

import numpy as np
from hypothesis import currently_in_test_context, reject
from reference.network import Exact

TOLERANCE = 1e-4
MOST_WIDENING = 10
DOUBTFUL_GAP = 2e-5  # of the largest score in the layer
FLOAT64_GAP = 1e-12  # within which the reference's own rounding hides a tie
MOST_DOUBTS = 200
ROUNDING = 4 * np.finfo(np.float32).eps  # of a sum of many products
NOISE_MARGIN = 8  # from the largest error in a few simulations to the largest ever expected
SIMULATIONS = 4
TINY = float(np.finfo(np.float32).tiny)


class Deciding(Exact):
    """Records each decision, notes the doubtful ones, and takes those in `flips` the other way."""

    def __init__(self, flips=()):
        self.flips, self.decisions, self.doubts = flips, [], []

    def choose(self, scores):
        call, winners = len(self.decisions), super().choose(scores)
        gaps = scores.max(-1, keepdims=True) - scores
        limit = DOUBTFUL_GAP * np.abs(scores[np.isfinite(scores)]).max()
        for *place, rival in np.argwhere((gaps > 0) & (gaps < limit)):
            doubt = (call, tuple(place), rival)
            self.doubts.append((gaps[*place, rival] / limit, doubt))
            if doubt in self.flips:
                winners[*place] = rival
        self.decisions.append(winners)
        return winners


class BreakingTies(Exact):
    """Gives each tie to the first cell or the last. Zeros stay exact, so their ties are left."""

    def __init__(self, to_last):
        self.to_last = to_last

    def choose(self, scores):
        best = scores.max(-1, keepdims=True)
        tied = best - scores < FLOAT64_GAP * np.abs(best)
        winners = (
            scores.shape[-1] - 1 - tied[..., ::-1].argmax(-1) if self.to_last else tied.argmax(-1)
        )
        return np.where(tied.any(-1), winners, super().choose(scores))


class Noisy(Exact):
    """Repeats recorded decisions while it disturbs every result as float32 would."""

    def __init__(self, decisions, seed):
        self.decisions, self.rng = iter(decisions), np.random.default_rng(seed)

    def choose(self, scores):
        return next(self.decisions)

    def round(self, values):
        return values * (1 + ROUNDING * self.rng.uniform(-1, 1, values.shape))


def largest(values):
    return np.abs(values).max()


def excesses(actual, expected, allowed):
    """Each array's error, in units of what it is allowed; NaN counts as infinite."""
    return {
        key: np.nan_to_num(np.abs(actual[key] - value), nan=np.inf) / (allowed[key] + TINY)
        for key, value in expected.items()
    }


def within(errors):
    return all(error.max() <= 1 for error in errors.values())


def widest(expected):
    """The cap on each array's allowed error, however much the simulated rounding asks for.

    An array may be off by 0.1% of its largest value. That is less than the slips that these tests
    look for, such as one term in some hundreds left out, or n taken for n - 1. An array that has
    cancelled has no scale of its own, so it may instead be off by the plain tolerance of the
    largest array, which stands for the terms that cancelled. Few problems need more:
    test_strategies.py holds them to 5 in 100.
    """
    overall = max(map(largest, expected.values()))
    return {
        key: TOLERANCE * max(MOST_WIDENING * largest(value), overall)
        for key, value in expected.items()
    }


def rounding_errors(compute, expected, decisions):
    """The largest error that float32 alone should cause in each array."""
    runs = [compute(Noisy(decisions, seed)) for seed in range(SIMULATIONS)]
    return {
        key: NOISE_MARGIN * max(largest(run[key] - value) for run in runs)
        for key, value in expected.items()
    }


def assert_agrees(actual, compute):
    """`compute(numbers)` runs the reference, and gives a dict of arrays like `actual`."""
    numbers = Deciding()
    expected = compute(numbers)
    assert {key: np.shape(value) for key, value in actual.items()} == {
        key: np.shape(value) for key, value in expected.items()
    }
    allowed = {key: TOLERANCE * largest(value) for key, value in expected.items()}
    if within(excesses(actual, expected, allowed)):
        return

    noise, cap = rounding_errors(compute, expected, numbers.decisions), widest(expected)
    allowed = {key: max(allowed[key], noise[key]) for key in expected}
    capped = {key: min(allowed[key], cap[key]) for key in expected}
    errors = closest_outcome(numbers, lambda each: excesses(actual, compute(each), capped))
    wrong = {key: error.max() for key, error in errors.items() if error.max() > 1}
    if not wrong:
        return

    message = "errors, as multiples of the allowed error: "
    message += ", ".join(f"{key} {error:.3g}" for key, error in wrong.items())
    ties = [excesses(compute(BreakingTies(last)), expected, capped) for last in (False, True)]

    def is_undecided(key):
        # Winograd's method leaves the rounding of its neighbours in what should be exactly 0.
        explained = allowed[key] if np.any(expected[key]) else cap[key]
        by_rounding = wrong[key] * (capped[key] + TINY) < explained
        return np.isfinite(actual[key]).all() and (
            by_rounding or any(t[key].max() > 1 for t in ties)
        )

    if all(map(is_undecided, wrong)):
        if currently_in_test_context():
            reject()
        message = f"rounding or a tie leaves the problem undecided; {message}"
    raise AssertionError(message)


def closest_outcome(numbers, errors_with):
    """The errors that remain after keeping each flip of a doubtful decision that lessens them."""

    def distance(errors):
        return sum((error**2).sum() for error in errors.values())

    errors, tried = errors_with(Deciding()), set()
    while not within(errors) and len(tried) < MOST_DOUBTS:
        untried = [(gap, doubt) for gap, doubt in numbers.doubts if doubt not in tried]
        if not untried:
            break
        tried.add(doubt := min(untried)[1])
        flipped = Deciding({*numbers.flips, doubt})
        if distance(flipped_errors := errors_with(flipped)) < distance(errors):
            numbers, errors = flipped, flipped_errors
    return errors


def assert_close(actual, expected, tolerance=TOLERANCE):
    """The plain rule, for dicts of results that have no kinks or cancellation to speak of."""
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert np.shape(actual[key]) == np.shape(value), key
        limit = tolerance * largest(value)
        np.testing.assert_allclose(actual[key], value, rtol=0, atol=limit, err_msg=str(key))
