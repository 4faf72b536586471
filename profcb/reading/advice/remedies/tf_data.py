"""Stages of tf.data that run TensorFlow's own ops."""

from profcb.reading.advice.remedies.entry import ALWAYS, Aside, At, Remedy, Setting

_INPUT, _WASTED = ("slow_input",), ("wasted_work",)
_KEEPABLE = ("same", "shuffled", "repeated")
_CACHEABLE = {"is_map": True, "calls_cost_most": False, "fills_cache": False, "one_pass": False}
_KEEP = "Its results are the same in every epoch, so keep them with {cache} after it."
_OF_SIZE = (
    Aside({"mib": True}, "They take {mib:,.0f} MiB."),
    Aside({"mib": False}, "They must fit in memory."),
)
_OF_CACHE = (
    *_OF_SIZE,
    Aside(
        {"cache": "cache_file"},
        "Later runs read that file, so delete it when the data or the map changes.",
    ),
    Aside({"reads_files": True}, changes="if files or tables change during the run"),
)
_SAME_BATCHES = Aside(
    {"fed_by": "Batch.*(Shuffle|Repeat)"}, "Each batch then keeps its examples.", ALWAYS
)
_DRAWS = Aside({"is_random": True}, changes="if the map draws random numbers")
# On few cores, AUTOTUNE alone opens one source at a time.
_INTERLEAVE = ".interleave(..., cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)"

