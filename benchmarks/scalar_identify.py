"""Track-and-Stop and T3C on Bernoulli arms as Numba loops, one run after another, with the heuristic threshold.

They share no code with jaxbandits. Each returns every run's stopping time.
"""

import math

import numba
import numpy as np

compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def divergence(x: float, y: float) -> float:
    return (x * math.log(x / y) if x > 0 else 0.0) + ((1 - x) * math.log((1 - x) / (1 - y)) if x < 1 else 0.0)


@compiled
def closest_rival(leader: int, means: np.ndarray, counts: np.ndarray) -> tuple[int, float]:
    """The arm that is cheapest to swap with the leader, and that cost."""
    rival, least = 0, 1e300
    for arm in range(len(means)):
        cost = 0.0
        if means[arm] < means[leader]:
            middle = (counts[leader] * means[leader] + counts[arm] * means[arm]) / (counts[leader] + counts[arm])
            cost = counts[leader] * divergence(means[leader], middle) + counts[arm] * divergence(means[arm], middle)
        if arm != leader and cost < least:
            rival, least = arm, cost
    return rival, least


@compiled
def solve_weights(means: np.ndarray, best: int, ratios: np.ndarray, costs: np.ndarray, gives: np.ndarray) -> None:
    """Fill `ratios` with w* over the best arm's weight, by the Newton iteration and tolerance that jaxbandits uses."""
    top, ties, level = means[best], 0, 1e300
    for arm, mean in enumerate(means):
        ratios[arm], ties = 1.0 * (mean == top), ties + (mean == top)
        if mean < top:
            near, far = (2 * top + mean) / 3, (top + 2 * mean) / 3
            gives[arm], costs[arm] = far * (1 - far) / (near * (1 - near)), (top - mean) ** 2 / (near * (1 - near))
            level = min(level, costs[arm] / (1 + math.sqrt(gives[arm])))
    if ties > 1:
        return
    for arm in range(len(means)):
        if arm != best:
            ratios[arm] = gives[arm] / (costs[arm] / level - 1)
    for _ in range(30):
        total = pull = pull_cost = largest = 0.0
        for arm, mean in enumerate(means):
            if arm != best:
                x = ratios[arm]
                middle = (top + x * mean) / (1 + x)
                first, second = divergence(top, middle), divergence(mean, middle)
                costs[arm] = first + x * second
                gives[arm] = costs[arm] / (x * second)
                term = (
                    (middle - mean) ** 2 * x / (1 + x) / (middle * (1 - middle)) * costs[arm] / second**2 * gives[arm]
                )
                total, pull, pull_cost = total + first / second, pull + term, pull_cost + term * costs[arm]
        inverse_cost = (2 * total * (math.sqrt(total) - 1) + pull) / pull_cost
        for arm in range(len(means)):
            if arm != best:
                step = (inverse_cost * costs[arm] - 1) * gives[arm]
                ratios[arm], largest = ratios[arm] / (1 + max(step, -0.75)), max(largest, abs(step))
        if largest <= 0.02:
            return


@compiled
def stopping_times(rng: np.random.Generator, truth: np.ndarray, delta: float, num_runs: int, t3c: bool) -> np.ndarray:
    size, times = len(truth), np.zeros(num_runs)
    scores, costs, gives = np.empty(size), np.empty(size), np.empty(size)
    for run in range(num_runs):
        counts, t = np.ones(size), size
        wins = (rng.random(size) < truth) * 1.0
        means = wins.copy()
        while True:
            best = means.argmax()
            if closest_rival(best, means, counts)[1] > math.log((math.log(t) + 1) / delta):
                break
            if t3c:
                for arm in range(size):
                    scores[arm] = rng.beta(1 + wins[arm], 1 + counts[arm] - wins[arm])
                arm = scores.argmax()
                if rng.random() < 0.5:
                    arm = closest_rival(arm, means, counts)[0]
            elif counts.min() <= math.sqrt(t) - size / 2:
                arm = counts.argmin()
            else:
                solve_weights(means, best, scores, costs, gives)
                scale = t / scores.sum()
                for arm in range(size):
                    scores[arm] = scale * scores[arm] - counts[arm]
                arm = scores.argmax()
            t, counts[arm], wins[arm] = t + 1, counts[arm] + 1, wins[arm] + (rng.random() < truth[arm])
            means[arm] = wins[arm] / counts[arm]
        times[run] = t
    return times
