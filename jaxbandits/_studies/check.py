"""Setting an engine beside NUTS, on data simulated from the model."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import as_key, whole_number
from .._core.text import printable
from .._numerics.bits import portable_key
from .._numerics.compiled import Compiled
from .._programs.drawing import draw_row
from .._programs.model import Model, as_model
from .._programs.pinning import pinned, up_to_date
from ..envs.features import FeatureSource, NormalFeatures
from ..envs.from_model import FromModel
from ..inference import NUTS, SMC, ApproximationWarning, Engine
from ..inference.diagnostics import TROUBLES
from ..inference.fit import engine_name, fit
from ..inference.posterior import Posterior
from ..inference.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 1_000_000
MEDIAN_TOLERANCE, WIDTH_TOLERANCE = 0.15, 0.15
_REFERENCE_PARTICLES = 16_384
_ONE_SD = math.log(0.158655)  # the log of a normal law's tail beyond one sd
_ADVICE = {
    "differs": "Do not trust it here: reparametrise the model, or move to a costlier engine or more points.",
    "warns": "It agrees with NUTS, but reports trouble of its own, so other data may defeat it.",
    "unknown": "NUTS itself struggled, so the comparison settles nothing; reparametrise the model.",
}


class Finding(NamedTuple):
    rows: int
    median_error: float
    width_error: float
    verdict: str
    warnings: str


@dataclass(frozen=True, repr=False)
class Check:
    """What `check` found. It prints as a table.

    Attributes:
        model: The function's name.
        engine: The engine's.
        findings: For each number of `rows`, the worst action's `median_error` (in half-widths of NUTS's central
            68% interval, which are sds for a normal law) and `width_error` (that interval's, as a share); a
            `verdict`, one of "agrees", "differs", "warns" and "unknown"; and any `warnings`.
        reference: "NUTS"; or "SMC" with many particles, for discrete latents, which NUTS cannot sample.
    """

    model: str
    engine: str
    findings: tuple[Finding, ...]
    reference: str = field(default="NUTS", kw_only=True)

    @property
    def trusted(self) -> bool:
        """Whether the engine agreed with NUTS throughout, and neither reported trouble."""
        return all(finding.verdict == "agrees" for finding in self.findings)

    def to_pandas(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.findings)

    def __repr__(self) -> str:
        lines = [f"{self.engine} beside {self.reference}, on data from the model {printable(self.model)}", ""]
        lines.append(f"{'rows':>9}  {'median off by':>13}  {'width off by':>12}  verdict")
        for rows, median, width, verdict, troubles in self.findings:
            lines.append(f"{rows:9,}  {median:10.2f} sd  {width:+12.0%}  {verdict}" + f" ({troubles})" * bool(troubles))
        verdicts = [finding.verdict for finding in self.findings]
        fine = f"It can be trusted on such data: within {MEDIAN_TOLERANCE} sd and {WIDTH_TOLERANCE:.0%} of NUTS."
        advice = next((advice for name, advice in _ADVICE.items() if name in verdicts), fine)
        return "\n".join([*lines, "", advice.replace("NUTS", self.reference)])


def check(
    model: Model | Callable[..., Any],
    num_arms: int | None = None,
    num_features: int | None = None,
    *,
    features: FeatureSource | None = None,
    inference: Engine | None = None,
    num_rows: int | Sequence[int] = (10, 100, 1000),
    seed: int | PRNGKeyArray = 0,
) -> Check:
    """Say whether to trust an engine on a model.

    One problem is drawn from the prior and played at random. The engine takes the rows one at a time, as in a
    simulation, and its posterior of every action's value is compared with that of NUTS.

    Args:
        model: A NumPyro function, or a `Model`.
        num_arms: K. By default it is the number of rows of `features`, or else 3.
        num_features: For a model that takes `x`, the number of normal features to draw. The default is 2.
        features: Your own in their place, as `jb.envs.FromModel` takes them.
        inference: The engine. None means `Auto()`.
        num_rows: After how many rows to compare.
        seed: An int or a JAX key. Another one draws another problem.

    Examples:
        >>> import jaxbandits as jb
        >>> found = jb.check(jb.models.gaussian, num_arms=2, num_rows=10)
        >>> found.engine, found.reference, found.findings[0].verdict
        ('Exact', 'NUTS', 'agrees')
    """
    model = as_model(model)
    sizes = sorted({whole_number("num_rows", size, 0, MAX_ROWS) for size in np.ravel(num_rows).tolist()})
    if not sizes:
        raise ValueError("num_rows is empty; give at least one number of rows.")
    if features is None:
        num_arms = whole_number("num_arms", 3 if num_arms is None else num_arms)
        if model.takes("x"):
            features = NormalFeatures(
                num_arms, whole_number("num_features", 2 if num_features is None else num_features)
            )
    elif num_features is not None:
        raise ValueError("features and num_features are both given; leave one of them out.")
    env = pinned(FromModel(model, num_arms, features if model.takes("x") else None))
    model = env.model
    data_key, engine_key, reference_key = jax.random.split(portable_key(as_key(seed)), 3)
    shape: Any = {"num_arms": env.num_arms, "num_features": env.num_features}
    discrete = any(site.discrete for site in env._program().structure.latents.values())
    findings, seen, judge = [], 0, SMC(_REFERENCE_PARTICLES) if discrete else NUTS(target_accept_prob=0.95)
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        posterior = fit(model, inference=inference, seed=engine_key, **shape)._with_room(sizes[-1])
        reference = fit(model, inference=judge, seed=reference_key, **shape)
        rows, x = jax.device_get(up_to_date(_play_at_random, env)(env, data_key, max(sizes[-1], 1)))
        for size in sizes:
            new = jax.tree.map(lambda column, part=slice(seen, size): column[part], rows)
            before = posterior, reference
            posterior, reference = _stream(posterior, rows, seen, size), reference.update(**new._asdict())
            findings.append(_compare(size, posterior, reference, before, x, type(judge).__name__))
            seen = size
    return Check(model.name, engine_name(model, inference, **shape), tuple(findings), reference=type(judge).__name__)


@functools.partial(Compiled, static_argnums=2)
def _play_at_random(env: FromModel, key: PRNGKeyArray, num_rows: int) -> tuple[Rows, Array | None]:
    """The rows of one problem, and a further round's features."""
    problem_key, offer_key, key = jax.random.split(key, 3)
    problem = env.init(problem_key)

    def play(key: PRNGKeyArray) -> Rows:
        offer_key, arm_key, reward_key = jax.random.split(key, 3)
        offer, arm = (
            env.offer(problem, offer_key, jnp.int32(1)),
            jax.random.randint(arm_key, (), 0, env.num_arms, "int32"),
        )
        x = offer.x if offer.x is None or offer.x.ndim == 1 else offer.x[arm]
        reward = draw_row(env._program(), problem.latents, reward_key, arm, x)
        return Rows(arm, x, jax.tree.map(lambda value: jnp.asarray(value, float), reward))

    return lax.map(play, jax.random.split(key, num_rows)), env.offer(problem, offer_key, jnp.int32(1)).x


@Compiled
def _stream(posterior: Posterior, rows: Rows, start: int, end: int) -> Posterior:
    def step(row: Array, posterior: Posterior) -> Posterior:
        return posterior.observe(*rows.at(row))

    return lax.fori_loop(start, end, step, posterior)


def _median_and_width(posterior: Posterior, x: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = posterior.lower_quantile(_ONE_SD, x), posterior.upper_quantile(_ONE_SD, x)
    return np.asarray(posterior.upper_quantile(-math.log(2), x), float), np.asarray(high, float) - np.asarray(low)


def _compare(
    size: int, posterior: Posterior, reference: Posterior, before: tuple[Posterior, Posterior], x: Any, judge: str
) -> Finding:
    (median, width), (true_median, true_width) = _median_and_width(posterior, x), _median_and_width(reference, x)
    with np.errstate(divide="ignore", invalid="ignore"):  # an action whose value is known has no width
        shift = np.where(median == true_median, 0, np.abs(median - true_median) / (true_width / 2)).max()
        stretches = np.where(width == true_width, 0, width / true_width - 1)
    stretch = stretches[np.abs(stretches).argmax()]
    own, of_nuts = (
        [name for name, count in now.diagnostics().items() if name in TROUBLES and count > then.diagnostics()[name]]
        for now, then in zip((posterior, reference), before, strict=True)
    )
    close = shift <= MEDIAN_TOLERANCE and abs(stretch) <= WIDTH_TOLERANCE
    verdict = "unknown" if of_nuts else "differs" if not close else "warns" if own else "agrees"
    return Finding(
        size, float(shift), float(stretch), verdict, ", ".join(own + [f"{judge} {name}" for name in of_nuts])
    )
