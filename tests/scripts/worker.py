"""One of two workers on loopback. Worker 1 is slowed by `check_disk`."""

import json
import os
import sys
import time

kind, log_dir, index, *ports = sys.argv[1:]
cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
task = {"type": "worker", "index": int(index)}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

import profcb  # noqa: E402
from tests.support import models  # noqa: E402

tf.__version__ = os.environ.get("POSE_AS_TENSORFLOW", tf.__version__)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
data = models.untuned(models.dataset(8).repeat())
if os.environ.get("POSE_AS_GPU"):
    tf.config.get_visible_devices = models.visible_devices_with_a_gpu


slept = []


def check_disk(*_):
    began = time.perf_counter()
    time.sleep(0.1 if index == "1" and kind != "slow_input" else 0)
    slept.append(time.perf_counter() - began)


def custom_loop(steps, until=lambda profiler, number: number == 20, data=data):
    def on_replica(x, y):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.reduce_sum(x))

    step = tf.function(lambda batch: strategy.run(on_replica, args=batch))
    with profcb.Profiler(log_dir, steps) as profiler:
        batches = profiler.iterate(strategy.experimental_distribute_dataset(data))
        for number, batch in enumerate(batches, start=1):
            check_disk()
            step(batch)
            if until(profiler, number):
                break


def until_triggered(profiler, number):
    if number == 3:
        print("running", flush=True)
    done = tf.constant(len(profiler.captures))
    return strategy.reduce("SUM", strategy.run(lambda: done), axis=None) == 2


def slow_input():
    """Only one worker has read its capture in time to draw batches ahead."""

    def prepare(x, y):
        return x + 0 * tf.sort(tf.sin(tf.range(1e6) + x[0, 0]))[0], y

    def until(profiler, number):
        if index == "0" and number == 5:
            profiler.captures  # noqa: B018, which waits for the analysis
        return number == 9

    custom_loop((2, 4), until, models.untuned(models.as_written(models.dataset(60).map(prepare))))


def bot():
    class Slowed(profcb.bot.Callback):
        on_step_starts = check_disk

    keras.utils.set_random_seed(0)
    with strategy.scope():
        model, sgd = models.dense_model(keras), keras.optimizers.SGD(0.05)
    hooks = [Slowed(), profcb.bot.ProfilerHook(log_dir, (4, 9))]
    mse, valid = keras.losses.MeanSquaredError(), models.untuned(models.dataset(2))
    trainer = profcb.bot.BaseBot(
        data, valid, 8, mse, model, sgd, log_dir=log_dir, callbacks=hooks, pbar=False
    )
    trainer.train(checkpoint_interval=10, n_steps=10)


def legacy_fit():
    import tf_keras

    with strategy.scope():
        model = models.dense_model(tf_keras)
    slowed = models.hook(tf_keras, on_train_batch_begin=check_disk)
    models.fit(model, data, profcb.ProfileBatch(log_dir), slowed, steps_per_epoch=20)


{
    "loop": lambda: custom_loop("auto"),
    "trigger": lambda: custom_loop(profcb.on_request(), until_triggered),
    "slow_input": slow_input,
    "bot": bot,
    "fit": legacy_fit,
}[kind]()
print("slept", sum(slept))
