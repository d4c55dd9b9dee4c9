"""The path that a GPU takes, checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import MODELS

import jaxbandits as jb
from jaxbandits import envs, inference, models, policies, stopping, strategies
from jaxbandits._execution import devices
from jaxbandits._execution.stack import Stack
from jaxbandits._loop.round import all_levels
from jaxbandits._numerics import batching
from jaxbandits._studies import blocks, identify
from jaxbandits._studies.setup import make_problem

ARMS, BETA, FAMILY = envs.Bernoulli([0.2, 0.5, 0.6]), models.beta_bernoulli, jb.families.Bernoulli()
LINEAR, THOMPSON = envs.Linear([1, 0.5], np.eye(3, 2)), policies.ThompsonSampling
CLICKS = envs.FromModel(MODELS["logistic"], 3, np.eye(3, 2))


class Projection(jb.Policy):
    def scores(self, state, key, round):
        return round.x @ jax.random.normal(key, (2,))


def either_prior(arm, num_arms, reward=None):
    sure = numpyro.sample("sure", dist.Bernoulli(0.5).expand([num_arms]))
    BETA(arm, num_arms, reward, 1.0 + 9 * sure)


LOOPS = {
    "thompson": (ARMS, THOMPSON(BETA)),
    "own product": (LINEAR, Projection()),
    "bayes-ucb": (envs.Poisson([1, 20]), policies.BayesUCB(models.gamma_poisson)),
    "unknown variance": (LINEAR, policies.BayesUCB(jb.Model(models.hybrid_regression, noise_sd=None))),
    "linear": (LINEAR, THOMPSON(models.linear_regression)),
    "linucb": (LINEAR, policies.LinUCB()),
    "late": (envs.Delayed(ARMS, 3, 2), policies.KLUCB(FAMILY)),
    "many arms": (envs.Exponential(np.arange(1, 100)), policies.IMED(jb.families.Exponential())),
    "log": (envs.Resampled([0, 0, 1], [0, 1, 1]), policies.InformationDirected(BETA)),
    "table": (envs.Classification(np.eye(3), [0, 1, 1]), policies.InformationDirected(models.per_arm_regression)),
    "gittins": (envs.FromModel(BETA, 2), policies.FiniteHorizonGittins(BETA)),
    "optimal": (envs.FromModel(BETA, 2), policies.BayesOptimal()),
    "grid": (ARMS, THOMPSON(BETA, inference.Grid())),
    "smc": (CLICKS, policies.BayesUCB(MODELS["logistic"], inference=inference.SMC())),
    "importance": (CLICKS, policies.BayesUCB(MODELS["logistic"])),
    "laplace": (CLICKS, THOMPSON(MODELS["logistic"], inference.Laplace())),
    "svi": (CLICKS, THOMPSON(MODELS["logistic"], inference.SVI())),
    "nuts": (CLICKS, THOMPSON(MODELS["logistic"], inference.NUTS())),
    "outcomes": (envs.FromModel(MODELS["checkout"], 3), THOMPSON(MODELS["checkout"])),
    "discrete": (ARMS, policies.BayesUCB(either_prior)),
    "track-and-stop": (ARMS, strategies.track_and_stop(FAMILY, delta=[0.1, 0.01])),
    "kl-lucb": (ARMS, strategies.kl_lucb(FAMILY)),
    "racing": (ARMS, strategies.kl_racing(FAMILY)),
    "halving": (ARMS, strategies.sequential_halving(20)),
    "top-two": (LINEAR, strategies.top_two(models.linear_regression, stopping.PosteriorProbability())),
    "expected loss": (ARMS, jb.Strategy(THOMPSON(BETA, inference.Grid()), stopping.ExpectedLoss(0.01))),
}
# The compiler's own markers, and NVIDIA's solvers. Callbacks and LAPACK are custom calls too.
ON_DEVICE = re.compile(r"cu(solver)?_\w+|mhlo\.(topk|erf)|Sharding")


@pytest.fixture
def traced_for_gpu(monkeypatch):
    def switch():
        jax.clear_caches()
        monkeypatch.setattr(batching, "on_cpu", lambda: False)

    yield switch
    jax.clear_caches()


def programs(env, player):
    """Each step of a study, with its shared and its scattered arguments."""
    ids, t, stops = np.arange(8, dtype=np.uint32), np.int32(1), isinstance(player, jb.Strategy)
    problem = identify._make_problem(env, player, 20, False, None) if stops else make_problem(env, player, 20)
    stack = Stack.of([problem], jax.random.key(0), 8)
    (batch,) = jax.eval_shape(blocks.start_chunk, stack, ids)
    if stops:
        going = np.ones((8, len(all_levels(problem.bound))), bool)
        play = blocks.identify_chunk, (stack, t, t), (ids, batch, going)
    else:
        play = blocks.advance_chunk, (stack, t, t[None], t), (ids, batch)
    return [(blocks.start_chunk, (stack,), (ids,)), play]


def faults_for_cuda(env, player):
    found, mesh = set(), jax.sharding.AbstractMesh((2,), ("chunks",), (jax.sharding.AxisType.Auto,))
    for step, shared, own in programs(env, player):
        pair = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), own)
        traced = batching.jit_loop(devices.sharded(step, mesh), "gpu").trace(shared, pair)
        text = traced.lower(lowering_platforms=("cuda",), **devices.sharded_lowering()).as_text()
        found |= {name for name in re.findall(r"custom_call @([\w.]+)", text) if not ON_DEVICE.fullmatch(name)}
        found |= set(re.findall(r"stablehlo\.(infeed|outfeed|send|recv|all_\w+|collective_\w+)", text))
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>", text)
        found |= {"low precision" for line in products if "HIGHEST" not in line}
    return found


@pytest.mark.integration
def test_every_kind_of_loop_lowers_for_cuda_with_no_callback_and_full_precision(traced_for_gpu):
    traced_for_gpu()
    assert {name: faults for name, loop in LOOPS.items() if (faults := faults_for_cuda(*loop))} == {}

    class Careless(jb.Policy):
        def scores(self, state, key, round):
            return jnp.dot(round.x, round.tally.means[:2], precision="default")

    assert faults_for_cuda(LINEAR, Careless()) == {"low precision"}


@pytest.mark.integration
@pytest.mark.parametrize("name", ["thompson", "linear", "grid", "laplace"])
def test_the_code_for_a_gpu_gives_the_same_runs(name, traced_for_gpu):
    """More runs than are refreshed at once. Rounding may turn a near tie in a few."""
    wanted = jb.simulate(*LOOPS[name], horizon=40, num_runs=50, chunk_size=50)
    traced_for_gpu()
    found = jb.simulate(*LOOPS[name], horizon=40, num_runs=50, chunk_size=50)
    assert (found.pulls == wanted.pulls).all(1).mean() >= 0.9
