"""Six ordinary scripts of about 30 s. Name one, as in `python whole.py lstm`.

A number after the name multiplies its epochs.
"""

import sys

import numpy as np

rng = np.random.default_rng(0)
TIMES = int(sys.argv[2]) if sys.argv[2:] else 1


def noise(*shape):
    return rng.random(shape, dtype="float32")


def steady(data):
    """tf.data's autotuner stalls at random ends of epochs, which can add a third to any run."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return data.prefetch(2).with_options(options)


def batches(x, size):
    import tensorflow as tf

    x = x.reshape(-1, size, *x.shape[1:])
    return steady(tf.data.Dataset.from_tensor_slices((x, noise(len(x), size))))


def fit(model, data, epochs, **options):
    model.compile("adam", "mse")
    model.fit(data, epochs=epochs * TIMES, verbose=2, shuffle=False, **options)


def mlp():
    from keras import Input, Sequential, layers

    stack = [layers.Dense(512, activation="relu") for _ in range(3)]
    model = Sequential([Input((256,)), *stack, layers.Dense(1)])
    fit(model, batches(noise(36864, 256), 256), 16, validation_data=batches(noise(4096, 256), 256))


def conv_net():
    from keras import Input, Sequential, layers

    stack = [layers.Conv2D(n, 3, strides=2, activation="relu") for n in (32, 64, 64)]
    model = Sequential([Input((48, 48, 3)), *stack, layers.Flatten(), layers.Dense(1)])
    fit(model, batches(noise(4096, 48, 48, 3), 64), 26)


def lstm():
    from keras import Input, Sequential, layers

    stack = [layers.LSTM(64, return_sequences=True), layers.LSTM(64)]
    model = Sequential([Input((120, 16)), *stack, layers.Dense(1)])
    fit(model, batches(noise(768, 120, 16), 64), 40)


def transformer():
    from keras import Input, Model, layers

    x = layers.Embedding(2000, 64)(tokens := Input((64,), dtype="int32"))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 32)(x, x))
        x = x + layers.Dense(64)(layers.Dense(128, activation="gelu")(x))
    model = Model(tokens, layers.Dense(1)(layers.GlobalAveragePooling1D()(x)))
    fit(model, batches(rng.integers(0, 2000, (1024, 64)), 32), 26)


def small_elements():
    import tensorflow as tf
    from keras import Input, Sequential, layers

    data = tf.data.Dataset.from_tensor_slices((noise(61440, 32), noise(61440))).shuffle(4096)
    data = data.map(lambda x, y: (x + tf.random.normal([32]), y)).filter(lambda x, y: y >= 0)
    model = Sequential([Input((32,)), layers.Dense(256, activation="relu"), layers.Dense(1)])
    fit(model, steady(data.batch(2048)), 12)


def jax_loop():
    import jax
    import jax.numpy as jnp

    weights = [jnp.asarray(noise(512, 512) - 0.5) / 12 for _ in range(4)]

    def loss_of(weights, x):
        for each in weights:
            x = jnp.tanh(x @ each)
        return jnp.mean((x - 0.5) ** 2)

    @jax.jit
    def step(weights, x):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], loss

    data = noise(100, 256, 512)
    for epoch in range(26 * TIMES):
        for x in data:
            weights, loss = step(weights, x)
        print(epoch, float(loss))


globals()[sys.argv[1]]()
