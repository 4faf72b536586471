"""Several CPU devices, and several processes on loopback."""

import sys

import pytest

import profcb
from tests.support import processes

CPU = {"JAX_PLATFORMS": "cpu", "no_proxy": "*"}
DATA_PARALLEL = """
import keras, numpy as np
keras.distribution.set_distribution(keras.distribution.DataParallel())
layers = [keras.layers.Dense(512, name=name) for name in "ab"]
model = keras.Sequential([keras.Input((512,)), *layers])
model.compile("sgd", "mse")
x = np.ones((256 * 14, 512), "float32")
model.fit(x, x, 256, verbose=0)
"""
WORKER = """
import sys, time, jax, numpy as np, profcb
from functools import partial
from jax.sharding import Mesh, NamedSharding, PartitionSpec

number, address = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"
native = jax._src.lib._jax  # or Gloo would listen on the host's own address
native.make_gloo_tcp_collectives = partial(native.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.distributed.initialize(
    address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address
)
rows = NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec("batch"))

def load():
    for _ in range(16):
        time.sleep(0.08 * number)
        yield jax.make_array_from_process_local_data(rows, np.ones((4, 8), "float32"))

step = jax.jit(lambda x: (x * x).sum())
with profcb.Profiler(sys.argv[3]) as profiler:
    for batch in profiler.iterate(load()):
        loss = step(batch)
    assert loss == 64
"""


@pytest.mark.long
def test_data_parallel_gives_replicas_and_collectives(keras, tmp_path, logs):
    (tmp_path / "train.py").write_text(DATA_PARALLEL)
    env = CPU | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    result = processes.run([*processes.PROFCB, "run", "train.py"], cwd=tmp_path, env=env)
    assert (result.returncode, processes.warnings_in(result)) == (0, []), result.stderr
    report = profcb.analyze(logs)
    assert (report.setup.strategy, report.setup.replicas) == ("DataParallel", 2)
    first, second = sorted(report.replicas, key=lambda each: each.replica)
    assert (first.replica, second.replica) == (0, 1)
    assert 0.25 < first.compute_ms / second.compute_ms < 4  # they have the same work
    assert first.collective_ms + second.collective_ms > 0
    assert {"a", "b"} <= {layer.name for layer in report.layers}


@pytest.mark.long
def test_two_processes_keep_their_traces_and_the_straggler_is_named(tmp_path, logs):
    (script := tmp_path / "worker.py").write_text(WORKER)
    (port,) = processes.free_ports(1)
    started = [processes.start([sys.executable, script, n, port, logs], env=CPU) for n in (0, 1)]
    for result in [processes.finish(each, 90) for each in started]:
        assert (result.returncode, processes.warnings_in(result)) == (0, []), result.stderr
    report = profcb.analyze(logs)
    assert sorted(worker.worker for worker in report.workers) == ["process-0", "process-1"]
    straggler = next(each for each in report.findings if each.kind == "straggler")
    assert straggler.subject == "process-1" and "load (worker.py:" in straggler.evidence
    assert straggler.gain_ms == pytest.approx(80, abs=20)
