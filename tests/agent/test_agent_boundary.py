"""An agent's verdict comes at the very reward at which a separate float64 formula says that it should."""

import numpy as np
from rates import RATES
from reference import divergence

import jaxbandits as jb


def test_the_verdict_turns_at_the_first_crossing():
    """Every fifth decision is still unanswered, and must count toward neither the evidence nor the threshold."""
    stop = jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), 0.03)
    agent, rng = jb.Agent(jb.policies.Uniform(), list("abc"), stop=stop), np.random.default_rng(0)
    counts, sums = np.zeros((2, 3))
    for decision in agent.choose_many(2000):
        if decision.id % 5 == 0:
            continue
        arm = "abc".index(decision.arm)
        agent.observe(decision.id, reward := rng.binomial(1, [0.2, 0.75, 0.4][arm]))
        counts[arm] += 1
        sums[arm] += reward
        means = sums / np.maximum(counts, 1)
        pairs = np.argsort(-means)[[[0, 1], [0, 2]]]
        pooled = sums[pairs].sum(1, keepdims=True) / np.maximum(counts[pairs].sum(1, keepdims=True), 1)
        crossed = counts.all() and (
            (counts[pairs] * divergence("Bernoulli", means[pairs], pooled)).sum(1).min()
            > RATES["bernoulli"](counts, 2, 0.03)
        )
        assert (verdict := agent.verdict()).stopped == crossed
        if crossed:
            break
    assert verdict[:3] == (True, ["b"], "proven")
