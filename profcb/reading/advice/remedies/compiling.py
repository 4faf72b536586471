"""Compiling again and again, and programs that are too large."""

from profcb.reading.advice.remedies.entry import Aside, At, Remedy

_AGAIN = ("retracing",)
_CACHE = Aside({"on_jax": True}, "With jax_compilation_cache_dir set, later runs skip compiling.")

REMEDIES = (
    Remedy(
        "rebuilt_for_training",
        _AGAIN,
        "The same model is built for each round of training",
        "Build and compile the model once. To start afresh, put back the first values of its "
        "variables and of its optimizer's.",
        {"made_anew": True, "called": "^(fit|train_on_batch)$"},
        changes="if each round should start from new random weights",
    ),
    Remedy(
        "rebuilt_for_inference",
        _AGAIN,
        "A model is built or loaded for each call",
        "Build or load each model once, and keep it. For one batch, call "
        "predict_on_batch() or test_on_batch().",
        {"made_anew": True, "of_keras": True},
    ),
    Remedy(
        "function_made_anew",
        _AGAIN,
        "A compiled function is created in a loop",
        "Create the {compiled} once, outside the loop, and pass what changes as arguments.",
        {"made_anew": True},
    ),
    Remedy(
        "growing_argument",
        _AGAIN,
        "An argument grows from call to call",
        "Give `{argument}` its final size from the start, and fill it in place, with the position "
        "as another argument.",
        {"argument_grows": True},
    ),
    Remedy(
        "new_shapes_on_jax",
        _AGAIN,
        "A jitted function gets ever new shapes",
        "Pad `{argument}` to a few fixed shapes, and mask the padding, since each new shape is "
        "compiled.",
        {"changes": "shape", "on_jax": True},
        saves=(0.9,),
    ),
    Remedy(
        "new_shapes_under_xla",
        _AGAIN,
        "A step under `jit_compile=True` gets ever new shapes",
        "Pad to a few fixed shapes, or switch XLA off. An input_signature cannot help, since XLA "
        "compiles for each shape even in one graph.",
        {"under_xla": True, "changes": ("shape", None), "in_many_calls": False},
        saves=(0.9,),
        changes="if it pads, unless the model masks the padding",
        also=(Aside({"of_keras": True}, "On a GPU, Keras uses XLA unless jit_compile=False."),),
    ),
    Remedy(
        "reduce_retracing",
        _AGAIN,
        "A `tf.function` gets ever new shapes",
        "Let one graph serve all shapes, or pad to a few. With one graph, read sizes with "
        "tf.shape(x), since x.shape then holds None.",
        {"changes": "shape"},
        "@tf.function(reduce_retracing=True)",
    ),
    Remedy(
        "static_argument",
        _AGAIN,
        "A static argument changes",
        "Take `{argument}` out of static_argnums or static_argnames, so that it is traced. If it "
        "is an object, pass its arrays, or keep the same one.",
        {"changes": "value|object", "on_jax": True},
    ),
    Remedy(
        "as_tensor",
        _AGAIN,
        "A `tf.function` gets a Python number that changes",
        "Pass it as a tensor. Give it the dtype of the tensors that it meets, which a Python "
        "number took.",
        {"changes": "value", "argument": r"^\w+$"},
        "tf.constant({argument})",
        fix_at=At.LINE,
    ),
    Remedy(
        "new_object",
        _AGAIN,
        "A `tf.function` gets a new Python object each time",
        "Pass the tensors that `{argument}` holds, or keep the same object and change its "
        "variables.",
        {"changes": "object"},
    ),
    Remedy(
        "compiled_again",
        _AGAIN,
        "`compile()` is called between calls of `fit`",
        "Each compile() makes Keras trace the step again. Call it once, and change "
        "optimizer.learning_rate or a variable between calls. Keep the batches' shapes the same.",
        {"of_keras": True, "in_many_calls": True, "called": "^(fit|train_on_batch)$"},
        changes="if the optimizer's state should be reset each time",
    ),
    Remedy(
        "new_shapes_in_keras",
        _AGAIN,
        "Keras gets batches of ever new shapes",
        "Each new shape of a batch is compiled. Pad the batches to a few fixed shapes.",
        {"of_keras": True},
        saves=(0.9,),
        changes="unless the model masks the padding",
    ),
    Remedy(
        "grow_session_graph",
        (*_AGAIN, "slow_python", "slowdown"),
        "Ops are added to a graph between calls of `Session.run`",
        "Each new op makes the session prepare its graph again. Build all ops before the loop, "
        "with placeholders, and call graph.finalize() to be told of any other.",
        {
            "call": r"Session\.run$|Tensor\.eval$",
            "code": r"\.(run\(.*\w\(|eval\()",
            "repeats": (True, None),
        },
        is_for_all_lines=True,
    ),
    Remedy(
        "control_flow_outside_jit",
        _AGAIN,
        "`lax.scan` or its like runs outside `jit`",
        "Outside jit, it compiles each new Python function that it is given. Put the function that "
        "calls it under @jax.jit, or jit the outermost call, as in jax.jit(jax.grad(f)).",
        {"code": r"\b(scan|fori_loop|while_loop|cond|switch|lax\.map|odeint)\(", "on_jax": True},
        is_for_all_lines=True,
    ),
    Remedy(
        "jit_in_loop",
        _AGAIN,
        "`jit` or `pmap` is applied in a loop",
        "Each new function is compiled anew. Apply it once, outside the loop, and pass what "
        "changes as arguments.",
        {"code": r"\b(jit|pmap|tf\.function)\("},
    ),
    Remedy(
        "shape_from_data",
        _AGAIN,
        "A JAX array is indexed by a mask, or cut to a new length",
        "The shape of the result depends on the data, and JAX compiles each op for each new shape. "
        "Keep the shape fixed with jnp.where, or do this in NumPy.",
        {
            "code": r"\w\[[^]]*[a-z][^]]*\]|\b(unique|nonzero|argwhere|compress|delete|array)\(",
            "on_jax": True,
            "called": False,
        },
        is_for_all_lines=True,
    ),
    Remedy(
        "pass_data",
        ("slow_startup",),
        "A compiled function takes a large array from outside",
        "The compiler works on such constants as it compiles. Pass `{captured}`, and any other "
        "data, as an argument.",
        {"captured": True},
        saves=(0.9,),
    ),
    Remedy(
        "split_in_numpy",
        ("slow_startup", "retracing"),
        "A JAX array is split into very many parts",
        "JAX compiles one program with an output for each part. Split or slice a NumPy array, or "
        "reshape to (batches, size, ...) and index that.",
        {"call": r"^jax\..*split$"},
    ),
    Remedy(
        "unrolled_on_jax",
        ("slow_startup", "hot_layer"),
        "A Python loop is unrolled under `jit`",
        "Write the loop with jax.lax.scan or fori_loop, or with jax.vmap if its turns are "
        "independent.",
        {"is_unrolled": True, "on_jax": True},
        saves=(0.85,),
        also=(_CACHE,),
    ),
    Remedy(
        "unrolled",
        ("slow_startup", "hot_layer"),
        "A Python loop is unrolled into a graph",
        "Use ops that take whole tensors. If each turn needs the one before, loop with tf.range, "
        "or pass unroll=False.",
        {"is_unrolled": True},
        saves=(0.85,),
    ),
)
