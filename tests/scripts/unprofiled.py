"""Scripts that know nothing of profcb, for `profcb run`. The argument names one."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import time
import weakref

import keras
import numpy as np
import tensorflow as tf

X, Y = np.ones((24, 4), "float32"), np.ones((24, 1), "float32")


def build():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def descend(model, optimizer, x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x) ** 2)
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def many_calls():
    model = build()
    for _ in range(32):
        model.fit(X, Y, batch_size=8, verbose=0)
    model.evaluate(X, Y, verbose=0)


def predict_in_a_hook():
    class Gallery(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            for row in X[:10]:
                self.model.predict(row[None], verbose=0)

    build().fit(X, Y, epochs=3, verbose=0, callbacks=[Gallery()], validation_data=(X, Y))


def invisible():
    """Each part fails if the script can tell that it is watched."""
    model = build()
    with_a_ready_made_list(model)
    with_pickled_calls(model)
    if keras.__version__ < "3":  # which itself keeps a model that has had a ready-made list
        model = build()
    for _ in range(30):
        model.train_on_batch(X, Y)
    freed = weakref.ref(model)
    del model
    wait_until_gone(freed)


def wait_until_gone(model):
    """A stack may just be sampled, or a capture analysed, beside the script."""
    deadline = time.monotonic() + 30
    while model() is not None:
        assert time.monotonic() < deadline, "the model is kept"
        gc.collect()


def with_a_ready_made_list(model):
    class Finds(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            members = ready_made.callbacks
            assert type(members) is list and members[0] is self and members[1] is stopping
            next(c for c in members if isinstance(c, keras.callbacks.EarlyStopping)).patience = 7
            if epoch == 0:
                members.append(late)

    stopping, heard = keras.callbacks.EarlyStopping("loss", patience=3), []
    late = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: heard.append(epoch))
    ready_made = keras.callbacks.CallbackList([Finds(), stopping], add_history=True, model=model)
    model.fit(X, Y, epochs=3, verbose=0, callbacks=ready_made)
    assert (stopping.patience, heard, len(ready_made.callbacks)) == (7, [1, 2], 4)
    assert type(ready_made) is keras.callbacks.CallbackList


def with_pickled_calls(model):
    methods = model.fit, model.predict, model.train_on_batch, model.optimizer.apply_gradients
    for function in (
        *(each.__func__ for each in methods),
        type(tf.function(len)).__call__,
        os.mkdir,
    ):
        assert pickle.loads(pickle.dumps(function)) is function


def rebuilt():
    for _ in range(5):
        (model := build()).fit(X, Y, verbose=0)
    last = weakref.ref(model)
    del model
    wait_until_gone(last)


def custom_loop():
    model, optimizer = build(), keras.optimizers.SGD()

    def read(batch):
        time.sleep(0.03)
        return batch

    @tf.function
    def update(x):
        descend(model, optimizer, x)

    check = tf.function(lambda x: tf.numpy_function(read, [x], tf.float32))
    for _ in range(2):
        for _ in range(20):
            update(tf.constant(read(X)))
        for _ in range(30):
            check(X)
    time.sleep(1)


def slow_data_after_the_loop(predicts=False):
    model, optimizer = build(), keras.optimizers.SGD()
    update = tf.function(lambda x: descend(model, optimizer, x))

    def data(count, seconds):
        def rows():
            for _ in range(count):
                time.sleep(seconds)
                yield X

        return tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec(X.shape))

    for x in data(*(8, 0.4) if predicts else (40, 0.03)):
        if predicts:
            model.predict(x, verbose=0)
        update(x)
    list(data(4, 0 if predicts else 0.75))


def slow_data_and_predict():
    slow_data_after_the_loop(predicts=True)


def eager_loop():
    model, optimizer = build(), keras.optimizers.SGD()
    for _ in range(150):
        descend(model, optimizer, X)


def compiled_gradients():
    model, optimizer = build(), keras.optimizers.Adam()

    @tf.function
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    for _ in range(40):
        optimizer.apply_gradients(zip(gradients(X), model.trainable_variables, strict=True))


def two_models_on_batch():
    critic, generator = build(), build()
    for _ in range(20):
        critic.train_on_batch(X, Y)
        generator.train_on_batch(X, Y)


def python_argument():
    @tf.function
    def scale(x, factor):
        return tf.add_n([tf.sin(x * factor * n) for n in range(60)])

    for factor in range(12):
        scale(X, factor)


def forked_child():
    (child := multiprocessing.get_context("fork").Process(target=rebuilt_once)).start()
    child.join()


def rebuilt_once():
    build().fit(X, Y, batch_size=2, verbose=0)


def new_python():
    subprocess.run([sys.executable, __file__, "rebuilt_once"], check=True)


globals()[sys.argv[1]]()
