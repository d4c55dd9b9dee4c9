"""Networks made with NumPyro's wrappers, against a closed form in NumPy and the same network written by hand."""

import copy
import functools
import json
import os
import pickle
import subprocess
import sys

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from flax import nnx
from gallery import MODELS, assert_close, mcmc_quantiles, quantiles
from numpyro import handlers, sample
from numpyro.contrib import module as wrappers

import jaxbandits as jb
from jaxbandits._agent.fingerprint import fingerprint

integration, slow = pytest.mark.integration, pytest.mark.slow
NORMAL, NARROW, NOISE_SD = dist.Normal(0, 1), dist.Normal(0.5, 0.1), 0.5
X, ACTIONS = np.split(np.random.default_rng(0).normal(size=(24, 2)), [20])
REWARD = np.sin(X[:, 0]) + NOISE_SD * np.random.default_rng(1).normal(size=20)
KERNEL, OTHER_KERNEL = np.random.default_rng(2).normal(size=(2, 2, 3)).astype(np.float32)
BIAS = np.float32([0.3, -0.2, 0.1])
BODY = nn.Sequential([nn.Dense(3), nn.tanh])
WHOLE = nn.Sequential([nn.Dense(3), nn.tanh, nn.Dense(1, use_bias=False)])


def linen_weights(kernel):
    return {"layers_0": {"kernel": kernel, "bias": BIAS}, "layers_2": {"kernel": np.ones((3, 1))}}


def nnx_network(kernel):
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.tanh, nnx.Linear(3, 1, use_bias=False, rngs=rngs))
    network.layers[0].kernel[...], network.layers[0].bias[...] = jnp.asarray(kernel), jnp.asarray(BIAS)
    return network


def eqx_network(kernel):
    network = eqx.nn.MLP(2, 1, 3, 1, jnp.tanh, use_final_bias=False, key=jax.random.key(0))
    return eqx.tree_at(lambda n: (n.layers[0].weight, n.layers[0].bias), network, (jnp.asarray(kernel.T), BIAS))


def observe(mean, reward):
    sample("reward", dist.Normal(mean.reshape(-1), NOISE_SD), obs=reward)


def last_layer(features, reward):
    observe(features @ sample("w", NORMAL.expand(features.shape[1:]).to_event()), reward)


def linen_fixed(x, net, reward=None):
    with handlers.substitute(data={"net$params": net}):
        last_layer(wrappers.flax_module("net", BODY)(x), reward)


def linen_last(x, net, reward=None):
    with handlers.substitute(data={"net$params": net}):
        observe(wrappers.random_flax_module("net", WHOLE, {"layers_2.kernel": NORMAL})(x), reward)


def linen_applied(x, net, reward=None):
    last_layer(BODY.apply({"params": net}, x), reward)


def nnx_fixed(x, net, reward=None):
    last_layer(wrappers.nnx_module("net", nnx.Sequential(*net.layers[:2]))(x), reward)


def nnx_last(x, net, reward=None):
    observe(wrappers.random_nnx_module("net", net, {"layers.2.kernel": NORMAL})(x), reward)


def eqx_fixed(x, net, reward=None):
    last_layer(jnp.tanh(jax.vmap(wrappers.eqx_module("net", net.layers[0]))(x)), reward)


def eqx_last(x, net, reward=None):
    observe(jax.vmap(wrappers.random_eqx_module("net", net, {"layers[1].weight": NORMAL}))(x), reward)


def plain(x, net, reward=None):
    last_layer(jnp.tanh(x @ net[0] + net[1]), reward)


def enclosing(fn, net):
    return lambda x, reward=None: fn(x, net, reward)


def assert_closed_form(model, kernel, bias=BIAS):
    seen, offered = (np.tanh(rows @ np.asarray(kernel) + np.asarray(bias)) for rows in (X, ACTIONS))
    covariance = np.linalg.inv(np.eye(3) + seen.T @ seen / NOISE_SD**2)
    mean = offered @ covariance @ seen.T @ REWARD / NOISE_SD**2
    sd = np.sqrt(np.diag(offered @ covariance @ offered.T))
    assert jb.explain(model).engine == "exact"
    found = quantiles(jb.fit(model, x=X, reward=REWARD), ACTIONS)
    np.testing.assert_allclose(found, [mean - sd, mean, mean + sd], atol=1e-4)


@pytest.mark.parametrize("bound", [True, pytest.param(False, marks=integration)])
@pytest.mark.parametrize(
    "fn, make",
    [
        (linen_last, linen_weights),
        (nnx_last, nnx_network),
        (eqx_last, eqx_network),
        pytest.param(linen_fixed, linen_weights, marks=integration),
        pytest.param(linen_applied, linen_weights, marks=integration),
        pytest.param(nnx_fixed, nnx_network, marks=integration),
        pytest.param(eqx_fixed, eqx_network, marks=integration),
        pytest.param(plain, lambda kernel: [kernel, BIAS], marks=integration),
    ],
)
def test_a_fixed_network_under_a_linear_layer_is_exact(fn, make, bound):
    net = make(KERNEL)
    assert_closed_form(jb.Model(fn, net=net) if bound else enclosing(fn, net), KERNEL)


