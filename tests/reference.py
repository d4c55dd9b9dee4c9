"""Float64 references that share no code with the package."""

import numpy as np
from scipy import optimize, special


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


def regression(design, reward, prior_mean, prior_precision, noise_sd=1.0):
    """The posterior mean, a root R of the precision R'R, and the residual sum of squares, by QR."""
    root = np.linalg.cholesky(prior_precision).T
    scaled = np.c_[design, reward].astype(float) / np.reshape(noise_sd, (-1, 1))
    factor = np.linalg.qr(np.r_[np.c_[root, root @ prior_mean], scaled, np.zeros((1, len(root) + 1))], mode="r")
    return np.linalg.solve(factor[:-1, :-1], factor[:-1, -1]), factor[:-1, :-1], factor[-1, -1] ** 2


def predictive_sd(root, actions):
    return np.linalg.norm(np.linalg.solve(root.T, np.asarray(actions, float).T), axis=0)


def assert_mean(values, expected, stderr=0.0):
    """Within four combined standard errors, which fails by chance with probability 6e-5."""
    values = np.asarray(values, float)
    combined = np.hypot(values.std(ddof=1) / np.sqrt(len(values)), stderr)
    assert abs(values.mean() - expected) <= 4 * combined, (values.mean(), expected, combined)


def divergence(family, x, y, sd=1.0):
    """d(x, y) for a family's name."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if family == "Gaussian":
        return (x - y) ** 2 / (2 * np.square(sd))
    if family == "Exponential":
        return x / y - 1 - np.log(x / y)
    return special.kl_div(x, y) + (special.kl_div(1 - x, 1 - y) if family == "Bernoulli" else 0)


def confidence_limit(family, mean, radius, upper):
    """The q above or below the mean with d(mean, q) = radius, or the end of the range."""
    ends = {"Bernoulli": (0, 1), "Gaussian": (-1e3, 1e3)}.get(family, (0, 1e6))
    mean, sign = np.asarray(mean, float), 1 if upper else -1
    span = (mean, ends[1]) if upper else (ends[0], mean)
    return bisect(lambda q: sign * (divergence(family, mean, q) - radius), *span)


def swap_cost(family, x, n, y, m, epsilon=0.0, sds=(1.0, 1.0)):
    """The least n d(x, q) + m d(y, q + epsilon), by a bounded search, or 0 where y is ahead already."""
    if y - epsilon >= x:
        return 0.0

    def cost(q):
        return n * divergence(family, x, q, sds[0]) + m * divergence(family, y, q + epsilon, sds[1])

    low = y - epsilon if family == "Gaussian" else max(y - epsilon, 0)
    high = min(x, 1 - epsilon) if family == "Bernoulli" else x
    return optimize.minimize_scalar(cost, bounds=(low, high), options={"xatol": 1e-13}).fun
