import builtins
import fcntl
import gc
import importlib
import importlib.util
import json
import os
import subprocess
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# TensorFlow picks this by the make of CPU, and without it traces no allocation.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Printed commands depend on whether the environment is activated. Tests of the other case say so.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])

import pytest
from hypothesis import settings

import profcb
from profcb.cli.main import main
from tests.support import processes, rooms
from tests.support.fake_time import FakeClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--xla", action="store_true", help="Keras chooses XLA, as it does on a GPU")


@pytest.fixture(autouse=True)
def keras_chooses_as_on_a_gpu(request, monkeypatch):
    if request.config.getoption("--xla", False):
        from keras.src.trainers import trainer

        def resolve(model):
            return not model.run_eagerly and trainer.model_supports_jit(model)

        monkeypatch.setattr(trainer.Trainer, "_resolve_auto_jit_compile", resolve)


def pytest_collection_finish():
    if "tensorflow" in sys.modules:
        importlib.import_module("tests.support.two_cpus")
    gc.set_threshold(50_000)  # tracing makes objects by the million
    gc.freeze()  # a full collection of the imports would stall some test for half a second


@pytest.fixture(autouse=True, scope="module")
def earlier_files_leave_nothing_to_collect():
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def a_test_frees_its_own_garbage(request):
    """Keras leaves some iterators in cycles. The older one is, the longer freeing it waits."""
    yield
    if "tensorflow" in sys.modules and not rooms.only_reads(request.path):
        gc.collect()


def pytest_collection_modifyitems(items):
    """Of the tests that take `any_keras`, the quick ones try tf-keras only where it is marked."""
    for item in items:
        on_tf_keras = (
            getattr(item, "callspec", None) and item.callspec.params.get("any_keras") == "tf_keras"
        )
        if on_tf_keras and not item.get_closest_marker("quick_on_tf_keras"):
            item.add_marker(pytest.mark.long)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import tensorflow as tf

        if not tf.config.list_physical_devices("GPU"):
            pytest.skip("no GPU")


@pytest.fixture(params=[name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)])
def any_keras(request):
    return importlib.import_module(request.param)


@pytest.fixture
def no_collection():
    """What a cycle holds then stays."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def warned(caplog):
    """A function that gives profcb's warnings so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "profcb"]


@pytest.fixture
def profiler_calls(monkeypatch):
    """Each call of the real profiler: `start`, `save` or `discard`."""
    import tensorflow as tf

    calls, api = [], tf.profiler.experimental
    start, stop = api.start, api.stop

    def spy_start(*args, **kwargs):
        start(*args, **kwargs)
        calls.append("start")

    def spy_stop(save=True):
        calls.append("save" if save else "discard")
        stop(save=save)

    monkeypatch.setattr(api, "start", spy_start)
    monkeypatch.setattr(api, "stop", spy_stop)
    return calls


@pytest.fixture
def make_bot(logs):
    """A quiet bot on eight batches of four. Any of its arguments can be overridden."""
    from tests.support import models

    def make(keras, model=None, **options):
        defaults = {
            "train_dataset": models.dataset(8),
            "valid_dataset": None,
            "steps_per_epoch": 8,
            "criterion": keras.losses.MeanSquaredError(),
            "model": model or models.dense_model(keras),
            "optimizer": keras.optimizers.SGD(0.05, momentum=0.5),
            "log_dir": logs,
            "echo": False,
            "pbar": False,
        }
        return profcb.bot.BaseBot(**models.untuned_if_plain(defaults | options))

    return make


@pytest.fixture
def cli(capsys):
    """Runs a profcb command in this process, and gives its exit code and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def reading_imports_no_framework(request):
    """Holds even where another test has loaded TensorFlow into this process."""
    real = builtins.__import__

    def guarded(name, globals=None, locals=None, fromlist=(), level=0):
        if not level and name.partition(".")[0] in rooms.FRAMEWORKS:
            pytest.fail(f"a test of reading imported {name}; move it to a test_live_*.py file")
        return real(name, globals, locals, fromlist, level)

    with pytest.MonkeyPatch.context() as patch:
        if rooms.only_reads(request.path):
            patch.setattr(builtins, "__import__", guarded)
        yield


@pytest.fixture(autouse=True)
def profiler_is_left_free(request):
    yield
    if "tensorflow" not in sys.modules or rooms.only_reads(request.path):
        return
    import tensorflow as tf
    from tensorflow.python.profiler import profiler_v2

    assert profiler_v2._profiler is None  # asked first, since ours would make way for a start
    tf.profiler.experimental.start("")
    tf.profiler.experimental.stop(save=False)


@pytest.fixture(scope="session")
def shared_captures(tmp_path_factory):
    """The first worker that needs them makes them for all."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = common / "shared_captures"
    with open(common / "shared_captures.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := common / "shared_captures.done").exists():
            result = processes.run(processes.script("shared_captures", folder), forked=True)
            assert result.returncode == 0, result.stderr
            done.touch()
    return folder


@pytest.fixture(scope="session")
def slow_fit(shared_captures):
    """The log folder of a `fit` whose steps 4 to 8 wait about 40 ms each for `slow_load`."""
    return shared_captures / "slow_fit"


@pytest.fixture(scope="session")
def slow_fit_ms(shared_captures):
    """Each step of `slow_fit` by its number, as a callback's clock timed it."""
    return dict(enumerate(json.loads((shared_captures / "slow_fit.json").read_text()), 1))


@pytest.fixture(scope="session")
def fast_fit(shared_captures):
    return shared_captures / "fast_fit"


@pytest.fixture(scope="session")
def odd_names(shared_captures):
    """A capture whose spans bear names that some format would take for code."""
    return shared_captures / "odd_names"


@pytest.fixture
def clock(monkeypatch):
    """profcb's clock stands still, except in `clock.sleep`. A trace keeps the real one."""
    monkeypatch.setattr("profcb.recording.process.clock.now", (fake := FakeClock()).now)
    return fake