@integration
def test_a_linen_module_with_no_weights_has_its_initial_ones_from_key_0():
    def model(x, reward=None):
        last_layer(wrappers.flax_module("net", BODY, input_shape=(2,))(x), reward)

    assert_closed_form(model, **BODY.init(jax.random.key(0), X)["params"]["layers_0"])


@integration
def test_new_weights_take_effect_and_bound_ones_are_a_copy():
    net, weights = nnx_network(KERNEL), linen_weights(KERNEL.copy())
    enclosed, bound = enclosing(nnx_last, net), [jb.Model(nnx_last, net=net), jb.Model(linen_last, net=weights)]
    assert_closed_form(enclosed, KERNEL)
    net.layers[0].kernel[...] = weights["layers_0"]["kernel"][...] = OTHER_KERNEL
    assert_closed_form(enclosed, OTHER_KERNEL)
    for model, tree in zip(bound, (net, weights), strict=True):
        assert_closed_form(model, KERNEL)
        assert_closed_form(jb.Model(model, net=tree), OTHER_KERNEL)


def by_hand(x, reward=None, prior=NORMAL):
    kernel, bias = sample("kernel", prior.expand([2, 3]).to_event()), sample("bias", prior.expand([3]).to_event())
    observe(jnp.tanh(x @ kernel + bias) @ sample("last", prior.expand([3]).to_event()), reward)


def linen_random(x, reward=None, prior=NORMAL):
    observe(wrappers.random_flax_module("net", WHOLE, prior, input_shape=(2,))(x), reward)


def nnx_random(x, net, reward=None, prior=NORMAL):
    observe(wrappers.random_nnx_module("net", net, prior)(x), reward)


def eqx_random(x, net, reward=None, prior=NORMAL):
    observe(jax.vmap(wrappers.random_eqx_module("net", net, prior))(x), reward)


@pytest.fixture(params=["linen", "nnx", "eqx"])
def bayesian(request):
    if request.param == "linen":
        return jb.Model(linen_random)
    fn, make = (nnx_random, nnx_network) if request.param == "nnx" else (eqx_random, eqx_network)
    return jb.Model(fn, net=make(KERNEL))


@functools.cache
def by_mcmc(prior):
    return mcmc_quantiles(jb.Model(by_hand, prior=prior), 4, {"x": X, "reward": REWARD}, ACTIONS)


def test_a_prior_on_every_weight_gets_smc(bayesian):
    found = jb.explain(bayesian)
    assert found.engine == "smc" and len(found.latents) == 3


@slow
@pytest.mark.parametrize("engine", ["SMC", "Laplace", "SVI"])
def test_each_engine_agrees_with_numpyros_nuts_on_the_network_written_by_hand(bayesian, engine):
    """A Gaussian suits the posterior only under a prior that is narrow enough to leave one peak."""
    prior = NORMAL if engine == "SMC" else NARROW
    found = jb.fit(jb.Model(bayesian, prior=prior), x=X, reward=REWARD, inference=getattr(jb.inference, engine)())
    assert_close(quantiles(found, ACTIONS), by_mcmc(prior))


@slow
def test_thompson_sampling_learns_a_network_drawn_from_its_prior(bayesian):
    policies = {"uniform": jb.policies.Uniform(), "thompson": jb.policies.ThompsonSampling(bayesian)}
    found = jb.compare(jb.envs.FromModel(bayesian, 4, ACTIONS), policies, horizon=100, num_runs=8)
    assert found["thompson"].regret[:, -1].mean() < found["uniform"].regret[:, -1].mean() / 2


@integration
def test_a_simulation_is_that_of_the_network_written_by_hand():
    wrapped, wanted = (
        jb.simulate(jb.envs.FromModel(model, 4, ACTIONS), jb.policies.ThompsonSampling(model), horizon=30, num_runs=4)
        for model in (jb.Model(eqx_last, net=eqx_network(KERNEL)), jb.Model(plain, net=(KERNEL, BIAS)))
    )
    np.testing.assert_allclose(wrapped.regret, wanted.regret, atol=1e-4)


