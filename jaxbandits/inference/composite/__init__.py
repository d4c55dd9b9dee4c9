"""Models that are fitted in parts: blocks of outcomes that share no latent, and each value of the discrete latents."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray

from ..._core.mistakes import is_ours
from ..._programs.discrete import Enumeration, enumeration_of
from ..._programs.model import ModelError
from ..._programs.parts import Cut, blocks_of, part_of
from ..._programs.program import Program
from ..auto import Auto
from ..engine import Engine, check_size
from ..exact import Exact
from ..posterior import Posterior
from .mixture import MixturePosterior
from .product import ProductPosterior

MAX_EXACT_COMBINATIONS, MAX_COMBINATIONS = 4096, 64


def engine_for(engine: Engine, program: Program) -> Engine:
    """The engine, or one that applies it to the model's parts. One that was asked for takes the whole if it can."""
    latents = program.structure.latents.values()
    discrete = any(site.discrete for site in latents)
    if not is_ours(type(engine)):
        return engine
    if not latents:
        return Exact()
    if not discrete and (not program.layout or (not isinstance(engine, Auto) and _accepts(engine, program))):
        return engine
    if blocks_of(program):
        return Blocks(engine)
    return Summed(engine) if discrete and engine._gives_evidence else engine


def _accepts(engine: Engine, program: Program) -> bool:
    try:
        engine.check(program)
    except ValueError:
        return False
    return True


def leaves_of(engine: Engine, program: Program) -> Iterator[tuple[Engine, Program]]:
    """The engines that do the work, each with its part."""
    if isinstance(own := engine_for(engine, program), _InParts):
        for part in own.parts(program).values():
            yield from leaves_of(engine, part)
    else:
        yield own, program


def is_exact(engine: Engine, program: Program) -> bool:
    return all(
        isinstance(own.chosen(part) if isinstance(own, Auto) else own, Exact)
        for own, part in leaves_of(engine, program)
    )


class _InParts(Engine):
    inner: Engine
    tails: bool = eqx.field(static=True, default=False)

    @abc.abstractmethod
    def parts(self, program: Program) -> dict[Cut, Program]: ...

    @abc.abstractmethod
    def _assembled(self, program: Program, key: PRNGKeyArray, ready: bool) -> Posterior: ...

    def _prior_of(self, part: Program, key: PRNGKeyArray, ready: bool) -> Any:
        engine = engine_for(self.inner, part)
        engine = engine._for_tails(part) if self.tails else engine
        return engine.prior(part, key) if ready else engine._unready_prior(part, key)

    def check(self, program: Program) -> None:
        for part in self.parts(program).values():
            engine_for(self.inner, part).check(part)

    def keeps_history(self, program: Program) -> bool:
        return any(engine.keeps_history(part) for engine, part in leaves_of(self.inner, program))

    def _for_tails(self, program: Program) -> Engine:
        return dataclasses.replace(self, tails=True)

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        return self._assembled(program, key, True)

    def _unready_prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        return self._assembled(program, key, False)


class Blocks(_InParts):
    """A posterior for each block of outcomes."""

    def parts(self, program: Program) -> dict[Cut, Program]:
        return {cut: part_of(program, cut) for cut in blocks_of(program)}

    def _assembled(self, program: Program, key: PRNGKeyArray, ready: bool) -> Posterior:
        parts = self.parts(program)
        keys = jax.random.split(key, len(parts))
        blocks = tuple(self._prior_of(part, own, ready) for part, own in zip(parts.values(), keys, strict=True))
        return ProductPosterior(program, blocks, tuple(parts))


class Summed(_InParts):
    """A posterior for each combination of the discrete latents, weighted by its evidence."""

    def parts(self, program: Program) -> dict[Cut, Program]:
        cut = enumeration_of(program).cut
        return {cut: part_of(program, cut)}

    def check(self, program: Program) -> None:
        name, found = program.model.name, enumeration_of(program)
        _check_count(name, found, found.count, MAX_EXACT_COMBINATIONS, "")
        super().check(program)
        (part,) = self.parts(program).values()
        count = found.count * (enumeration_of(part).count if isinstance(engine_for(self.inner, part), Summed) else 1)
        if is_exact(self.inner, part):
            _check_count(name, found, count, MAX_EXACT_COMBINATIONS, "")
        else:
            _check_count(name, found, count, MAX_COMBINATIONS, " where the other latents have no closed form")
        if found.count > 2:
            one = jax.eval_shape(functools.partial(self._prior_of, ready=False), part, jax.random.key(0))
            numbers = found.count * sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(one))
            check_size("Summing over the discrete latents", program, numbers, "use fewer of them")

    def _assembled(self, program: Program, key: PRNGKeyArray, ready: bool) -> Posterior:
        found = enumeration_of(program)
        table = jax.tree.map(jnp.asarray, found.table(program))

        def component(own: tuple[Any, PRNGKeyArray]) -> Posterior:
            return self._prior_of(part_of(program, found.cut, own[0]), own[1], ready)

        components = lax.map(component, (table, jax.random.split(key, found.count)))
        return MixturePosterior(
            program, components, jax.vmap(functools.partial(found.log_prior, program))(table), found
        )


def _check_count(model: str, found: Enumeration, count: int, limit: int, where: str) -> None:
    if count > limit:
        size = f"{count:,}" if count < 10**9 else f"about 1e{math.log10(count):.0f}"
        fix = "use fewer" if found.by_arm else "use fewer, or let the arms share no continuous latent"
        raise ModelError(
            f"In the model {model}, the discrete latents, such as `{found.cut.given[0]}`, have {size} combinations, "
            f"past the limit of {limit:,}{where}; {fix}, or use a continuous prior in their place."
        )
