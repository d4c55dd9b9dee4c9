"""`python sharded_studies.py FOLDER [ADDRESS PROCESS]` plays studies on all devices and on one."""

import sys

import jax
import numpy as np

import jaxbandits as jb
from jaxbandits._execution import journal

folder, *host = sys.argv[1:]
if host:
    jax.distributed.initialize(host[0], num_processes=2, process_id=int(host[1]), coordinator_bind_address=host[0])
assert jax.device_count() == 4 and jax.local_device_count() == (2 if host else 4)
journal._SECONDS_BETWEEN = 0.0
thompson, lucb = jb.policies.ThompsonSampling(jb.models.beta_bernoulli), jb.strategies.kl_lucb(jb.families.Bernoulli())


def regret(**options):
    def build(gap):
        return jb.envs.Bernoulli([0.2, 0.3, 0.3 + gap]), thompson

    found = jb.sweep(build, {"gap": [0.1, 0.2]}, horizon=100, num_runs=43, chunk_size=16, **options)
    return [(result.regret, result.pulls, result.reward) for result in found.values()]


def identification(**options):
    found = jb.identify(jb.envs.Bernoulli([0.2, 0.3, 0.6]), lucb, num_runs=85, chunk_size=16, **options)
    return found.stopping_time, found.answer, found.pulls


for study in (regret, identification):
    wanted = study()
    for _ in range(2):  # the second time, from the folder
        jax.tree.map(np.testing.assert_array_equal, study(devices="all", resume=folder), wanted)
if host:
    with np.testing.assert_raises_regex(ValueError, "different studies"):
        regret(devices="all", seed=int(host[1]))
print("agreed")
