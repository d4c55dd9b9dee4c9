"""Hierarchies, by quadrature over their few shared latents."""

from typing import ClassVar

from jaxtyping import PRNGKeyArray

from ..._programs.model import ModelError
from ..._programs.program import Program
from ..engine import Engine
from ..posterior import Posterior
from .posterior import HierarchyPosterior


class Quadrature(Engine):
    """For arms that are independent given up to three shared latents, and have one latent of their own each.

    A grid follows the posterior of the shared latents. At each of its nodes, an arm's law comes from its sufficient
    statistics, in closed form or by a small rule of its own. The cost is linear in the arms, and does not grow with the
    rows. The hierarchy may be centred or not. Rue, Martino and Chopin (2009) nest their integrals in the same way.

    With shared latents h, it integrates p(h | rows), which is proportional to p(h) times the product over arms of p(the
    arm's rows | h).

    Examples:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> import jaxbandits as jb
        >>> def pooled(arm, num_arms, reward=None):
        ...     centre = numpyro.sample("centre", dist.Normal(0, 1))
        ...     spread = numpyro.sample("spread", dist.HalfNormal(1))
        ...     with numpyro.plate("arms", num_arms):
        ...         mean = numpyro.sample("mean", dist.Normal(centre, spread))
        ...     numpyro.sample("reward", dist.Normal(mean[arm], 1), obs=reward)
        >>> jb.explain(pooled, num_arms=10).engine
        'quadrature'
        >>> policy = jb.policies.ThompsonSampling(pooled, inference=jb.inference.Quadrature())
    """

    _fine: ClassVar[bool] = False

    def _for_tails(self, program: Program) -> Engine:
        return _FineQuadrature()

    def check(self, program: Program) -> None:
        if isinstance(obstacle := program.proof.hierarchy, str):
            raise ModelError(f"Quadrature cannot handle the model {program.model.name}, because {obstacle}; use SMC.")

    def keeps_history(self, program: Program) -> bool:
        return True

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        return self._unready_prior(program, key)._ready()

    def _unready_prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        return HierarchyPosterior.blank(program, self._fine)


class _FineQuadrature(Quadrature):
    _fine: ClassVar[bool] = True
