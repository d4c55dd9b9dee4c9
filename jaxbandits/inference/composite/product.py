"""Independent posteriors for the blocks of a model's outcomes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._numerics.batching import materialise
from ..._numerics.bits import key_from, words
from ..._numerics.choice import either
from ..._numerics.compiled import Compiled
from ..._numerics.serving import only_if
from ..._programs.execute import Latents
from ..._programs.outcomes import given_to, masks_of
from ..._programs.parts import Cut, is_affine_in
from ..._programs.program import Program
from ..approximate.base import ApproximateEngine
from ..diagnostics import combined
from ..exact.base import ExactPosterior
from ..exact.pushed import Effort, PushedPosterior
from ..model_rows import as_reward
from ..posterior import Features
from ..rows import Rows, padded_blocks
from ..weighted import weighted_mean

# More draws than an approximate block has points would add nothing.
_APPROXIMATE = Effort(4096, ApproximateEngine.tail_scores, ApproximateEngine.far_share)


def _from_its_block(method: Callable[..., Any]) -> Any:
    """Where the value uses one block alone, that block answers. The method's last argument is x."""

    @functools.wraps(method)
    def answer(self: "ProductPosterior", *arguments: Any) -> Any:
        valued = [block for block, cut in zip(self.blocks, self.cuts, strict=True) if cut.valued]
        if not valued:
            return method(self, *arguments)
        x = arguments[-1] if self.num_features else None
        if more := (valued[0].num_features or 0) - (self.num_features or 0):  # outcomes, which the value ignores
            x = (
                jnp.ones((self.num_arms or 1, more))
                if x is None
                else jnp.pad(x, ((0, 0), (0, more)), constant_values=1)
            )
        return getattr(valued[0], method.__name__)(*arguments[:-1], x)

    return answer


