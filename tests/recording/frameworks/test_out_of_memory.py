"""What is made of a lack of memory on devices that are not at hand, by their own messages."""

import keras
import pytest
import tensorflow as tf

from profcb.errors import is_lack_of_memory
from profcb.recording.frameworks import out_of_memory
from profcb.recording.frameworks.interface import Allocator, Workload
from profcb.recording.frameworks.tensorflow import TENSORFLOW, devices
from profcb.recording.process import gpus

GIB = 2**30


@pytest.mark.parametrize(
    ("message", "asked"),
    [
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", 4096),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.50GiB.", 2.5 * GIB),
        (
            "Error allocating device buffer: Attempting to allocate 1.5G. That was not possible.",
            1.5 * GIB,
        ),
        ("Attempting to reserve 12.00G at the bottom of memory. That was not possible.", 12 * GIB),
        ("Failed copying input tensor to GPU:0: Dst tensor is not initialized.", 0),
    ],
)
def test_each_devices_message_is_recognised(message, asked):
    assert is_lack_of_memory(RuntimeError(message))
    assert out_of_memory._asked(RuntimeError(message)) == asked


def explained(message):
    """Of 2,048 examples, whose widest result takes 64 GiB and is read by no gradient."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((10_240,)),
            layers.Dense(8, name="first"),
            layers.RepeatVector(2**20, name="repeat"),
            layers.GlobalAveragePooling1D(),
        ]
    )

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return loss, tape.gradient(loss, model.trainable_weights)

    graph = step.get_concrete_function(tf.TensorSpec((None, 10_240)))
    workload = Workload(TENSORFLOW, get_model=lambda: model, batch_size=2048)
    return out_of_memory.explain(workload, 1, RuntimeError(f"{message} [Op:{graph.name.decode()}]"))


def test_a_result_that_is_not_kept_must_fit_too():
    rows = {each.layer: each.activations_bytes for each in explained("OOM when").costs.footprint}
    assert rows["repeat"] == pytest.approx(64 * GIB, rel=0.01)
    assert rows["first"] == pytest.approx(80 * 2**20, rel=0.01)


BY_XLA = f"Out of memory while trying to allocate {64 * GIB} bytes."
BY_TENSORFLOW = (
    "OOM when allocating tensor with shape[2048,1048576,8] and type float on "
    "/job:localhost/replica:0/task:0/device:{} by allocator {}"
)


@pytest.mark.parametrize(
    ("message", "usable", "fits"),
    [
        (BY_XLA, 14 * GIB, 128),
        (BY_XLA, None, None),
        (BY_TENSORFLOW.format("GPU:0", "GPU_0_bfc"), 14 * GIB, 128),
        (BY_TENSORFLOW.format("GPU:0", "GPU_0_bfc"), None, None),
        (BY_TENSORFLOW.format("CPU:0", "cpu"), 14 * GIB, None),
        ("Unable to allocate 12.0 GiB for an array with shape (9, 9)", 14 * GIB, None),
    ],
)
def test_after_one_large_request_has_failed_the_peak_is_no_limit(
    monkeypatch, message, usable, fits
):
    monkeypatch.setattr(devices, "accelerator", lambda: "Tesla T4")
    monkeypatch.setattr(devices, "allocator", lambda: Allocator(peak=200 * 2**20, in_use=2**20))
    monkeypatch.setattr(gpus, "usable_bytes", lambda ordinals: usable)
    found = explained(message)
    assert found.fitting_batch_size == fits


def test_the_hosts_memory_is_no_room_for_a_tpu():
    found = explained("Ran out of memory in memory space hbm. Used 64.00G of 7.48G hbm.")
    assert (found.room_bytes, found.fitting_batch_size) == (None, None)
