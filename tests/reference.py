"""Float64 references that share no code with the package."""

import numpy as np
from scipy import special


def bisect(increasing, low, high):
    low, high = np.broadcast_arrays(low, high)
    for _ in range(64):
        middle = (low + high) / 2
        above = increasing(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def beta_upper_logit(tail, a, b):
    """The logit of Beta's upper quantile, from SciPy's distribution function, whose inverse has gaps."""

    def excess(y):
        above = np.where(y < 0, special.betaincc(a, b, special.expit(y)), special.betainc(b, a, special.expit(-y)))
        return tail - above

    return bisect(excess, np.full(np.broadcast(tail, a, b).shape, -700.0), 700.0)


def gamma_log_quantile(tail, shape, upper):
    """SciPy's, except in the lower tail of a large shape, where its series is cut short: there Wilson and
    Hilferty's cube is good to 1e-4 sd."""
    if upper:
        return np.log(special.gammainccinv(shape, tail))
    large = np.maximum(shape, 1e5)
    cube = large * (1 - 1 / (9 * large) + special.ndtri(tail) / (3 * np.sqrt(large))) ** 3
    return np.log(np.where(shape > 1e5, cube, special.gammaincinv(shape, tail)))


def quantile_error(got, want, mean, sd):
    """The error as a share of the allowance: 0.01 sd, 0.1% of the distance from the mean, or 2 ulp."""
    ulp = np.spacing(np.abs(want).astype(np.float32)).astype(float)
    allowance = np.maximum(np.maximum(0.01 * sd, 1e-3 * np.abs(want - mean)), 2 * ulp)
    return np.abs(np.asarray(got, float) - want) / allowance


def beta_moments(a, b):
    return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)
