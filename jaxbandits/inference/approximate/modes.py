"""Laying two frames on the two heaviest modes of a density of one or two dimensions.

Each place belongs to the frame that is finer there, with a smooth border. The two quadratures then add up to one that
is valid wherever the frames are, even where one mode lies inside the other, as a spike does in a slab.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..._numerics.choice import either
from .frames import Frame, Lattice, reach, refit
from .scouts import Leads, LogDensity, find_leads
from .weights import usable

NEGLIGIBLE = 0.005  # posterior mass

_MAX_PASSES, _MAX_CLIMBS = 60, 4
_ASTRAY = 2.0  # the misfit from which a frame's quadrature is in doubt
_BORDER = 0.7  # its half width, in the log of the ratio of the two frames' cells
_ALIKE = math.log(4)  # the log of the ratio of two scales that one frame can serve


class Surface(NamedTuple):
    log_density: LogDensity
    distance: Callable[[Array], Array] | None  # how far each point is from making the rows possible

    def along(self, order: slice) -> "Surface":
        """The same, on axes in that order."""
        log_density, distance = self
        return Surface(lambda at: usable(log_density(at[order])), distance and (lambda at: distance(at[order])))


class Pair(NamedTuple):
    main: Frame
    second: Frame
    two: Bool[Array, ""]  # whether the second is in use


class Survey(NamedTuple):
    pair: Pair
    points: Float[Array, "p N"]
    log_weights: Float[Array, "N"]
    unsettled: Bool[Array, ""]
    log_ratio: Float[Array, ""]  # of the second mode's mass to the main one's
    third: Float[Array, ""]  # the share of the mass in the modes that were left out
    log_volume: Float[Array, ""]  # that the heaviest point stands for, in cells of the main lattice


def _log_share(own: Frame, nodes: Array, other: Frame, points: Array) -> Array:
    theirs = other.standardise(points)
    finer = jnp.clip((other.log_volumes(theirs) - own.log_volumes(nodes)) / (2 * _BORDER) + 0.5, 0, 1)
    return jnp.where(jnp.abs(theirs).max(0) < reach(len(nodes)), jnp.log(finer * finer * (3 - 2 * finer)), 0)


def _is_same(first: Frame, second: Frame) -> Array:
    near = jnp.abs(first.standardise(second.centre[:, None])).max() < 3
    return near & (jnp.abs(first.log_size - second.log_size) < _ALIKE)


def _lay(surface: Surface, lattices: tuple[Lattice, Lattice], pair: Pair) -> tuple[Array, Array, Array, Array]:
    """The points, their log weights, those by which the main frame steers, and the heaviest one's log volume."""
    (main, second, two), (nodes, few) = pair, (lattice.standard() for lattice in lattices)
    ours = main.place(nodes)
    theirs = jnp.where(two, second.place(few), ours[:, :1])
    points = jnp.concatenate([ours, theirs], axis=1)
    volumes = [
        main.log_volumes(nodes) + jnp.where(two, _log_share(main, nodes, second, ours), 0),
        jnp.where(two, second.log_volumes(few) + _log_share(second, few, main, theirs), -jnp.inf)
        + math.log(lattices[0].count / lattices[1].count),
    ]
    log_weights = usable(surface.log_density(points) + jnp.concatenate(volumes))
    steering = log_weights[: lattices[0].count]
    if (distance := surface.distance) is not None:

        def nearest() -> Array:
            return jnp.where(jnp.arange(len(steering)) == jnp.nanargmin(distance(ours)), 0.0, -jnp.inf)

        steering = lax.cond(steering.max() > -jnp.inf, lambda: steering, nearest)
    return points, log_weights, steering, jnp.concatenate(volumes)[log_weights.argmax()]