@slow
def test_the_gallerys_flax_network_is_its_neural_model_under_plain_numpyro():
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(MODELS["flax_network"]), num_warmup=100, num_samples=5, progress_bar=False
    )
    mcmc.run(jax.random.key(0), x=X, reward=REWARD)
    own = {name: draws[-1] for name, draws in mcmc.get_samples().items()}
    inner, bias, outer = (own[f"network/layers_{name}"] for name in ("0.kernel", "0.bias", "2.kernel"))
    found, wanted = (
        numpyro.infer.util.log_density(handlers.seed(MODELS[name], 0), (X, REWARD), {}, latents)[0]
        for name, latents in [("flax_network", own), ("neural", {"inner": inner, "bias": bias, "outer": outer[:, 0]})]
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


DROPOUT, BATCH_NORM = nn.Dropout(0.5, deterministic=False), nn.BatchNorm(use_running_average=False)
STATEFUL = {
    "linen BatchNorm": lambda x: wrappers.flax_module("net", BATCH_NORM, x, mutable=["batch_stats"])(x),
    "linen BatchNorm, undeclared": lambda x: wrappers.flax_module("net", BATCH_NORM, x)(x),
    "linen dropout": lambda x: DROPOUT.apply({}, x, rngs={"dropout": numpyro.prng_key()}),
    "linen dropout, with no key": lambda x: DROPOUT.apply({}, x),
    "nnx BatchNorm": lambda x: wrappers.nnx_module("net", nnx.BatchNorm(2, rngs=nnx.Rngs(0)))(x),
    "nnx dropout": lambda x: wrappers.nnx_module("net", nnx.Dropout(0.5, rngs=nnx.Rngs(0)))(x),
    "eqx BatchNorm": lambda x: eqx.nn.Sequential([eqx.nn.BatchNorm(2, "rows", mode="ema")])(x),
    "eqx dropout": lambda x: wrappers.eqx_module("net", eqx.nn.Dropout())(x),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_state_and_dropout_are_refused(name):
    with pytest.raises(jb.ModelError, match="remove any BatchNorm and dropout"):
        jb.explain(lambda x, reward=None: last_layer(STATEFUL[name](x), reward))


@integration
def test_a_fixed_network_in_inference_mode_may_have_both():
    def model(x, net, reward=None):
        last_layer(net(x), reward)

    rngs = nnx.Rngs(0)
    layers = nnx_network(KERNEL).layers[0], nnx.BatchNorm(3, epsilon=3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    net = nnx.Sequential(*layers, nnx.tanh)
    net.eval()
    assert_closed_form(jb.Model(model, net=net), KERNEL / 2, BIAS / 2)


def test_an_ordinary_param_is_still_refused():
    with pytest.raises(ValueError, match=r"`scale` is a numpyro\.param, which has no prior"):
        jb.fit(lambda x, reward=None: last_layer(numpyro.param("scale", 1.0) * x, reward), num_features=2)


def test_a_wrong_width_is_not_blamed_on_the_wrappers_key():
    with pytest.raises(jb.ModelError, match="check the shapes"):
        jb.explain(jb.Model(eqx_last, net=eqx_network(KERNEL)), num_features=5)


@pytest.mark.parametrize("make", [linen_weights, nnx_network, eqx_network, lambda kernel: (kernel, BIAS)])
def test_a_tree_is_static_and_compared_by_its_weights(make):
    model, other = (jb.Model(plain, net=make(kernel)) for kernel in (KERNEL, OTHER_KERNEL))
    assert model.arrays == {} and type(model.hyperparameters["net"]) is type(make(KERNEL))
    for same in (jb.Model(plain, net=make(KERNEL.copy())), jb.Model(model), copy.deepcopy(model)):
        assert same.constants == model.constants != other.constants and hash(same.constants) == hash(model.constants)
    assert fingerprint(jb.policies.ThompsonSampling(model)) != fingerprint(jb.policies.ThompsonSampling(other))


def test_a_tree_is_pickled():
    model = jb.Model(plain, net=eqx_network(KERNEL).layers[0])
    assert pickle.loads(pickle.dumps(model.constants)) == model.constants


def test_what_made_one_array_still_does():
    def bind(value):
        return jb.Model(plain, net=value).arrays["net"]

    assert bind([BIAS, BIAS]).shape == (2, 3) and bind((1.0, jnp.float32(2))).shape == (2,)
    assert jax.eval_shape(lambda value: bind((value, value)), 1.0).shape == (2,)


def test_bad_trees():
    with pytest.raises(ValueError, match=r"net\['bias'\]\[1\] is nan"):
        jb.Model(plain, net={"bias": np.array([0, np.nan])})
    with pytest.raises(TypeError, match="bind it outside jit"):
        jax.jit(lambda bias: jb.Model(plain, net={"bias": bias}))(BIAS)


def fingerprints():
    nets = linen_weights(KERNEL), nnx_network(KERNEL), eqx_network(KERNEL)
    return [fingerprint(jb.policies.ThompsonSampling(jb.Model(plain, net=net))) for net in nets]


@integration
def test_a_fingerprint_is_the_same_in_a_new_process():
    script = f"import json, runpy; print(json.dumps(runpy.run_path({__file__!r})['fingerprints']()))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "random"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment, check=True)
    assert json.loads(done.stdout) == fingerprints()


@integration
def test_an_agent_reopens_only_with_the_same_weights(tmp_path):
    def opened(kernel):
        policy = jb.policies.ThompsonSampling(jb.Model(eqx_last, net=eqx_network(kernel)))
        return jb.Agent(policy, arms=list("abcd"), path=tmp_path / "agent.db")

    with opened(KERNEL) as agent:
        agent.observe(agent.choose(ACTIONS).id, reward=1.0)
        wanted = agent.posterior.mean(ACTIONS)
    with opened(KERNEL) as agent:
        np.testing.assert_allclose(agent.posterior.mean(ACTIONS), wanted, atol=1e-6)
    with pytest.raises(ValueError, match="policy"):
        opened(OTHER_KERNEL)
