"""The mushroom bandit: Thompson Sampling on a fixed network's features, beside the same on the raw ones.

    python benchmarks/mushroom.py PATH

PATH is the UCI file mushroom.data, or a folder that holds it. Each trial logs some rounds of uniform play, and trains
a network on that log alone. Every policy starts from its posterior given the same log, and the networks stay fixed.
"""

import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array
from scipy import stats

import jaxbandits as jb

PAYOFFS = {"e": {"eat": 5, "pass": 0}, "p": {"eat": [5, -35], "pass": 0}}
NUM_TRIALS, NUM_RUNS, WARM_UP, HORIZON = 6, 4, 500, 5000
BODY, HEAD = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(32), nn.tanh]), nn.Dense(2)


def neural_linear(arm: Array, x: Array, num_arms: int, params: Any, reward: Array | None = None) -> None:
    features = jnp.column_stack([BODY.apply(params, x), jnp.ones(len(x))])
    jb.models.per_arm_regression(arm, features, num_arms, reward, noise_sd=None)


def uniform_log(env: jb.envs.Classification, rng: np.random.Generator) -> dict[str, np.ndarray]:
    rows, arm = rng.integers(len(env.labels), size=WARM_UP), rng.integers(2, size=WARM_UP)
    pools = (PAYOFFS[env.classes[env.labels[row]]][env.names[k]] for row, k in zip(rows, arm, strict=True))
    return {"arm": arm, "x": env.features[rows], "reward": np.array([rng.choice(np.ravel(p)) for p in pools], float)}


@jax.jit
def networks(key: Array, arm: Array, x: Array, reward: Array) -> tuple[Any, Any]:
    """The body's weights before and after 200 full-batch steps of Adam on the standardised rewards' squared error."""
    first, second = jax.random.split(key)
    body = BODY.init(first, x)
    start, optimizer = (body, HEAD.init(second, BODY.apply(body, x))), optax.adam(1e-3)

    def loss(params: Any) -> Array:
        predicted = HEAD.apply(params[1], BODY.apply(params[0], x))[jnp.arange(len(arm)), arm]
        return jnp.mean((predicted - reward / reward.std()) ** 2)

    def step(_: Array, carry: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return body, jax.lax.fori_loop(0, 200, step, (start, optimizer.init(start)))[0][0]


def trial(env: jb.envs.Classification, seed: int) -> pd.Series:
    """Each policy's mean regret, over runs that share one log and one pair of networks."""
    log = uniform_log(env, np.random.default_rng(seed))
    untrained, trained = networks(jax.random.key(seed), **log)
    models = {
        "linear": jb.Model(jb.models.per_arm_regression, noise_sd=None),
        "trained network": jb.Model(neural_linear, params=trained),
        "untrained network": jb.Model(neural_linear, params=untrained),
    }
    policies = {name: jb.policies.ThompsonSampling(jb.fit(model, num_arms=2, **log)) for name, model in models.items()}
    found = jb.compare(env, policies, horizon=HORIZON, num_runs=NUM_RUNS, seed=seed)
    return pd.Series({name: found[name].regret[:, -1].mean() for name in models})


def main(path: Path) -> None:
    table = pd.read_csv(path / "mushroom.data" if path.is_dir() else path, header=None)
    env = jb.envs.Classification(table.drop(columns=0), table[0], PAYOFFS)
    regret = pd.DataFrame([trial(env, seed) for seed in range(NUM_TRIALS)])
    print(f"Regret in {HORIZON:,} rounds after {WARM_UP} of warm-up, ± one standard error over {NUM_TRIALS} trials")
    for name, own in regret.items():
        gap = own - regret["linear"]
        paired = "" if name == "linear" else f"; less linear, {gap.mean():+,.0f} ± {stats.sem(gap):,.0f}"
        print(f"{name}: {own.mean():,.0f} ± {stats.sem(own):,.0f}{paired}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
