"""What tune holds against a change, on real jobs. No trial is timed here."""

import io
import itertools
import subprocess
import threading
import time

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

from profcb.tuning.candidates import CANDIDATES
from profcb.tuning.job import Job
from profcb.tuning.runner import TrialRunner
from profcb.tuning.state import Snapshot
from profcb.tuning.trials import Trials
from tests.support import models

ROWS = np.random.default_rng(0).random((32, 8), "float32")


class InProcess:
    def __init__(self, folder, model, data, **arguments):
        job = Job.of(model, {"x": data, "epochs": 3, "verbose": 0} | arguments)
        self.bench = TrialRunner(type(model).fit, job, folder, Snapshot(model))

    def ask(self, settings, method, *arguments):
        return getattr(self.bench, method)(*arguments)


@pytest.fixture
def verdict(tmp_path, monkeypatch):
    # The server that forks other tests' scripts is no child of this job's.
    children, earlier = psutil.Process.children, psutil.Process().children()
    monkeypatch.setattr(
        psutil.Process,
        "children",
        lambda *a, **k: [c for c in children(*a, **k) if c not in earlier],
    )

    def of(settings, data, model=None, *, despite_doubt=False, **arguments):
        runners = InProcess(tmp_path, model or models.dense_model(keras), data, **arguments)
        runners.bench.fix_start()
        found = Trials(runners).objection(settings, [*settings][-1], despite_doubt=despite_doubt)
        return found or ("proved", "")

    return of


def waits():
    return lambda index: (time.sleep(0.001), ROWS[index])[1]


def counts_under_a_lock():
    lock, calls = threading.Lock(), []

    def load(index):
        with lock:
            calls.append(index)
        return ROWS[index]

    return load


def seeks_with_no_wait_between():
    file = io.BytesIO(ROWS.tobytes() * 2)
    return lambda index: np.frombuffer((file.seek(32 * index), file.read(32))[1], "float32")


def fills_one_buffer():
    buffer = np.zeros(8, "float32")

    def load(index):
        buffer[:] = ROWS[index]
        return buffer.copy()

    return load


def draws():
    return lambda index: ROWS[index] + np.float32(np.random.rand())


def has_a_cursor():
    cursor = itertools.count()
    return lambda index: ROWS[next(cursor) % 31]


def shuffled_pipeline(load):
    def read(index):
        return tf.ensure_shape(tf.numpy_function(lambda n: load(int(n)), [index], "float32"), [8])

    data = tf.data.Dataset.range(32).shuffle(32).map(read)
    return data.map(lambda row: (row + tf.random.normal([8]), row[:1])).batch(4)


def indexed(load):
    class Rows(keras.utils.Sequence):
        def __len__(self):
            return 32

        def __getitem__(self, index):
            return load(index)[None], ROWS[:1, :1]

    return Rows()


@pytest.mark.parametrize(
    ("form", "settings"), [(shuffled_pipeline, {"parallel_map": 4}), (indexed, {"workers": 4})]
)
@pytest.mark.parametrize(
    ("loader", "wanted"),
    [
        (waits, "proved"),
        (counts_under_a_lock, "proved"),
        (seeks_with_no_wait_between, "refused"),
        (fills_one_buffer, "refused"),
        (draws, "unproven"),
        (has_a_cursor, "unproven"),
    ],
)
def test_threads_are_for_a_loader_that_gives_the_same_on_them(
    verdict, form, settings, loader, wanted
):
    assert verdict(settings, form(loader()))[0] == wanted


def test_a_map_that_leans_on_its_generator_gets_no_threads(verdict):
    current = []

    def numbers():
        for index in range(32):
            current[:] = [ROWS[index]]
            yield index

    def read(_):
        row = tf.ensure_shape(tf.numpy_function(lambda: current[0], [], "float32"), [8])
        return row, row[:1]

    data = tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec([], "int64"))
    assert verdict({"parallel_map": 4}, data.map(read).batch(4))[0] == "unproven"


def test_workers_are_unproven_where_an_epoch_is_part_of_a_pass(verdict):
    assert verdict({"workers": 4}, indexed(waits()), steps_per_epoch=32)[0] == "proved"
    assert verdict({"workers": 4}, indexed(waits()), steps_per_epoch=8)[0] == "unproven"


def from_files(folder):
    names = [str(folder / f"{index}.row") for index in range(8)]
    for name, row in zip(names, ROWS, strict=False):
        row.tofile(name)

    def read(name):
        row = tf.ensure_shape(tf.io.decode_raw(tf.io.read_file(name), "float32"), [8])
        return row, row[:1]

    return tf.data.Dataset.from_tensor_slices(names).map(read).batch(4)


def from_a_table(folder):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, np.ones(8, "float32"))
    from_a_table.keeps = table
    rows = tf.data.Dataset.range(8).map(lambda n: tf.ensure_shape(table.lookup(n), [8]))
    return rows.map(lambda row: (row, row[:1])).batch(4)


