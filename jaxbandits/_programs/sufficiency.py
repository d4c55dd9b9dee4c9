"""The proof that a fixed number of statistics of each arm's rewards gives their whole likelihood.

With no features, an arm's rows all have one distribution, however the latents tie the arms together. Classes match
exactly: a subclass is summed up only if it has few values, which needs no knowledge of its density.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from .._core.checks import is_traced
from .execute import Execution, blank
from .laws import TracedLaw, take_apart, unwrap
from .pools import FORMS, untransformed
from .program import Program
from .structure import Structure

MAX_VALUES = 128


@dataclass(frozen=True)
class Sufficient:
    """What is enough for each arm: a count of each of these values, or with None a `Pool`."""

    values: range | None


def obstacle_to_statistics(program: Program) -> str | None:
    """A sentence that says why an approximate engine must keep every row of this model; or None."""
    found = prove_sufficient(program)
    return f"Every row is kept, because {found}." if isinstance(found, str) else None


def prove_sufficient(program: Program) -> Sufficient | str:
    """The model's statistics, or what stands in their way. It holds for every value of the hyperparameters."""
    structure = program.structure
    if program.num_features is not None:
        return "the model takes features `x`, which differ from row to row"
    if structure.oddity:
        return structure.oddity
    if not all(structure.fixed_bounds):
        return "the rewards that are possible depend on a latent"
    found = []
    jax.eval_shape(lambda traced: found.append(_read(traced.run(blank, jnp.int32(0), None), structure)), program)
    return found[0]


def _read(run: Execution, structure: Structure) -> Sufficient | str:
    """Whatever depends on a latent, the arm or a hyperparameter is traced in this run."""
    law, transforms = untransformed(run)
    reward, form = structure.reward, FORMS.get(type(law))
    if form is None or (transforms and law.support.is_discrete):
        return _few_values(run, reward.family.__name__)
    varying: list[jax.Array] = []
    take_apart(transforms, varying)
    if varying:
        return "the reward's transform depends on a latent, the arm or a hyperparameter"
    if form.shape and not form.of_spread and (used := sorted(reward.parameters[form.shape].latents)):
        return f"the reward's {form.shape} depends on `{used[0]}`"
    return Sufficient(None)


def _few_values(run: Execution, name: str) -> Sufficient | str:
    law = unwrap(run.likelihood)
    name, support = f"user-defined {name}" if isinstance(law, TracedLaw) else name, law.support
    if type(support) is type(dist.constraints.boolean):
        return Sufficient(range(2))
    if type(support) is not dist.constraints.integer_interval:
        return f"no sufficient statistics are known for the {name} distribution"
    ends = support.lower_bound, support.upper_bound
    if is_traced(ends):
        return f"the range of the {name} reward is not written as plain numbers"
    low, high = float(np.asarray(ends[0]).min()), float(np.asarray(ends[1]).max())
    if not (0 <= high - low < MAX_VALUES and abs(low) < 2**23):
        return f"the {name} reward has more than {MAX_VALUES} values, or huge ones"
    return Sufficient(range(int(low), int(high) + 1))
