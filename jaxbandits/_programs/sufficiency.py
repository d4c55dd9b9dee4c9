"""The proof that a fixed number of statistics of the rewards gives their whole likelihood.

An arm's rows in one cell all have one distribution, however the latents tie the arms together, but for a Poisson's
exposure or a Binomial's trials. Classes match exactly: a subclass is summed up only if it has few values, which needs
no knowledge of its density.
"""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from .._core.checks import is_traced
from .cells import Digit, all_digits, cell_of, uses_of
from .execute import Execution, blank
from .laws import BINOMIALS, TracedLaw, take_apart, unwrap
from .pools import FORMS, Pool, untransformed
from .program import Program
from .structure import Structure

MAX_VALUES = 128
MAX_NUMBERS = 2**14  # in the table of all arms and cells, which is copied for each row

Amount = Literal["exposure", "trials"]


@dataclasses.dataclass(frozen=True)
class Sufficient:
    """What is enough for each arm in each cell: a count of each of these values, or with None a `Pool`."""

    values: range | None
    num_cells: int = 1
    amount: Amount | None = None  # what differs between the rows of a cell


class Place(NamedTuple):
    """Where a row's features put it."""

    cell: Digit
    amount: Amount | None
    log_exposure: Array  # up to a constant for each cell


def obstacle_to_statistics(program: Program) -> str | None:
    """A sentence that says why an approximate engine must keep every row of this model; or None."""
    found = prove_sufficient(program)
    return f"Every row is kept, because {found}." if isinstance(found, str) else None


def prove_sufficient(program: Program) -> Sufficient | str:
    """The model's statistics, or what stands in their way. It holds for every value of the hyperparameters."""
    structure = program.structure
    if structure.oddity:
        return structure.oddity
    if structure.outcomes:
        return "no sufficient statistics are known for its outcomes together"
    reward = structure.reward
    if not all(structure.fixed_bounds) and (reward.family not in BINOMIALS or reward.parameters["total_count"].latents):
        return "the rewards that are possible depend on a latent or a feature"
    found = []
    jax.eval_shape(lambda traced: found.append(_proved(traced)), program)
    return found[0]


def _proved(program: Program) -> Sufficient | str:
    arm, x = jnp.int32(0), jnp.ones(program.num_features or 0)
    enough = _read(program.run(blank, arm, x), program.structure)
    if isinstance(enough, str) or program.num_features is None:
        return enough
    if isinstance(place := place_of(program, enough.values is None, arm, x), str):
        return place
    count = place.cell.base
    width = len(Pool._fields) if enough.values is None else len(enough.values) + 1
    if count > 1 and count * (program.num_arms or 1) * width > MAX_NUMBERS:
        return "the features `x` sort the rows into too many cells"
    return Sufficient(enough.values, count, place.amount)


def place_of(program: Program, pooled: bool, arm: Array, x: Array) -> Place | str:
    """A row's cell and exposure; or, for every row alike, what stands in the way of having cells."""

    def read(known: tuple[Program, Array], x: Array, unknown: tuple[dict[str, Array], Array]) -> dict[str, Array]:
        run = dataclasses.replace(known[0].run(unknown[0], known[1], x), stray=None)
        if not pooled:
            return {"distribution": run.log_likelihood(unknown[1])}
        # All that it holds, which may not be what it was given: NegativeBinomial2 makes a rate from its mean.
        held = vars(untransformed(run)[0])
        return {name: part for name, part in held.items() if isinstance(part, jax.Array)}

    family, latents = program.structure.reward.family, program.structure.latents
    blanks = {name: jnp.ones(site.shape, int if site.discrete else float) for name, site in latents.items()}
    uses = uses_of(read, (program, arm), x, (blanks, jnp.ones(1)))
    amount: Amount | None = None
    digits, log_exposure = {}, jnp.zeros(())
    if family in BINOMIALS and "total_count" in uses and uses["total_count"].loose:
        amount, _ = "trials", uses.pop("total_count")
    elif family is dist.Poisson and uses["rate"].factor is not None:
        rate = uses.pop("rate")
        amount, log_exposure = "exposure", rate.factor.log_size
        digits = {**rate.digits, "sign": Digit(jnp.asarray(rate.factor.negative, jnp.int32), 2)}
    if loose := [name for name, use in uses.items() if use.loose]:
        return f"the reward's {loose[0]} depends on the features `x` other than through indices and comparisons"
    digits |= all_digits(list(uses.values()))
    return Place(cell_of(digits), amount, log_exposure)


def _read(run: Execution, structure: Structure) -> Sufficient | str:
    """Whatever depends on a latent, the row or a hyperparameter is traced in this run."""
    law, transforms = untransformed(run)
    reward, form = structure.reward, FORMS.get(type(law))
    if form is None or (transforms and law.support.is_discrete):
        return _few_values(run, reward.family.__name__)
    varying: list[jax.Array] = []
    take_apart(transforms, varying)
    if varying:
        return "the reward's transform depends on a latent, the row or a hyperparameter"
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
