"""Time a round of Thompson Sampling under each approximate engine, beside a NUTS refit, on one core.

The refit is what a NumPyro user would do without this library, at its fastest: the whole chain is compiled once,
on rows padded to the horizon, and each round starts from the last round's draw, step size and mass matrix.
Exits 1 if a ratio is under its floor, or ten times the horizon costs over 15 times the time.
"""

import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

if hasattr(os, "sched_setaffinity"):  # before the imports, which size their thread pools
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

import jaxbandits as jb

HORIZON, NUM_ARMS, NUM_FEATURES = 1000, 10, 5
NUM_WARMUP, NUM_SAMPLES = 200, 200
GALLERY = Path(__file__).parents[1] / "models"
# The model, the engine, the number of runs, and the floor of the ratio.
STUDIES = [
    ("censored_waits", jb.inference.Grid(), 64, 300),
    ("revenue", jb.inference.Grid(), 32, 300),
    ("hierarchical_clicks", jb.inference.Quadrature(), 32, 300),
    ("hierarchical_clicks", jb.inference.SMC(), 8, 30),
    ("logistic", jb.inference.Importance(), 16, 300),
    ("logistic", jb.inference.SMC(), 8, 30),
    ("logistic", jb.inference.Laplace(), 64, 100),
    ("logistic", jb.inference.SVI(), 4, 0),
]
# Where Bayes-UCB is timed too: the model, the engine and the number of arms.
QUANTILES = [("hierarchical_clicks", jb.inference.Quadrature(), 40), ("logistic", jb.inference.Importance(), NUM_ARMS)]


def features(key: jax.Array) -> jax.Array:
    return jax.random.normal(key, (NUM_ARMS, NUM_FEATURES)) / NUM_FEATURES**0.5


def fastest(work: Callable[[], Any], repeats: int) -> float:
    """The seconds of the best warm call."""
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - began)
    return min(times[1:])


def nuts_round(model: jb.Model) -> float:
    """The mean seconds of a refit, over ten rounds spread through a run."""
    rng = np.random.default_rng(0)
    rows = {
        "arm": rng.integers(NUM_ARMS, size=HORIZON),
        "x": rng.normal(size=(HORIZON, NUM_FEATURES)) / NUM_FEATURES**0.5,
    }
    reward = handlers.trace(handlers.seed(model, 0)).get_trace(num_arms=NUM_ARMS, **rows)["reward"]["value"]

    def so_far(t: jax.Array) -> None:
        with HideLaterRows(jnp.arange(HORIZON) < t):
            model(num_arms=NUM_ARMS, reward=reward, **rows)

    @jax.jit
    def refit(t: jax.Array, start: Any, step_size: Any, inverse_mass: Any) -> tuple[Any, Any, Any]:
        kernel = numpyro.infer.NUTS(so_far, step_size=step_size, inverse_mass_matrix=inverse_mass)
        state = kernel.init(jax.random.key(t), NUM_WARMUP, start, (t,), {})
        state = jax.lax.fori_loop(0, NUM_WARMUP + NUM_SAMPLES, lambda _, s: kernel.sample(s, (t,), {}), state)
        return state.z, state.adapt_state.step_size, state.adapt_state.inverse_mass_matrix

    warm, times = refit(1, None, 1.0, None), []
    for t in range(HORIZON // 20, HORIZON, HORIZON // 10):
        warm = refit(t - 1, *warm)
        times.append(fastest(lambda t=t, warm=warm: refit(t, *warm), 2))
    return float(np.mean(times))


class HideLaterRows(numpyro.primitives.Messenger):
    def __init__(self, seen: jax.Array) -> None:
        super().__init__()
        self.seen = seen

    def process_message(self, site: dict[str, Any]) -> None:
        if site.get("name") == "reward":
            site["fn"] = site["fn"].mask(self.seen)


def from_gallery(name: str) -> jb.Model:
    return jb.Model(runpy.run_path(str(GALLERY / f"{name}.py"))[name])


def our_round(policy: Any, horizon: int, num_runs: int, num_arms: int = NUM_ARMS) -> float:
    env = jb.envs.FromModel(policy.model, num_arms, features if policy.model.takes("x") else None)
    seconds = fastest(lambda: jb.simulate(env, policy, horizon=horizon, num_runs=num_runs, progress=False).regret, 1)
    return seconds / horizon / num_runs


def main() -> int:
    print(f"jax {jax.__version__}, {jax.default_backend()}; microseconds a round, over {HORIZON:,} rounds")
    print(f"NUTS: one chain of {NUM_WARMUP} warm-up steps and {NUM_SAMPLES} draws, NumPyro's other defaults")
    print(f"{'':30}{'ours':>8}{'NUTS':>9}{'ratio':>8}{'floor':>7}   10 x the horizon")
    failures, refits = 0, {}
    for name, engine, num_runs, floor in STUDIES:
        policy = jb.policies.ThompsonSampling(model := from_gallery(name), engine)
        if name not in refits:
            refits[name] = nuts_round(model)
        short, long = (our_round(policy, horizon, num_runs) for horizon in (HORIZON, 10 * HORIZON))
        ratio, growth = refits[name] / short, 10 * long / short
        failures += ratio < floor or growth > 15
        title = f"{type(engine).__name__}, {name}"
        print(
            f"{title:30}{1e6 * short:8.1f}{1e6 * refits[name]:9.0f}{ratio:8.0f}{floor or '':>7}   {growth:.1f} x",
            flush=True,
        )
    for name, engine, num_arms in QUANTILES:
        model, kinds = from_gallery(name), (jb.policies.BayesUCB, jb.policies.ThompsonSampling)
        upper, drawn = (our_round(kind(model, inference=engine), HORIZON, 16, num_arms) for kind in kinds)
        title = f"Bayes-UCB, {type(engine).__name__}, {name}, {num_arms} arms"
        print(f"{title}: {1e6 * upper:.0f}, {upper / drawn:.0f} times Thompson Sampling", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
