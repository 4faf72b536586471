"""Real pipelines, each with one injected fault, and the advice on it."""

import itertools
import shutil
import time
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import profcb
from profcb.reading.advice import find_all
from tests.support import models

Dataset = tf.data.Dataset
ROW = np.ones(8, "float32")


@pytest.fixture(scope="module")
def photos():
    noise = np.random.default_rng(0).integers(0, 255, (500, 500, 3), dtype="uint8")
    return Dataset.from_tensor_slices([tf.io.encode_jpeg(noise)] * 400)


def shrink(jpeg):
    return tf.image.resize(tf.io.decode_jpeg(jpeg, 3), (8, 8))


def profile(logs, data, last=8):
    with profcb.Profiler(logs, (3, last), verbose=False) as profiler:
        for _ in itertools.islice(profiler.iterate(data), last + 1):
            pass
    return profcb.analyze(logs)


def slow_input(report):
    """Of the window alone, since these runs stop within one pass."""
    found = [each for each in find_all(report, None) if each.kind in ("slow_input", "wasted_work")]
    assert len(found) == 1, report
    return found[0]


def test_the_fix_for_a_map_that_waits_runs_more_calls_than_there_are_cores(logs):
    running, most = [], []

    def wait(number):
        running.append(number)
        most.append(len(running))
        time.sleep(0.03)
        return running.pop()

    def read(number):
        return tf.numpy_function(wait, [number], tf.int64)

    found = slow_input(profile(logs, Dataset.range(99).map(read)))
    lines = [*found.advice.split("`")[1::2], f"list(data{found.fix.replace('...', 'read')})"]
    exec("\n".join(lines), {"tf": tf, "data": Dataset.range(99), "read": read})
    assert max(most) == 8


def test_a_generator_of_single_examples_is_told_to_yield_batches(logs):
    def rows():
        while True:
            yield ROW

    data = Dataset.from_generator(rows, output_signature=tf.TensorSpec([8])).batch(100)
    found = slow_input(profile(logs, data))
    assert found.subject.startswith("Generator: rows (") and "whole batches" in found.advice


def loader(work, batches=9):
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return batches

        def __getitem__(self, index):
            work()
            return models.arrays(1)

    return Batches()


def fit(logs, *data):
    callback = profcb.ProfileBatch(logs, (4, 8), verbose=False)
    models.dense_model(keras).fit(*data, callbacks=[callback], verbose=0)
    return profcb.analyze(logs)


def test_a_loader_that_waits_is_given_workers(logs):
    found = slow_input(fit(logs, loader(lambda: time.sleep(0.08))))
    assert "workers=4" in found.fix and "waits" in found.evidence


def test_a_loader_is_given_workers_under_a_strategy_too(logs):
    with models.two_replicas().scope():
        model = models.dense_model(keras)
    # A strategy's buffers fill while the step compiles, so the first steps wait for nothing.
    callback = profcb.ProfileBatch(logs, (20, 24), verbose=False)
    model.fit(loader(lambda: time.sleep(0.08), 25), callbacks=[callback], verbose=0)
    assert "workers=4" in slow_input(profcb.analyze(logs)).fix


def test_a_generator_over_an_indexed_class_is_not_told_to_pass_on_workers(logs):
    class Rows:
        def __getitem__(self, index):
            time.sleep(0.08)
            return models.arrays(1)

    found = slow_input(fit(logs, (Rows()[index] for index in range(12))))
    assert "Rows.__getitem__" in found.subject
    assert found.fix is None and "One generator makes one batch" in found.advice


def test_a_loader_that_holds_the_gil_gets_no_workers(logs):
    found = slow_input(fit(logs, loader(lambda: sum(n * n for n in range(1_500_000)))))
    assert "holds the GIL" in found.evidence and "workers" not in found.advice


def test_a_loader_that_computes_is_not_taken_for_one_that_waits(logs):
    packed = zlib.compress(np.random.default_rng(0).bytes(10_000).hex().encode() * 700, 1)
    report = fit(logs, loader(lambda: zlib.decompress(packed)))
    assert report.input_stages[0].cpu_share > 0.65