REMEDIES = (
    Remedy(
        "resample_by_class",
        _WASTED,
        "`rejection_resample` drops most examples",
        "Split the data by class once, and mix the parts with "
        "tf.data.Dataset.sample_from_datasets(), or repeat the rare examples.",
        {"code": r"rejection_resample"},
        saves=("dropped_share",),
        changes="a little, since it draws other examples",
    ),
    Remedy(
        "filter_first",
        _WASTED,
        "A `filter` drops most of what a `map` makes",
        "Filter before .map({mapped}), by a label or a name, so as to prepare only what is kept.",
        {"dropped_by": "Filter", "is_map": True},
        saves=("dropped_share",),
    ),
    Remedy(
        "filter_once",
        _WASTED,
        "A `filter` drops most examples in each pass",
        "Select the examples once, before training, as with a NumPy mask or in the files.",
        {"dropped_by": "Filter"},
        saves=("dropped_share",),
    ),
    Remedy(
        "skip_first",
        _WASTED,
        "A `skip` follows a slow `map`",
        "Move .skip() before .map({mapped}).",
        {"dropped_by": "Skip", "is_movable": True},
        ".skip({dropped}).map({mapped})",
        also=(_DRAWS,),
        fix_at=At.STAGE,
    ),
    Remedy(
        "split_at_source",
        _WASTED,
        "A `skip` follows other slow stages",
        "Split the data at its source, such as by files, in place of .skip().",
        {"dropped_by": "Skip"},
    ),
    Remedy(
        "shuffle_first",
        _WASTED,
        "A shuffle buffer is filled by a slow `map`, and then dropped",
        "Move .shuffle() before .map({mapped}).",
        {"dropped_by": "Shuffle", "is_movable": True},
        ".shuffle(...).map({mapped})",
        also=(_DRAWS,),
        fix_at=At.STAGE,
    ),
    Remedy(
        "smaller_buffer",
        _WASTED,
        "A shuffle buffer is filled by other slow stages, and then dropped",
        "Use a smaller shuffle buffer. The examples are then mixed less well.",
        {"dropped_by": "Shuffle"},
        saves=(0.9,),
        changes=ALWAYS,
    ),
    Remedy(
        "refills",
        _INPUT,
        "Each epoch waits for a buffer to fill",
        "A shuffle buffer that fills anew does this, and so does .skip(). Move them before any "
        "costly .map(), or put .repeat() before .shuffle() and pass steps_per_epoch.",
        {"refills": True},
        saves=(0.8,),
        changes="if the order of the examples changes",
    ),
    Remedy(
        "one_iterator",
        _INPUT,
        "Each step makes a new iterator",
        "Call iter(dataset) once, before the loop, and take each batch from it with next().",
        {"restarts": True},
        saves=(0.9,),
        changes="unless each pass is shuffled anew, since it then goes through the data",
    ),
    Remedy(
        "take_before_cache",
        _INPUT,
        "A `take` keeps a cache from filling",
        "Its cache is thrown away, since .take() ends each pass before it is full. Put .take() "
        "before .cache().",
        {"reuse": "cut", "path": "Cache", "one_pass": False},
        saves=("later_epochs_share",),
    ),
    Remedy(
        "cache_keras_images",
        _INPUT,
        "`image_dataset_from_directory` or its like decodes in each epoch",
        "Its results are the same in every epoch, so keep them with {cache} on the dataset that "
        "Keras made. Read its class_names before that.",
        {
            **_CACHEABLE,
            "reuse": _KEEPABLE,
            "function": r"\((image|audio|text)_dataset(_utils)?\.py:",
        },
        "dataset{cache}{shuffle}",
        ("later_epochs_share",),
        also=(
            Aside(
                {"shuffle": True},
                "Its own shuffle cannot be moved, so each batch then keeps its examples.",
                ALWAYS,
            ),
            *_OF_CACHE,
        ),
        setting=Setting("cache_before_shuffle"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "cache",
        _INPUT,
        "A `map` makes the same results in each epoch",
        _KEEP,
        {**_CACHEABLE, "reuse": ("same",)},
        ".map({mapped}){cache}",
        ("later_epochs_share",),
        also=_OF_CACHE,
        setting=Setting("cache"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "cache_before_shuffle",
        _INPUT,
        "The same, after a `shuffle`",
        f"{_KEEP} Move .shuffle() after the cache, or every epoch has the same order.",
        {**_CACHEABLE, "reuse": ("shuffled",)},
        ".map({mapped}){cache}.shuffle(...)",
        ("later_epochs_share",),
        also=(*_OF_CACHE, _SAME_BATCHES),
        setting=Setting("cache_before_shuffle"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "cache_before_repeat",
        _INPUT,
        "The same, after a `repeat`",
        f"{_KEEP} Move .repeat() and any .shuffle() after the cache, or it never fills.",
        {**_CACHEABLE, "reuse": ("repeated",)},
        ".map({mapped}){cache}.repeat(...)",
        ("later_epochs_share",),
        also=(*_OF_CACHE, _SAME_BATCHES),
        fix_at=At.STAGE,
    ),
    Remedy(
        "cache_then_augment",
        _INPUT,
        "A `map` decodes, and also draws random numbers",
        "Split it in two maps: decode and cache first, and then augment.",
        {
            **_CACHEABLE,
            "reuse": ("random",),
            "reuse_before": _KEEPABLE,
            "ops": "^(Decode(?!AndCrop)|Parse)",
        },
        saves=(0.8, "later_epochs_share"),
        also=(Aside({"reuse_before": "shuffled|repeated"}, "Shuffle and repeat after the cache."),),
    ),
    Remedy(
        "map_after_batch",
        _INPUT,
        "A cheap `map` is called for each example",
        "Each call does very little. Map after .batch(), with a function that takes a whole batch.",
        {"is_map": True, "calls_cost_most": True},
        saves=(0.85,),
        also=(
            Aside({"ops": "Parse"}, "tf.io.parse_example() takes a batch of records."),
            Aside({"reuse": "random"}, "A random op then draws once for the whole batch.", ALWAYS),
        ),
    ),
    Remedy(
        "map_arrays_once",
        _INPUT,
        "A `map` works on arrays that are in memory",
        "Apply it to the arrays once, before training, and keep its results.",
        {"is_map": True, "reuse": "arrays", "one_pass": False, "cache": (".cache()",)},
        saves=("later_epochs_share",),
        also=_OF_SIZE,
    ),
    Remedy(
        "parallel_map",
        _INPUT,
        "A `map` runs on one thread",
        "It runs on one thread. Run it on several with num_parallel_calls.",
        {"stage": "^Map$", "is_python": False, "waits_for_it": True, "fills_cache": False},
        ".map({mapped}, num_parallel_calls=tf.data.AUTOTUNE)",
        ("cores_share", "wait_share"),
        also=(
            Aside({"reuse": "random"}, "Random numbers are then drawn in another order.", ALWAYS),
        ),
        setting=Setting("parallel_map"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "cache_for_more_passes",
        _INPUT,
        "A `map` would make the same results again, in a run of one epoch",
        "A cache gains nothing in one pass over the data, and this run made no more. With more "
        "passes, keep its results with {cache}, before any .shuffle() or .repeat().",
        {**_CACHEABLE, "one_pass": True, "reuse": _KEEPABLE, "waits_for_it": True},
        saves=None,
    ),
    Remedy(
        "cut_windows",
        _INPUT,
        "`window` and `flat_map` put windows together",
        "It puts each window together one element at a time. Cut the windows from the array with "
        "np.lib.stride_tricks.sliding_window_view, and pass those to fit().",
        {"stage": "^FlatMap$", "fed_by": "Window"},
        saves=(0.95,),
    ),
    Remedy(
        "prefetch",
        _INPUT,
        "A pipeline works only while training waits",
        "End the pipeline with .prefetch(tf.data.AUTOTUNE), to load while training.",
        {"stage": True, "could_be_hidden": True},
        ".prefetch(tf.data.AUTOTUNE)",
        (0.9, "wait_share"),
        setting=Setting("prefetch"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "interleave",
        _INPUT,
        "Files or other sources are read one at a time",
        f"Read several sources at once with {_INTERLEAVE}. The examples' order changes.",
        {
            "stage": "^(FlatMap|TFRecord|TextLine|FixedLengthRecord|CSV|Interleave)$",
            "path": "^(?!.*ParallelInterleave)",
            "waits_for_it": True,
        },
        saves=("cores_share", "wait_share"),
        changes=ALWAYS,
    ),
    Remedy(
        "batch_arrays",
        _INPUT,
        "Arrays go through tf.data one row at a time",
        "It handles the arrays one row at a time. Pass the arrays to fit() themselves, or batch "
        "their indices and map tf.gather over those.",
        {"reuse": "arrays", "is_per_example": True, "stage": "^(?!Arrays$)"},
        saves=(0.8,),
    ),
)
