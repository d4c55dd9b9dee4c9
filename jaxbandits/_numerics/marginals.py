"""The marginal likelihood of conjugate counts, in terms that stay small however large the counts are.

By Bayes' rule, a row's predictive density is its likelihood times the prior over the posterior, at any parameter. At
the posterior's mode on the log or logit scale, each of those is a height less a deviance. The heights cancel from one
row to the next, so the log evidence is the prior's height, less the posterior's, plus a gain for each row. With no
prior, the gains add up to the log likelihood at its peak.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array

from .batching import sum_rows
from .densities import log_peak, poisson_deviance

Categories = Array | Sequence[Array]  # on the first axis


def log_gamma_height(shape: Array) -> Array:
    """The density of the log of a Gamma variable, at its mode."""
    return log_peak(shape) + jnp.log(shape)


def log_dirichlet_height(shapes: Categories) -> Array:
    """Likewise for the logits of a Beta or Dirichlet variable."""
    shapes = _stacked(shapes)
    return sum_rows(log_gamma_height(shapes)) - log_gamma_height(sum_rows(shapes))


def _stacked(parts: Categories) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*parts)) if isinstance(parts, Sequence) else parts


def _share(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > 0, whole, 1)


def log_rate_gain(shape: Array, rate: Array, count: Array, exposure: Array) -> Array:
    """For a Poisson count, after a Gamma(shape, rate) law."""
    mode, gap = _share(shape + count, rate + exposure), _share(count * rate - shape * exposure, rate + exposure)
    return log_peak(count) - poisson_deviance(count, exposure * mode, -gap) - poisson_deviance(shape, rate * mode, gap)


def _others(parts: Array) -> Array:
    """For each category, the sum of the others. The whole less the largest would round."""
    if len(parts) == 2:
        return parts[::-1]
    usual = parts > 0.75 * parts.sum(0)
    return jnp.where(usual, jnp.where(usual, 0, parts).sum(0), parts.sum(0) - parts)


def _moved(shapes: Array, counts: Array) -> tuple[Array, Array, Array]:
    """For each category: its new share; the other categories'; and how far that share moves its old shape."""
    shapes_left, counts_left, total = _others(shapes), _others(counts), sum_rows(shapes + counts)
    gap = counts * shapes_left - shapes * counts_left
    return _share(shapes + counts, total), _share(shapes_left + counts_left, total), _share(gap, total)


def log_multinomial_gain(shapes: Categories, counts: Categories) -> Array:
    """For Binomial or multinomial counts, after a Beta or Dirichlet law with these shapes."""
    shapes, counts = _aligned(shapes, counts)
    (share, _, gap), trials = _moved(shapes, counts), sum_rows(counts)
    misfit = poisson_deviance(counts, trials * share, -gap) + poisson_deviance(shapes, sum_rows(shapes) * share, gap)
    return sum_rows(log_peak(counts) - misfit) - log_peak(trials)


def log_sequence_gain(shapes: Categories, counts: Categories) -> Array:
    """The same for single trials in a known order, all at once."""
    shapes, counts = _aligned(shapes, counts)
    share, rest, gap = _moved(shapes, counts)
    usual = share > 0.5
    log_share = jnp.where(usual, jnp.log1p(-jnp.where(usual, rest, 0)), jnp.log(jnp.where(share > 0, share, 1)))
    return sum_rows(counts * log_share - poisson_deviance(shapes, sum_rows(shapes) * share, gap))


def _aligned(shapes: Categories, counts: Categories) -> tuple[Array, Array]:
    if isinstance(shapes, Sequence):
        both = _stacked([*shapes, *counts])
        return both[: len(shapes)], both[len(shapes) :]
    return shapes, _stacked(counts)