def test_a_loader_that_reads_hdf5_is_told_to_load_it(logs, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.h5", "w", rdcc_nbytes=0) as file:
        values = np.random.default_rng(0).integers(0, 9, (2000, 2000))
        table = file.create_dataset("x", data=values, chunks=(100, 2000), compression=1)
        found = slow_input(fit(logs, loader(lambda: table[::100])))
    assert "into memory" in found.advice and "__getitem__" in found.subject


def test_keras_stages_around_arrays_are_one_row(logs):
    (stage,) = fit(logs, *models.arrays(12, 32)).input_stages
    assert stage.name == "Arrays" and stage.self_ms > 0


def test_decoding_is_named_among_maps_and_cached_before_augmentation(logs, photos):
    data = photos.map(shrink).map(tf.image.random_flip_left_right).batch(8)
    report = profile(logs, data)
    found = slow_input(report)
    assert found.fix == ".map(shrink).cache()" and "DecodeJpeg" in found.evidence
    assert [s.ops for s in report.input_stages if "shrink" in (s.function or "")] == ["DecodeJpeg"]


def test_a_map_after_random_augmentation_is_not_cached(logs, photos):
    def damage(jpeg):
        return tf.strings.join([jpeg, tf.strings.as_string(tf.random.uniform([]))])

    found = slow_input(profile(logs, photos.map(damage).map(shrink).batch(8)))
    assert "cache" not in found.advice


def test_a_filter_after_decoding_is_blamed(logs, photos):
    data = photos.map(shrink).enumerate().filter(lambda at, _: at % 5 == 0).batch(2)
    found = slow_input(profile(logs, data))
    assert found.subject.startswith("Filter") and "before .map(shrink)" in found.advice


def test_a_filter_that_lets_some_through_is_not_said_to_drop_all(logs):
    data = tf.data.Dataset.range(10**9).filter(lambda at: at % 500 == 0)
    found = slow_input(profile(logs, data.map(lambda _: tf.ones(8)).batch(2)))
    assert "It drops over 99% of" in found.evidence


@pytest.mark.parametrize(
    ("waste", "code"),
    [
        (lambda data: data.skip(300).batch(2).take(20), ".skip(300).map(shrink)"),
        (lambda data: data.shuffle(300).batch(2).take(20), ".shuffle(...).map(shrink)"),
    ],
    ids=["skip", "shuffle"],
)
def test_work_that_each_pass_throws_away_is_found_from_ordinary_steps(logs, photos, waste, code):
    found = slow_input(profile(logs, waste(photos.map(shrink)), last=12))
    assert code in (found.fix if found.fix else found.advice)


@pytest.mark.parametrize("shuffle", [True, pytest.param(False, marks=pytest.mark.long)])
def test_the_fix_for_a_folder_of_images_runs_on_the_dataset_that_keras_made(
    logs, tmp_path, shuffle
):
    noise = np.random.default_rng(0).integers(0, 255, (700, 700, 3), dtype="uint8")
    (folder := tmp_path / "images" / "cats").mkdir(parents=True)
    jpeg = tf.io.encode_jpeg(noise).numpy()
    for number in range(120):  # more than the shuffle buffer of Keras 2 holds
        (folder / f"{number}.jpg").write_bytes(jpeg)
    data = keras.utils.image_dataset_from_directory(
        folder.parent, image_size=(8, 8), batch_size=4, shuffle=shuffle
    )
    found = slow_input(profile(logs, data))
    assert ("shuffle" in found.fix) == shuffle
    fixed = eval(found.fix, {"dataset": data})
    assert len(list(fixed)) == 30
    shutil.rmtree(folder)
    assert len(list(fixed)) == 30


@pytest.mark.long
def test_windows_that_are_put_together_one_by_one_are_told_to_be_cut_from_the_array(logs):
    series = Dataset.from_tensor_slices(np.zeros(5000, "float32"))
    data = series.window(4, shift=1, drop_remainder=True).flat_map(lambda w: w.batch(4)).batch(400)
    assert "sliding_window_view" in slow_input(profile(logs, data)).advice
