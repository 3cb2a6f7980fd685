"""Decides whether float32 results agree with the float64 reference.

Each array must lie within 1e-4 of its largest value. Rounding alone can break that in two ways,
and each is accounted for rather than hidden under a wider tolerance:

- A ReLU's input within rounding of 0, or a near-tie in max-pooling, may fall either way. The
  results must then agree with the reference for some outcome of those decisions. Exact ties are
  not in doubt.
- A result may be the remains of a cancellation, like the gradient of a bias that a later batch
  norm removes. Its error may then be as large as simulated rounding makes the reference's own.
"""

import numpy as np
from reference.network import Exact

TOLERANCE = 1e-4
DOUBTFUL_GAP = 2e-5  # of the largest score in the layer
MOST_DOUBTS = 200
ROUNDING = 4 * np.finfo(np.float32).eps  # of a sum of many products
NOISE_MARGIN = 8  # from the largest error in a few simulations to the largest ever expected
SIMULATIONS = 4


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
    tiny = np.finfo(np.float32).tiny
    return {
        key: np.nan_to_num(np.abs(actual[key] - value), nan=np.inf) / (allowed[key] + tiny)
        for key, value in expected.items()
    }


def within(errors):
    return all(error.max() <= 1 for error in errors.values())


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

    for seed in range(SIMULATIONS):
        for key, value in compute(Noisy(numbers.decisions, seed)).items():
            allowed[key] = max(allowed[key], NOISE_MARGIN * largest(value - expected[key]))
    errors = closest_outcome(numbers, lambda each: excesses(actual, compute(each), allowed))
    wrong = {key: float(f"{error.max():.3g}") for key, error in errors.items() if error.max() > 1}
    assert not wrong, f"errors, as multiples of the allowed error: {wrong}"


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
