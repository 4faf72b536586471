"""The work that TensorFlow has queued: a GPU's kernels, and asynchronous eager ops."""

import functools
from collections.abc import Callable

from profcb.recording.frameworks.tensorflow.profiler import marker
from profcb.recording.frameworks.tensorflow.runtime import has_started, tensorflow
from profcb.store.vocabulary import Marker

_is_asynchronous = False  # when last asked. Each thread has its mode, so the sampler cannot ask


def may_queue() -> bool:
    return has_started() and (_is_asynchronous or _sees_gpu())


@functools.cache
def _sees_gpu() -> bool:
    return bool(tensorflow().config.get_visible_devices("GPU"))


def queues_work() -> bool:
    """Whether kernels or ops can run behind Python."""
    global _is_asynchronous
    if not has_started():
        return False
    tf = tensorflow()
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    _is_asynchronous = not has_gpu and not tf.config.experimental.get_synchronous_execution()
    return (has_gpu or _is_asynchronous) and bool(tf.executing_eagerly())


def finish_queued_work() -> None:
    """Wait for this task's own devices. `sync_devices` asks other workers' too, and fails."""
    from tensorflow.python.eager import context

    tf, task = tensorflow(), context.context().host_address_space() + "/"
    with marker("wait for the device", profcb=Marker.WAIT):
        for device in tf.config.list_logical_devices():
            if device.name.startswith(("/device:", task)):
                with tf.device(device.name):
                    tf.raw_ops.SyncDevice()
        # Unlike `async_wait`, this leaves an op's error in place for the user to meet.
        context.context().executor.wait()


def mark_queue() -> None:
    """Nothing tells how far its queue has come, short of waiting for it."""


def watch_failures() -> Callable[[], None]:
    return lambda: None  # a step that fails raises at once