class ProductPosterior(PushedPosterior):
    """A row goes to each block whose outcomes it has. An action's value is read from the latents of all."""

    program: Program
    blocks: tuple[Any, ...]
    cuts: tuple[Cut, ...] = eqx.field(static=True, repr=False)
    averaged: tuple[int, ...] = eqx.field(static=True, repr=False, default=())  # blocks that are held at their means

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return all(block.exact for block in self.blocks)

    def _each(self, change: Callable[..., Any], *more: Any) -> Self:
        return dataclasses.replace(self, blocks=tuple(map(change, self.blocks, *more)))

    def observe(self, arm: Array, x: Array | None, reward: Any) -> Self:
        return self._for_row(_observed, arm, x, reward)

    def _in_each_part(self, change: Callable[..., Any], *row: Any) -> Self:
        def within(block: Any, *own: Any) -> Any:
            return block._in_each_part(change, *own)

        return self._for_row(within, *row) if row else self._each(within)

    def _for_row(self, change: Callable[..., Any], arm: Array, x: Array | None, reward: Any) -> Self:
        """With `change(block, *its row)` for each block whose outcomes the row has."""

        def after(block: Any, own: tuple[Any, Array | None]) -> Any:
            row, present = own
            if present is None:
                return change(block, *row)
            if block.keeps_history:
                return only_if(present, change, block, *row)
            return either(present, change(block, *row), block)

        x = jnp.asarray(x, float) if self.num_features else None
        return self._each(after, _shares(self.program, self.cuts, jnp.asarray(arm), x, as_reward(self.program, reward)))

    def _observe_rows(self, rows: Rows, count: ArrayLike) -> Self:
        def after(block: Any, own: tuple[Any, Array | None]) -> Any:
            columns, present = own
            if present is None:
                return block._observe_rows(Rows(*columns), count)
            present &= jnp.arange(len(present)) < count
            order = jnp.argsort(~present)
            return block._observe_rows(Rows(*jax.tree.map(lambda column: column[order], columns)), present.sum())

        if not self.keeps_history:  # so that it can be differentiated
            return super()._observe_rows(rows, count)
        rows = rows._replace(reward=as_reward(self.program, rows.reward))
        return self._each(after, _shares_of_rows(self.program, rows, self.cuts))

    def _observe_on_host(self, rows: Rows) -> Self:
        def after(block: Any, own: tuple[Any, np.ndarray | None]) -> Any:
            columns, present = own
            kept = slice(None) if present is None else present
            return block._observe_on_host(Rows(*jax.tree.map(lambda column: column[kept], columns)))

        if not (count := len(rows.arm)):
            return self
        parts = [jax.device_get(_shares_of_rows(self.program, some, self.cuts)) for some, _ in padded_blocks(rows)]
        return self._each(after, jax.tree.map(lambda *columns: np.concatenate(columns)[:count], *parts))

    @property
    def keeps_history(self) -> bool:
        return any(block.keeps_history for block in self.blocks)

    def reserve(self, num_rows: int) -> Self:
        return self._each(lambda block: block.reserve(num_rows))

    def _with_room(self, num_rows: int) -> Self:
        return self._each(lambda block: block._with_room(num_rows))

    def _ready(self) -> Self:
        return self._each(lambda block: block._ready())

    def diagnostics(self) -> dict[str, Array]:
        return combined([block.diagnostics() for block in self.blocks])

    def _is_broken(self) -> Array:
        return jnp.stack([block._is_broken() for block in self.blocks]).any()

    def _log_evidence(self) -> Array:
        terms = [block._log_evidence() for block in self.blocks]
        apart = self.program.is_conditional and self.independent
        return functools.reduce(jnp.add, terms) if apart else jnp.concatenate(terms)

    def _joined(self, latents_of: Callable[[int, Any], Latents]) -> Latents:
        each = (
            block._mean_latents() if place in self.averaged else latents_of(place, block)
            for place, block in enumerate(self.blocks)
        )
        return {name: value for latents in each for name, value in latents.items()}

    def _draw_latents(self, key: PRNGKeyArray) -> Latents:
        first, second = materialise(words(key, (len(self.blocks),))[:2])
        return self._joined(lambda place, block: block._draw_latents(key_from(first[place], second[place])))

    def _mean_latents(self) -> Latents:
        return self._joined(lambda place, block: block._mean_latents())

    @property
    def _kind(self) -> str:
        return "any"

    @property
    def _effort(self) -> Effort:
        return Effort() if self.exact else _APPROXIMATE

    @property
    def _scores_by_block(self) -> list[int | None]:
        """A block gives all arms the same scores, which is wrong for a value that uses other arms' latents."""

        def count(place: int, block: Any) -> int | None:
            if place in self.averaged:
                return 0
            alike = block.program.structure.arm_axes.items() <= self.program.structure.arm_axes.items()
            return block._num_scores if alike and isinstance(block, ExactPosterior) else None

        return [count(place, block) for place, block in enumerate(self.blocks)]

    @property
    def _num_scores(self) -> int | None:
        counts = self._scores_by_block
        return None if None in counts else sum(filter(None, counts))

    def _latents_at(self, scores: Array) -> Latents:
        ends = np.cumsum([0, *(count or 0 for count in self._scores_by_block)])
        return self._joined(lambda place, block: block._latents_at(scores[ends[place] : ends[place + 1]]))

    @property
    def _for_means(self) -> Self:
        """The blocks are independent, so one in which the value is affine can be held at its mean."""
        places = (
            place
            for place, (block, cut) in enumerate(zip(self.blocks, self.cuts, strict=True))
            if isinstance(block, ExactPosterior) and is_affine_in(self.program, cut.latents)
        )
        return dataclasses.replace(self, averaged=tuple(places))

    @_from_its_block
    def expected(self, x: Features) -> Array:
        if len((simpler := self._for_means).averaged) == len(self.blocks):
            return self._pushed(self._mean_latents(), x)
        return simpler._read(weighted_mean, x)

    @_from_its_block
    def _lacks_mean(self, mean: Array, x: Features) -> Array:
        simpler = self._for_means
        return (
            ~jnp.isfinite(mean) if len(simpler.averaged) == len(self.blocks) else simpler._rests_on_far_points(mean, x)
        )

    draw = _from_its_block(PushedPosterior.draw)
    draw_score = _from_its_block(PushedPosterior.draw_score)
    quantile = _from_its_block(PushedPosterior.quantile)
    quantile_score = _from_its_block(PushedPosterior.quantile_score)
    spread = _from_its_block(PushedPosterior.spread)

    def log_density(self, latents: Latents) -> Array:
        """The normalised log posterior density of the model's latent sites, where every block has a closed form."""
        return functools.reduce(jnp.add, (block.log_density(latents) for block in self.blocks))

    def __repr__(self) -> str:
        parts = (f"{', '.join(cut.outcomes)}: {block!r}" for block, cut in zip(self.blocks, self.cuts, strict=True))
        return f"<Posterior of {self.program.model.name}, in blocks; {'; '.join(parts)}>"


def _observed(block: Any, arm: Array, x: Array | None, reward: Any) -> Any:
    return block.observe(arm, x, reward)


def _shares(program: Program, cuts: tuple[Cut, ...], arm: Array, x: Array | None, outcomes: Any) -> list[Any]:
    """For each block, its row, and whether there is one; or None for that, if there always is."""
    masks, found = masks_of(program, arm, x, outcomes), list[Any]()
    for cut in cuts:
        if not cut.alone:
            found.append(((arm, x, outcomes), None))
            continue
        values = given_to(name := cut.outcomes[0], program, outcomes, masks)
        columns = [*([] if x is None else [x]), *(values[n].ravel() for n in cut.parents)]
        row = arm, jnp.concatenate(columns) if columns else None, jnp.where(masks[name], outcomes[name], 1.0)
        found.append((row, masks[name] if program.structure.columns[name].masked else None))
    return found


@functools.partial(Compiled, static_argnums=2)
def _shares_of_rows(program: Program, rows: Rows, cuts: tuple[Cut, ...]) -> list[Any]:
    return jax.vmap(functools.partial(_shares, program, cuts))(*rows)