def _follow(surface: Surface, lattices: tuple[Lattice, Lattice], start: Pair) -> Survey:
    """Lay grids, each fitted to the weights on the last, until they fit their own."""
    count = lattices[0].count
    State = tuple[Array, Array, Pair, Survey]

    def again(state: State) -> State:
        pair = state[2]
        points, log_weights, steering, log_volume = _lay(surface, lattices, pair)
        main = refit(pair.main, lattices[0], steering, roams=True)
        second = refit(pair.second, lattices[1], log_weights[count:], roams=False)
        alive = pair.two & (second.log_mass > -jnp.inf)
        better = Pair(main.frame, second.frame, alive & ~_is_same(main.frame, second.frame))
        # Where the rows have ruled out all of the main mode, the second takes its place.
        heir = alive & ~(main.log_mass > -jnp.inf)
        better = either(heir, Pair(second.frame, second.frame, jnp.bool_(False)), better)
        misfit = jnp.where(better.two == pair.two, jnp.maximum(main.misfit, jnp.where(alive, second.misfit, 0)), 2)
        shares = jax.nn.softmax(jnp.stack([main.log_mass, second.log_mass]))
        astray = jnp.stack(
            [~(main.misfit <= _ASTRAY) | (main.left_out > NEGLIGIBLE), pair.two & ~(second.misfit <= _ASTRAY)]
        )
        unsettled = (astray & ~(shares < NEGLIGIBLE)).any()
        return (
            state[0] + 1,
            misfit,
            better,
            Survey(
                pair, points, log_weights, unsettled, second.log_inner_mass - main.log_mass, jnp.zeros(()), log_volume
            ),
        )

    def unfinished(state: State) -> Array:
        """The fit to an awkward shape wavers from pass to pass, so later on a rougher one will do."""
        return (state[0] < _MAX_PASSES) & (state[1] > jnp.where(state[0] < _MAX_PASSES // 4, 0.5, 1.5))

    first = jnp.int32(0), jnp.full((), jnp.inf, float), start, _blank(lattices, start)
    return lax.while_loop(unfinished, again, first)[3]


def _blank(lattices: tuple[Lattice, Lattice], pair: Pair) -> Survey:
    count = sum(lattice.count for lattice in lattices)
    return Survey(pair, jnp.zeros((len(pair.main.centre), count)), jnp.zeros(count), jnp.bool_(False), *jnp.zeros(3))


class _Search(NamedTuple):
    step: Array
    pair: Pair  # to follow next
    last: Array  # whether that is the final choice
    done: Array
    leads: Leads
    modes: Frame  # those found, besides the main one, on a leading axis
    log_masses: Float[Array, "M"]  # theirs, less the main one's
    found: Survey


def survey(surface: Surface, lattices: tuple[Lattice, Lattice], start: Pair, draws: Array) -> Survey:
    """Follow the known modes; climb from each lead with the second frame; and keep the two heaviest.

    It is one loop, so that `_follow` is compiled once. Without a lead it has one step.
    """
    count, slots = lattices[0].count, jnp.arange(_MAX_CLIMBS + 1)

    def scout(found: Survey) -> Leads:
        peak = found.points[:, found.log_weights[:count].argmax()]
        return find_leads(surface.log_density, found.pair.main, peak, draws)

    def step(search: _Search) -> _Search:
        found = _follow(surface, lattices, search.pair)
        main, second, two = found.pair
        leads = lax.cond(search.step == 0, scout, lambda _: search.leads, found)
        log_mass = found.log_ratio
        again = jax.vmap(_is_same, (0, None))(search.modes, second) & (search.log_masses > -jnp.inf)
        slot = (slots == search.step) & two & ~again.any() & ~search.last & ~jnp.isnan(log_mass)
        modes = jax.vmap(either, (0, None, 0))(slot, second, search.modes)
        log_masses = jnp.where(slot, jnp.minimum(log_mass, 1e30), search.log_masses)

        apart = jnp.abs(main.standardise(leads.points) - main.standardise(second.centre[:, None])).max(0)
        covered = (apart < 10 * leads.steps) | (jnp.abs(second.standardise(leads.points)).max(0) < 3)
        open = leads.open & ~(two & covered)
        lead, climbing = open.argmax(), open.any() & (search.step < _MAX_CLIMBS)
        seed = Frame(leads.points[:, lead], main.scale * leads.steps[lead], jnp.zeros(()))
        best, third = _best_two(main, modes, log_masses)
        kept = (search.step == 0) & (best.main.centre == main.centre).all()
        return _Search(
            search.step + 1,
            either(climbing, Pair(main, seed, jnp.bool_(True)), best),
            ~climbing,
            search.last | (kept & ~climbing),
            leads._replace(open=open & (jnp.arange(len(open)) != lead)),
            modes,
            log_masses,
            found._replace(third=jnp.where(search.last, search.found.third, third)),
        )

    blank, no = _blank(lattices, start), jnp.bool_(False)
    leads = jax.tree.map(jnp.zeros_like, jax.eval_shape(scout, blank))
    modes = jax.tree.map(lambda part: jnp.broadcast_to(part, (len(slots), *part.shape)), start.main)
    first = _Search(jnp.int32(0), start, no, no, leads, modes, jnp.full(len(slots), -jnp.inf, float), blank)
    return lax.while_loop(lambda search: ~search.done, step, first).found


def _best_two(main: Frame, modes: Frame, log_masses: Array) -> tuple[Pair, Array]:
    """Returns too the share of the others. The heavier gets the larger lattice, or the wider if they are close."""
    frames = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), main, modes)
    log_masses, order = lax.top_k(jnp.r_[0, log_masses], len(log_masses) + 1)
    first, second = (jax.tree.map(lambda part, place=place: part[order[place]], frames) for place in (0, 1))
    swap = log_masses[1] + second.log_size > log_masses[0] + first.log_size + jnp.where(order[0] == 0, 1, -1)
    swap &= log_masses[1] > log_masses[0] - math.log(4)
    pair = Pair(either(swap, second, first), either(swap, first, second), log_masses[1] > -jnp.inf)
    return pair, jax.nn.softmax(log_masses)[2:].sum()