@pytest.mark.parametrize("source", [from_files, from_a_table])
def test_what_a_map_reads_is_cached_only_if_nothing_can_change_it(verdict, tmp_path, source):
    data, stops = source(tmp_path), keras.callbacks.EarlyStopping("loss")
    assert verdict({"cache": True}, data, callbacks=[stops])[0] == "proved"
    outcome, reason = verdict(
        {"cache": True}, data, callbacks=[models.hook(keras, on_epoch_end=id)]
    )
    assert outcome == "unproven" and "Hook may change" in reason


def test_files_are_not_cached_beside_a_process_that_could_change_them(verdict, tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        assert "a process that the script" in verdict({"cache": True}, from_files(tmp_path))[1]


def test_files_that_change_between_two_passes_are_not_cached(verdict, tmp_path):
    data, stop = from_files(tmp_path), threading.Event()

    def rewrite():
        with open(tmp_path / "0.row", "r+b", buffering=0) as file:
            while not stop.wait(0.0002):
                file.seek(0)
                file.write(np.random.rand(8).astype("float32").tobytes())

    (writer := threading.Thread(target=rewrite)).start()
    try:
        assert "another thread" in verdict({"cache": True}, data)[1]
        assert verdict({"cache": True}, data, despite_doubt=True)[0] == "refused"
    finally:
        stop.set()
        writer.join()


def with_layer(keras, function, *, eager=False, **options):
    class Own(keras.layers.Layer):
        def call(self, x):
            return function(x)

    layers = [keras.Input((8,)), keras.layers.Dense(8), Own(), keras.layers.Dense(1)]
    model = keras.Sequential([*layers[:2], *options.get("more", ()), *layers[2:]])
    model.compile(keras.optimizers.SGD(options.get("rate", 0.005)), "mse", run_eagerly=eager)
    return model


@pytest.mark.parametrize(
    ("settings", "build", "wanted"),
    [
        ({"run_eagerly": False}, lambda k: with_layer(k, lambda x: 2 * x, eager=True), "proved"),
        (
            {"run_eagerly": False},
            lambda k: with_layer(k, lambda x: x * np.random.rand(), eager=True),
            "unproven",
        ),
        (
            {"run_eagerly": False},
            lambda k: with_layer(k, lambda x: x * (1 + tf.executing_eagerly()), eager=True),
            "refused",
        ),
        (
            {"steps_per_execution": 4},
            lambda k: with_layer(k, tf.abs, more=[k.layers.Dropout(0.5)]),
            "proved",
        ),
        (
            {"jit_compile": True},
            lambda k: with_layer(k, tf.abs, more=[k.layers.Dropout(0.5)]),
            "unproven",
        ),
        ({"jit_compile": True}, lambda k: with_layer(k, tf.abs), "proved"),
        (
            {"jit_compile": True},
            lambda k: with_layer(k, lambda x: x * tf.random.uniform(tf.shape(x))),
            "unproven",
        ),
        ({"steps_per_execution": 4}, lambda k: with_layer(k, tf.abs, rate=0.0), "unproven"),
    ],
)
def test_a_change_to_the_model_must_train_the_same(verdict, any_keras, settings, build, wanted):
    outcome, reason = verdict(settings, models.dataset(8), build(any_keras))
    assert outcome == wanted, reason


@pytest.mark.parametrize("form", ["arrays", "tensors", "ragged"])
def test_a_step_is_checked_on_batches_of_the_form_that_it_gets(verdict, form):
    class Denoises(keras.Sequential):
        def train_step(self, data):
            rows = data.to_tensor(shape=(None, 8)) if form == "ragged" else 1 * data + 0
            return super().train_step((rows, rows))

    model, tensors = (
        Denoises([keras.Input((8,)), keras.layers.Dense(8)]),
        tf.data.Dataset.from_tensor_slices(ROWS).batch(5),
    )
    model.compile("sgd", "mse")
    data = {"arrays": ROWS, "tensors": tensors, "ragged": tensors.map(tf.RaggedTensor.from_tensor)}
    assert verdict({"steps_per_execution": 4}, data[form], model) == ("proved", "")


def test_a_quicker_compilation_is_seen_and_a_warm_one_is_not(tmp_path, monkeypatch):
    """The first pays 3 s for cold caches, XLA takes 4 s, and a graph 1 s."""
    bench = InProcess(
        tmp_path, models.dense_model(keras, jit_compile=True), models.dataset(8)
    ).bench
    cold = iter([3])
    monkeypatch.setattr(
        bench, "_compile", lambda job: next(cold, 0) + (4 if job.compiled["jit_compile"] else 1)
    )
    first = bench.prepare({})
    assert bench.prepare({"steps_per_execution": 4}) == pytest.approx(first, abs=0.1)
    assert bench.prepare({"jit_compile": False}) == pytest.approx(first - 3, abs=0.1)


@pytest.mark.parametrize("is_generator", [False, True])
def test_keras_2_would_give_the_workers_to_validation_too(any_keras, is_generator):
    class Rows(any_keras.utils.Sequence):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return ROWS, ROWS

    validation = ((ROWS, ROWS) for _ in range(8)) if is_generator else Rows()
    job = Job.of(models.dense_model(any_keras), {"x": Rows(), "validation_data": validation})
    doubt = CANDIDATES["workers"].doubt(job, 4)
    assert ("to validation too" in (doubt or "")) == (is_generator and job.is_keras_2)
