"""How a loop runs its steps, its calls, its epochs and its validation."""

from profcb.reading.advice.remedies.entry import Aside, At, Remedy, Setting

_EAGER, _STEPS, _CALLS = ("eager_mode",), ("step_overhead",), ("call_overhead",)
_VALIDATION = ("slow_validation",)
_TRACED_ONCE = "if its Python, which then runs once, draws random numbers or reads changing values"
# Of the calls that send ops, those that could run inside a compiled function.
_TRACEABLE = r"^(?!\w+\.(.*\.)?(train|io|data|saving|utils)\.)(tensorflow|(tf_)?keras|jax)\b"
_STEERS = "if validation stops training or sets the learning rate"
_JOIN = (
    "Join {joined:,} epochs into one, by repeating the data as a tf.data.Dataset. Validation and "
    "callbacks then run less often."
)
_STEERED = "if they set the learning rate or stop training"
_MAY_SKIP_VALIDATION = {
    "outweighs_training": True,
    "in_fit": True,
    "names_validation": False,
    "overwrites_best": False,
}

REMEDIES = (
    Remedy(
        "run_eagerly",
        _EAGER,
        "A model is compiled with `run_eagerly=True`",
        "Compile with run_eagerly=False.",
        {"run_eagerly": True},
        "model.compile(..., run_eagerly=False)",
        changes=_TRACED_ONCE,
        setting=Setting("run_eagerly", False),
        fix_at=At.COMPILE,
    ),
    Remedy(
        "jit_compile",
        _EAGER,
        "Keras on JAX runs with `jit_compile=False`",
        "Compile with jit_compile=True.",
        {"on_jax": True, "jit_compile": (False,), "in_fit": True, "callback": False},
        "model.compile(..., jit_compile=True)",
        changes=_TRACED_ONCE,
        setting=Setting("jit_compile"),
        fix_at=At.COMPILE,
    ),
    Remedy(
        "jit_the_step",
        _EAGER,
        "JAX code runs outside `jit`",
        "Put this code into a function under @jax.jit, together with the rest of the step. For a "
        "loop over examples, use jax.vmap.",
        {
            "call": r"^(optax|flax|equinox|haiku|jax\.(?!numpy\.(as)?array|device_|tree|block))",
            "repeats": True,
        },
        is_for_all_lines=True,
        changes=_TRACED_ONCE,
    ),
    Remedy(
        "rest_of_step",
        _EAGER,
        "Only part of a step is compiled",
        "Only part of the step is compiled. Move the rest into the {compiled}, such as the "
        "optimizer's update and the metrics.",
        {"is_partial": True, "call": _TRACEABLE},
        is_for_all_lines=True,
        changes=_TRACED_ONCE,
    ),
    Remedy(
        "compile_the_step",
        _EAGER,
        "A loop runs its ops eagerly",
        "Put this code into a {compiled}, together with the rest of the step.",
        {"call": _TRACEABLE},
        is_for_all_lines=True,
        changes=_TRACED_ONCE,
    ),
    Remedy(
        "steps_per_execution",
        _STEPS,
        "The steps of `fit` are tiny",
        "Run {more_steps} batches in each call.",
        {"is_fixed_cost": True, "in_fit": True},
        "model.compile(..., steps_per_execution={more_steps})",
        (0.95,),
        "if a callback acts on each batch, or if steps_per_epoch or validation_steps is no "
        "multiple of it",
        setting=Setting("steps_per_execution", "{more_steps}"),
        fix_at=At.COMPILE,
    ),
    Remedy(
        "scan_over_batches",
        _STEPS,
        "The steps of a JAX loop are tiny",
        "Run several batches in each call: loop over them with jax.lax.scan, inside the jitted "
        "function.",
        {"is_fixed_cost": True, "on_jax": True},
        saves=(0.95,),
    ),
    Remedy(
        "loop_inside",
        _STEPS,
        "The steps of a TensorFlow loop are tiny",
        "Run several batches in each call: loop over them inside the tf.function.",
        {"is_fixed_cost": True},
        saves=(0.95,),
    ),
    Remedy(
        "many_arguments",
        _STEPS,
        "A compiled function takes very many arrays",
        "Each array or number among its arguments is checked and converted in every call. Stack "
        "them into a few large arrays.",
        {"is_fixed_cost": (False,), "in_fit": False},
        saves=(0.9,),
    ),
    Remedy(
        "larger_batches",
        (*_STEPS, *_VALIDATION),
        "Validation or prediction takes a few examples at a time",
        "Use batches of {larger_batch}, as training does, since each has a fixed cost.",
        {"larger_batch": True},
    ),
    Remedy(
        "train_on_batch",
        _CALLS,
        "`fit` is called for each batch",
        "Give fit() all the data in one call, or call train_on_batch() for each batch.",
        {"set_up_of": "fit"},
        "model.train_on_batch(x, y)",
        changes="if each fit() has several steps, or callbacks",
        fix_at=At.LINE,
    ),
    Remedy(
        "test_on_batch",
        _CALLS,
        "`evaluate` is called for each batch",
        "Give evaluate() all the data in one call, or call test_on_batch() for each batch.",
        {"set_up_of": "evaluate"},
        "model.test_on_batch(x, y)",
        fix_at=At.LINE,
    ),
    Remedy(
        "predict_on_batch",
        _CALLS,
        "`predict` is called for each batch",
        "Give predict() all the data in one call, or call predict_on_batch() for each batch.",
        {"set_up_of": "predict"},
        "model.predict_on_batch(x)",
        fix_at=At.LINE,
    ),
    Remedy(
        "join_epochs",
        ("epoch_overhead",),
        "The epochs of `fit` are very short",
        _JOIN,
        # It trains the same steps, whether or not the data ends or `steps_per_epoch` was given.
        {"is_even": True, "in_fit": True, "from_first_epoch": True},
        "model.fit(dataset.repeat(), ..., steps_per_epoch={joined_steps}, epochs={joined_epochs})",
        ("joined_share",),
        _STEERED,
        (
            Aside(
                {},
                "From arrays, make it with from_tensor_slices((x, y)).shuffle(n).batch(b), and "
                "pass validation_data in place of validation_split.",
            ),
        ),
        fix_at=At.LOOP,
    ),
    Remedy(
        "repeat_data",
        ("epoch_overhead",),
        "Any other epochs are very short",
        _JOIN,
        saves=("joined_share",),
        changes=_STEERED,
    ),
    Remedy(
        "validation_steps",
        _VALIDATION,
        "`validation_steps` asks for more batches than training has",
        "{option} counts batches, not examples. Divide it by the batch size, or validate on a "
        "sample.",
        {"option": True},
        "{option}={fewer}",
        ("fewer_share",),
        _STEERS,
        fix_at=At.LOOP,
    ),
    Remedy(
        "cache_validation",
        _VALIDATION,
        "Validation waits for a tf.data pipeline",
        "If validation data is the same in every pass, prepare it once and keep it.",
        {"can_cache": True, "later_passes_share": True},
        "validation_data.cache()",
        ("later_passes_share",),
        fix_at=At.LOOP,
    ),
    Remedy(
        "keep_validation",
        _VALIDATION,
        "Validation waits for any other loader",
        "If validation data is the same in every pass, load it once, and pass the arrays.",
        {"loads": True, "later_passes_share": True},
        saves=("later_passes_share",),
    ),
    Remedy(
        "validate_some_fits",
        _VALIDATION,
        "Each of many short calls of `fit` validates",
        # validation_freq counts the epochs of one call, so it would never validate.
        "Validate less often. Give validation_data to one call of fit() in {every}.",
        {**_MAY_SKIP_VALIDATION, "in_short_fits": True},
        saves=("every_share",),
        changes=_STEERS,
    ),
    Remedy(
        "validation_freq",
        _VALIDATION,
        "Validation takes longer than training",
        "Validate less often.",
        {**_MAY_SKIP_VALIDATION, "every_share": True},
        "model.fit(..., validation_freq={every_epochs})",
        ("every_share",),
        _STEERS,
        fix_at=At.LOOP,
    ),
    Remedy(
        "validate_less",
        _VALIDATION,
        "The same, in a loop of your own",
        "Validate less often, or on a sample of the data.",
        {"outweighs_training": True},
        saves=(0.8,),
        changes=_STEERS,
        also=(
            Aside(
                {"names_validation": True},
                "First take its results out of the checkpoint's path, or fit() will fail.",
            ),
            Aside(
                {"overwrites_best": True},
                "Take the sample, since ModelCheckpoint saves over the best model in an epoch "
                "that does not validate.",
            ),
        ),
    ),
)
