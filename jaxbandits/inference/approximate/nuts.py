"""NumPyro's No-U-Turn sampler (Hoffman and Gelman 2014), as the reference engine."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.infer
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._core.checks import fraction, whole_number
from ..._numerics.bits import portable_key
from ..._numerics.matrices import times
from ..._programs.density import Density
from .points import Cloud, PointEngine, needs_new_draws, prior_draws
from .target import Target
from .weights import Spread, effective_size, usable

_MAX_PASSES = 3
_MAX_DENSE = 64  # parameters for which a warm-up can learn a full mass matrix
_MAX_ENERGY = 2e4  # beyond which float32 rounds the log density by over 0.001


class NUTS(PointEngine):
    """Draws from NumPyro's NUTS, on all the rows. It is the slow reference, for `fit` and for small simulations.

    Between its runs, new rows reweight the draws. It runs again after a batch of a fifth of all rows, or when
    fewer than 60% of the draws are effective. Independent arms are sampled one at a time.

    The No-U-Turn sampler is from Hoffman and Gelman (2014), and R-hat from Gelman and Rubin (1992).

    Args:
        num_samples: The draws kept from each chain.
        num_warmup: Each chain's steps of adaptation.
        num_chains: The number of chains, which are compared by the split R-hat.
        target_accept_prob: The acceptance rate to which the step size is tuned. Raise it if trajectories diverge.

    Examples:
        >>> import jaxbandits as jb
        >>> engine = jb.inference.NUTS(num_samples=1000, target_accept_prob=0.95)
    """

    num_samples: int = eqx.field(static=True)
    num_warmup: int = eqx.field(static=True)
    num_chains: int = eqx.field(static=True)
    target_accept_prob: float = eqx.field(static=True)
    _gives_evidence: ClassVar[bool] = False

    def __init__(
        self, num_samples: int = 2000, *, num_warmup: int = 400, num_chains: int = 4, target_accept_prob: float = 0.9
    ) -> None:
        self.num_samples = whole_number("num_samples", num_samples, 16, 2**20)
        self.num_warmup = whole_number("num_warmup", num_warmup, high=2**20)
        self.num_chains = whole_number("num_chains", num_chains, high=1024)
        self.target_accept_prob = float(fraction("target_accept_prob", target_accept_prob))

    def numbers_held(self, size: int) -> int:
        return (size + 4) * self.num_samples * self.num_chains

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        found = {"not_converged": jnp.bool_(False), "divergent": jnp.bool_(False)}
        return prior_draws(density, key, self.num_samples * self.num_chains, found)

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        return needs_new_draws(cloud, num_rows, num_new)

    def _chain(self, target: Target, start: Array, root: Array, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        """One chain's draws, which of them diverged, and their potential energies."""

        def potential(offset: Array) -> Array:
            # The sum over rows is a loop of unknown length, which reverse mode cannot pass through.
            fixed = lax.stop_gradient(offset)
            here = target.at(start[:, None] + times(root, fixed[:, None]), start)
            return -here.log_density[0] - (times(root.T, here.gradient)[:, 0] * (offset - fixed)).sum()

        dense = len(start) <= _MAX_DENSE
        kernel = numpyro.infer.NUTS(
            potential_fn=potential, dense_mass=dense, target_accept_prob=self.target_accept_prob
        )

        def step(state: Any, _: None) -> tuple[Any, tuple[Array, Array, Array]]:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.diverging, state.potential_energy)

        first = kernel.init(portable_key(key), self.num_warmup, jnp.zeros_like(start))
        found = lax.scan(step, first, length=self.num_warmup + self.num_samples)[1]
        offsets, diverged, energies = (part[self.num_warmup :] for part in found)
        return start[:, None] + times(root, offsets.T), diverged, energies

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        start_key, key = jax.random.split(key)
        log_weights = usable(cloud.log_weights + target.log_likelihood(cloud.points, only_new=True))
        _, chosen = lax.top_k(log_weights + jax.random.gumbel(start_key, log_weights.shape), self.num_chains)
        State = tuple[Array, Array, Array, Cloud]

        def run(state: State) -> State:
            """Each pass goes on from the last, in the coordinates that its draws suggest."""
            count, _, starts, cloud = state
            keys = jax.random.split(jax.random.fold_in(key, count), self.num_chains)
            chains = jax.vmap(self._chain, (None, 1, None, 0), (1, 0, 0))
            draws, diverged, energies = chains(target, starts, Spread.of(cloud.points).root, keys)
            r_hat = _split_r_hat(draws)
            found = {"not_converged": ~(r_hat < 1.05), "divergent": diverged.mean() > 0.01}
            good = (r_hat < 1.01) & (jnp.abs(energies).max() < _MAX_ENERGY)
            lost = ~jnp.isfinite(energies).any()  # no parameters can produce the rows
            log_weights = jnp.full_like(cloud.log_weights, jnp.where(lost, jnp.nan, 0))
            return (
                count + 1,
                good | lost,
                draws[..., -1],
                Cloud(draws.reshape(len(draws), -1), log_weights, found, cloud.evidence),
            )

        first = jnp.int32(0), jnp.bool_(False), cloud.points[:, chosen], cloud
        return lax.while_loop(lambda s: (s[0] < _MAX_PASSES) & ~s[1], run, first)[3]

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        return cloud.tuning | {"low_ess": effective_size(cloud.log_weights) < 100}


def _split_r_hat(draws: Float[Array, "p chains S"]) -> Array:
    """The largest over the parameters (Gelman and Rubin 1992), with each chain cut in two."""
    half = draws.shape[-1] // 2
    halves = (draws[..., : 2 * half] - draws[:, :1, -1:]).reshape(len(draws), -1, half)
    return jnp.sqrt(1 - 1 / half + halves.mean(2).var(1, ddof=1) / halves.var(2, ddof=1).mean(1)).max()
