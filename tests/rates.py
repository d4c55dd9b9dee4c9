"""The papers' thresholds, in float64. Each takes the arms' counts, the pairs that share the risk, and the risk."""

import numpy as np
from scipy import optimize, special


def inverse_of_h(x):
    """The u >= 1 with u - log u = x."""
    return -special.lambertw(-np.exp(-x), -1).real


def any_family(n, pairs, delta):
    """Kaufmann and Koolen (2021), Theorem 7, for two arms."""
    y = (inverse_of_h(1 + np.log(pairs / delta) / 2) + np.log(2 * special.zeta(2))) / 2
    u, knee = inverse_of_h(y), 1 / np.log(1.5)
    calibration = 2 * (np.exp(1 / u) * u if y >= knee - np.log(knee) else 1.5 * (y - np.log(np.log(1.5))))
    return 6 * np.log(1 + np.log(n.sum(-1) / 2)) + 2 * calibration


def gaussian(n, pairs, delta):
    """Their Theorem 9."""

    def bound(rate):
        g = 2 * rate - 2 * rate * np.log(4 * rate) + np.log(special.zeta(2 * rate)) - np.log(1 - rate) / 2
        return (g + np.log(pairs / delta) / 2) / rate

    return 4 * np.log(4 + np.log(n.sum(-1) / 2)) + 2 * optimize.minimize_scalar(bound, bounds=(0.5, 1)).fun


def lucb_round(n):
    """A round is a pair of pulls, after one of each arm. The union bound needs it to be at least each count."""
    return np.maximum((n.sum(-1) - n.shape[-1]) / 2 + 1, n.max(-1))


def published(n, pairs, delta):
    x = 405.5 * n.shape[-1] * lucb_round(n) ** 1.1 / delta
    return np.log(x) + np.log(np.log(x))


RATES = {
    "bernoulli": lambda n, pairs, delta: np.log(2 * n.sum(-1) * pairs / delta),
    "gaussian": gaussian,
    "any family": any_family,
    "heuristic": lambda n, pairs, delta: np.log((np.log(n.sum(-1)) + 1) / delta),
    "rounds": lambda n, pairs, delta: np.log(11.1 * n.shape[-1] * lucb_round(n) ** 1.1 / delta),
    "sweeps": lambda n, pairs, delta: np.log(11.1 * n.shape[-1] * n.max(-1) ** 1.1 / delta),
    "published": published,
    "fixed schedule": lambda n, pairs, delta: np.log(n.sum(-1) / delta) + 2 * np.log(np.log(6 * n.sum(-1))),
    "iterated logarithm": lambda n, pairs, delta: (
        np.log(1 / delta) + 0.75 * np.log(np.log(1 / delta)) + 1.5 * np.log(1 + np.log(n.sum(-1) / 2))
    ),
}
