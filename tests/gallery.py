"""The gallery's models, and their posteriors under NumPyro's own MCMC, which shares no code with the engines."""

import runpy
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro import handlers
from scipy import stats

FOLDER = Path(__file__).parents[1] / "models"
MODELS = {path.stem: runpy.run_path(str(path))[path.stem] for path in sorted(FOLDER.glob("*.py"))}
SCORES = np.array([-1.0, 0.0, 1.0])


def quantiles(posterior, x=None):
    """The median and the ends of the central 68% interval, `[3, K]`."""
    return np.array([posterior.upper_quantile(stats.norm.logsf(z), x) for z in SCORES], float)


def assert_close(found, wanted, median=0.15, width=0.15):
    """In half-widths of the wanted interval, which are sds for a normal law."""
    half_width = (wanted[2] - wanted[0]) / 2
    np.testing.assert_array_less(np.abs(found[1] - wanted[1]) / half_width, median)
    np.testing.assert_array_less(np.abs((found[2] - found[0]) / 2 / half_width - 1), width)


def mcmc_quantiles(model, num_arms, rows, x=None, num_samples=20_000):
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model, target_accept_prob=0.95), num_warmup=1000, num_samples=num_samples, progress_bar=False
    )
    observed = rows["reward"] if isinstance(rows["reward"], dict) else {"reward": rows["reward"]}
    mcmc.run(jax.random.key(1), arm=rows.get("arm"), x=rows.get("x"), num_arms=num_arms, **observed)

    def values(latents):
        latents = {name: value for name, value in latents.items() if name not in ("mean_reward", "reward")}
        run = handlers.trace(handlers.seed(handlers.substitute(model, latents), 0))
        sites = run.get_trace(arm=np.arange(num_arms), x=x, num_arms=num_arms)
        return sites["mean_reward"]["value"] if "mean_reward" in sites else sites["reward"]["fn"].mean

    return np.quantile(jax.vmap(values)(mcmc.get_samples()), stats.norm.cdf(SCORES), axis=0)


def simulated_rows(model, num_arms, num_features, count, seed):
    rng = np.random.default_rng(seed)
    rows = {"arm": rng.integers(num_arms, size=count), "x": None}
    if num_features:
        rows["x"] = rng.normal(size=(count, num_features)) / num_features**0.5
    sites = handlers.trace(handlers.seed(model, seed)).get_trace(num_arms=num_arms, **rows)
    outcomes = {name: np.asarray(site["value"]) for name, site in sites.items() if model.takes(name)}
    return rows | {"reward": outcomes.get("reward", outcomes)}
