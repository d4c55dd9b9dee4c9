"""The same bandits as a careful user would write them without JAX. Each returns every run's final regret."""

from collections.abc import Callable

import numpy as np
from scipy import special

Index = Callable[[np.random.Generator, np.ndarray, np.ndarray, int], np.ndarray]


def _beta_bernoulli(index: Index, means: np.ndarray, horizon: int, num_runs: int) -> np.ndarray:
    rng, run = np.random.default_rng(1), np.arange(num_runs)
    shapes = np.ones((2, num_runs, len(means)))  # failures, then successes
    for t in range(1, horizon + 1):
        arm = np.argmax(index(rng, shapes[1], shapes[0], t), axis=1)
        shapes[(rng.random(num_runs) < means[arm]).astype(np.intp), run, arm] += 1
    return (shapes.sum(0) - 2) @ (means.max() - means)


def numpy_thompson(means: np.ndarray, horizon: int, num_runs: int) -> np.ndarray:
    return _beta_bernoulli(lambda rng, alpha, beta, t: rng.beta(alpha, beta), means, horizon, num_runs)


def scipy_bayes_ucb(means: np.ndarray, horizon: int, num_runs: int) -> np.ndarray:
    def index(rng: np.random.Generator, alpha: np.ndarray, beta: np.ndarray, t: int) -> np.ndarray:
        return special.betainccinv(alpha, beta, min(1 / t, 0.5)) + rng.uniform(0, 1e-12, alpha.shape)

    return _beta_bernoulli(index, means, horizon, num_runs)


def scalar_thompson(rng: np.random.Generator, means: np.ndarray, horizon: int, num_runs: int) -> np.ndarray:
    """Plain loops, for Numba to compile."""
    regret, draws, best = np.zeros(num_runs), np.empty(len(means)), means.max()
    for run in range(num_runs):
        shapes = np.ones((2, len(means)))
        for _ in range(horizon):
            for arm in range(len(means)):
                draws[arm] = rng.beta(shapes[1, arm], shapes[0, arm])
            chosen = draws.argmax()
            shapes[int(rng.random() < means[chosen]), chosen] += 1
            regret[run] += best - means[chosen]
    return regret


def numpy_linear_thompson(theta: np.ndarray, actions: np.ndarray, horizon: int, num_runs: int) -> np.ndarray:
    """Unit noise and a standard normal prior, by a Cholesky factor of the precision each round."""
    rng, means, size = np.random.default_rng(1), actions @ theta, len(theta)
    gram, weighted = np.repeat(np.eye(size)[None], num_runs, axis=0), np.zeros((num_runs, size, 1))
    earned = np.zeros(num_runs)
    for _ in range(horizon):
        draw = np.linalg.solve(gram, weighted + np.linalg.cholesky(gram) @ rng.normal(size=weighted.shape))
        arm = np.argmax(draw[..., 0] @ actions.T, axis=1)
        column = actions[arm, :, None]
        gram += column * column.mT
        weighted += column * rng.normal(means[arm])[:, None, None]
        earned += means[arm]
    return horizon * means.max() - earned
