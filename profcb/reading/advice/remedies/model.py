"""What the model computes: its ops, its updates, its number type, and work that is wasted."""

from profcb.reading.advice.remedies.entry import ALWAYS, Aside, At, Remedy, Setting

_HOT, _UPDATE, _DTYPE = ("hot_layer",), ("slow_optimizer",), ("slow_dtype",)
_SET_POLICY = 'keras.mixed_precision.set_global_policy("{}")'
_USE = "Use {}: set the policy before the model is built."
_DIGITS = "a little, since it keeps other digits"
OVERFLOW = (
    "With several replicas, Keras 3 looks for an overflow in each one's own gradients, and may "
    "miss one, which then makes the weights infinite."
)
_OF_REPLICAS = Aside({"has_replicas": True, "keras_2": False, "on_jax": False}, OVERFLOW)
_OTHER_CAUSES = Aside(
    {"dense_because": ", "},
    "The update stays dense until all its causes are gone: {dense_because}.",
)
_FEW_SIZES = "Round the lengths up to a few sizes, since each is compiled."

REMEDIES = (
    Remedy(
        "pad_to_longest",
        ("wasted_work",),
        "Batches are padded far beyond their longest row",
        "Pad each batch only to its longest row, as padded_batch() does for a size of None. The "
        "model must take any length.",
        {"is_padded": True, "beyond_longest": True},
        changes="unless the model masks the padding",
        also=(
            Aside({"on_jax": True}, _FEW_SIZES),
            Aside({"on_jax": False, "jit_compile": True}, _FEW_SIZES),
        ),
    ),
    Remedy(
        "bucket_by_length",
        ("wasted_work",),
        "A few long rows make every batch wide",
        "Batch rows of like length together, as bucket_by_sequence_length() does, or cut the "
        "longest.",
        {"is_padded": True},
        saves=(0.85,),
        changes=ALWAYS,
    ),
    Remedy(
        "frozen_base",
        ("wasted_work",),
        "Frozen layers get the same input in each epoch",
        "Compute the results of {frozen} once, with predict(), and train the other layers on "
        "those. They must fit in memory.",
        {"is_frozen": True},
        saves=("later_epochs_share",),
    ),
    Remedy(
        "distances_by_product",
        _HOT,
        "Distances between all pairs are made by broadcasting",
        "Squared distances need no such tensor: they are |a|^2 + |b|^2 - 2ab, and the last term is "
        "one matrix product.",
        {"expands": True, "all_ops": r"\b(Sub|SquaredDifference)\b"},
        saves=(0.95,),
        changes="a little, since it rounds otherwise",
    ),
    Remedy(
        "gather_for_one_hot",
        _HOT,
        "A one-hot tensor selects rows",
        "Select by index with gather, or use the sparse form of the loss.",
        {"all_ops": "OneHot"},
        saves=(0.9,),
    ),
    Remedy(
        "product_for_broadcast",
        _HOT,
        "A product is broadcast and then summed",
        "A product that is summed at once is a matrix product. Write it with matmul or einsum.",
        {"expands": True, "all_ops": r"^(?=.*\bMul\b)(?=.*\b(Sum|Mean)\b)"},
        saves=(0.9,),
        changes="a little, since it rounds otherwise",
    ),
    Remedy(
        "broadcast_for_tile",
        _HOT,
        "A tensor is tiled",
        "Elementwise ops and matmul broadcast by themselves. Add an axis of size 1 in place of the "
        "copies, or apply the next layer before tiling.",
        {"all_ops": "^(Tile|BroadcastTo)"},
        saves=(0.8,),
    ),
    Remedy(
        "donate_buffer",
        _HOT,
        "A jitted function copies a large array to update it",
        "JAX copies an argument before it updates it, unless the argument is donated. Pass "
        "donate_argnums to jax.jit, and use only the result afterwards.",
        {"on_jax": True, "all_ops": "^copy"},
        saves=(0.95,),
    ),
    Remedy(
        "use_cudnn",
        ("graph_loop",),
        "An option takes an LSTM or a GRU off cuDNN",
        "Use LSTM or GRU with its default in place of {off_cudnn}.",
        {"off_cudnn": True},
        saves=None,
        changes="unless the option is only use_cudnn, unroll or a cell",
    ),
    Remedy(
        "vectorized_map_fallback",
        ("graph_loop",),
        "`tf.vectorized_map` falls back to a loop",
        "Replace the op that TensorFlow's warning `Using a while_loop for converting` names with "
        "ops that take the whole batch at once.",
        {"made_by": "vectorized_map"},
        saves=(0.9,),
    ),
    Remedy(
        "loop_over_examples",
        ("graph_loop",),
        "`tf.map_fn` or a loop takes the examples one at a time",
        "Replace {made_by} with ops that take the whole batch at once.",
    ),
    Remedy(
        "sparse_optimizer_of_keras_2",
        _UPDATE,
        "tf-keras updates all rows of an embedding",
        # There SGD keeps a dense momentum even at 0, and in Keras 3 Adagrad reads all its state.
        "{optimizer} updates every row. Adagrad updates only those in the batch.",
        {"dense_because": "optimizer", "keras_2": True},
        'model.compile(optimizer="adagrad", ...)',
        changes=ALWAYS,
        also=(_OTHER_CAUSES,),
        fix_at=At.COMPILE,
    ),
    Remedy(
        "sparse_optimizer",
        _UPDATE,
        "Keras 3 updates all rows of an embedding",
        "{optimizer} updates every row. SGD without momentum updates only those in the batch.",
        {"dense_because": "optimizer", "on_jax": False},
        "keras.optimizers.SGD()",
        changes=ALWAYS,
        also=(_OTHER_CAUSES,),
        fix_at=At.OPTIMIZER,
    ),
    Remedy(
        "regularizer",
        _UPDATE,
        "An embedding has a regularizer",
        "A regularizer reaches every row. Take it off {layer}.",
        {"dense_because": "regularizer", "on_jax": False},
        "Embedding(..., embeddings_regularizer=None)",
        changes=ALWAYS,
        also=(_OTHER_CAUSES,),
        fix_at=At.LINE,
    ),
    Remedy(
        "global_clipnorm",
        _UPDATE,
        "`global_clipnorm` makes an embedding's gradient dense",
        "Use clipnorm in place of global_clipnorm.",
        {"dense_because": "clipping", "on_jax": False},
        "{optimizer}(..., clipnorm=...)",
        changes=ALWAYS,
        also=(_OTHER_CAUSES,),
        fix_at=At.OPTIMIZER,
    ),
    Remedy(
        "weight_decay",
        _UPDATE,
        "Weight decay reaches an embedding",
        "Leave it out of weight decay.",
        {"dense_because": "weight_decay", "on_jax": False},
        'optimizer.exclude_from_weight_decay(var_names=["{variable}"])',
        changes=ALWAYS,
        also=(_OTHER_CAUSES,),
        fix_at=At.OPTIMIZER,
    ),
    Remedy(
        "use_ema",
        _UPDATE,
        "A moving average reaches an embedding",
        "Switch use_ema off.",
        {"dense_because": "use_ema", "on_jax": False},
        "{optimizer}(..., use_ema=False)",
        changes=ALWAYS,
        fix_at=At.OPTIMIZER,
    ),
    Remedy(
        "update_less_often",
        _UPDATE,
        "Any other update outweighs the step",
        "An update costs the same for any batch, so use one that is four times as large.",
        saves=(0.75,),
        changes=ALWAYS,
    ),
    Remedy(
        "float32_for_float64",
        _DTYPE,
        "The model computes in float64",
        _USE.format("float32"),
        {"dtype": "float64"},
        _SET_POLICY.format("float32"),
        (0.5,),
        _DIGITS,
        setting=Setting("dtype_policy", "float32"),
    ),
    Remedy(
        "float32_for_16_bits",
        _DTYPE,
        "The model computes in 16 bits without the hardware",
        _USE.format("float32"),
        {"dtype": "16"},
        _SET_POLICY.format("float32"),
        (0.7,),
        _DIGITS,
        setting=Setting("dtype_policy", "float32"),
    ),
    Remedy(
        "mixed_bfloat16",
        _DTYPE,
        "float32 leaves a GPU's or a TPU's 16-bit arithmetic unused",
        # It has the range of float32, so it needs no scaling of the loss.
        _USE.format("mixed_bfloat16"),
        {"has_bfloat16": True},
        _SET_POLICY.format("mixed_bfloat16"),
        (0.5,),
        _DIGITS,
        setting=Setting("dtype_policy", "mixed_bfloat16"),
    ),
    Remedy(
        "mixed_float16",
        _DTYPE,
        "The same, on a GPU without bfloat16",
        _USE.format("mixed_float16"),
        {"scales_loss": True},
        _SET_POLICY.format("mixed_float16"),
        (0.5,),
        _DIGITS,
        (_OF_REPLICAS,),
        setting=Setting("dtype_policy", "mixed_float16"),
    ),
    Remedy(
        "scale_loss",
        _DTYPE,
        "The same, for a step that does not scale its loss",
        f"{_USE.format('mixed_float16')} A step of your own needs a LossScaleOptimizer, and "
        "must first call optimizer.{scale_loss}, or it may learn nothing.",
        saves=(0.5,),
        changes=_DIGITS,
        also=(
            Aside({"keras_2": True}, "Pass the gradients through get_unscaled_gradients."),
            _OF_REPLICAS,
        ),
    ),
)
