import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb

KEY = jax.random.key(5)


def parts(best, alpha):
    return jb.envs.Bernoulli([0.3, best]), jb.policies.ThompsonSampling(jb.Model(jb.models.beta_bernoulli, alpha=alpha))


@pytest.mark.integration
def test_a_rollout_is_a_run_of_simulate():
    env, policy = parts(0.6, 1.0)
    study = jb.simulate(env, policy, horizon=150, num_runs=16, seed=KEY)
    one = jb.rollout(jax.random.fold_in(KEY, 3), env, policy, horizon=150)
    np.testing.assert_array_equal(one.steps, study.steps)
    np.testing.assert_allclose(one.regret, study.regret[3], rtol=1e-6)
    assert one.reward == study.reward[3] == (one.state.alpha - 1).sum()

    many = jax.jit(jax.vmap(lambda i: jb.rollout(jax.random.fold_in(KEY, i), env, policy, horizon=150)))(jnp.arange(16))
    np.testing.assert_array_equal(many.pulls, study.pulls)


def test_the_problem_and_the_prior_can_be_traced_and_batched():
    def pulls(best, alpha):
        return jb.rollout(KEY, *parts(best, alpha), horizon=150).pulls

    bests, alphas = [0.1, 0.9], [0.5, 1.0, 30.0]
    grid = jax.jit(jax.vmap(jax.vmap(pulls, (None, 0)), (0, None)))(jnp.array(bests), jnp.array(alphas))
    np.testing.assert_array_equal(grid, [[pulls(best, alpha) for alpha in alphas] for best in bests])


def test_an_old_style_key_works():
    env, policy = parts(0.6, 1.0)
    old, new = (jb.rollout(key, env, policy, horizon=150).regret for key in (jax.random.PRNGKey(5), KEY))
    np.testing.assert_array_equal(old, new)
