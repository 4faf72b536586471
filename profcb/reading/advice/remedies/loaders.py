"""Python that makes input: a generator, a PyDataset, or a `py_function`."""

from profcb.reading.advice.remedies.entry import ALWAYS, Aside, At, Remedy, Setting

_INPUT = ("slow_input",)
_SHARED = "if the calls share an open file, a buffer or a random generator"
# These let go of the GIL, but on small images so briefly that a probe finds them waiting for it.
_IMAGES = r"^(PIL\.(\w+\.)*(rotate|transform|resize|thumbnail|filter)|cv2\.\w+)$"
THREADS = (
    "tf.data has one thread a core, so first run `options = tf.data.Options()` and "
    "`options.threading.private_threadpool_size = {more_calls}`."
)
_OF_WORKERS = (
    Aside(
        {"keras_2": False, "function": r"Iterator\.__getitem__ \(image\.py"},
        "Keras has made this loader, so set its attribute: `loader.workers = {more_workers}`.",
    ),
    Aside(
        {"looks_at_a_batch_first": True},
        "Keras then repeats some batches of the first epoch and misses as many, which a plan of "
        "`profcb tune` prevents.",
    ),
)

# Where it is the calls that cost, it does not matter what the loader's own lines do.
BY_CALLS = (
    Remedy(
        "yield_batches",
        _INPUT,
        "A generator yields single examples",
        "Each call from tf.data into Python has a fixed cost. Make the generator yield whole "
        "batches, and remove .batch().",
        {"stage": "^Generator$", "calls_cost_most": True, "path": "Batch"},
        saves=(0.95,),
        also=(
            Aside(
                {"path": "Shuffle"},
                "Shuffle inside it, since .shuffle() would then only reorder the batches.",
            ),
        ),
    ),
    Remedy(
        "py_function_for_each_example",
        _INPUT,
        "A `py_function` is called for each example",
        "Each call from tf.data into Python has a fixed cost. Call it after .batch() on a whole "
        "batch, or rewrite it with TensorFlow's ops.",
        {"is_python": True, "is_map": True, "calls_cost_most": True},
        saves=(0.9,),
    ),
)


REMEDIES = (
    Remedy(
        "workers_for_images",
        _INPUT,
        "A `PyDataset` changes images with Pillow or OpenCV",
        "That frees the GIL, so load more batches at once with workers={more_workers}.",
        {"is_indexed": True, "call": _IMAGES, "more_workers": True, "waits_for_it": True},
        "{workers_go_in}workers={more_workers})",
        ("workers_share", "wait_share"),
        _SHARED,
        _OF_WORKERS,
        setting=Setting("workers", "{more_workers}"),
    ),
    Remedy(
        "workers",
        _INPUT,
        "A `PyDataset` waits, or computes without the GIL",
        "Load more batches at once with workers={more_workers}.",
        {"is_indexed": True, "threads_help": True, "more_workers": True, "waits_for_it": True},
        "{workers_go_in}workers={more_workers})",
        ("workers_share", "wait_share"),
        _SHARED,
        _OF_WORKERS,
        setting=Setting("workers", "{more_workers}"),
    ),
    Remedy(
        "prefetch_generator",
        _INPUT,
        "The loop loads a batch, and only then trains",
        "Load while training: wrap it in tf.data.Dataset.from_generator().prefetch(2), or fill a "
        "queue from a background thread.",
        {"is_python": True, "could_be_hidden": True, "stage": False},
        saves=(0.9,),
        changes="if the loader and the loop share a random generator",
    ),
    Remedy(
        "more_calls_and_threads",
        _INPUT,
        "A `map` waits in Python",
        f"Run more calls at once with num_parallel_calls. {THREADS}",
        {"is_map": True, "waits": True, "needs_threads": True, "waits_for_it": True},
        ".map({mapped}, num_parallel_calls={more_calls}).with_options(options)",
        (0.8, "wait_share"),
        _SHARED,
        setting=Setting("parallel_map", "{more_calls}"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "more_calls",
        _INPUT,
        "The same, on a machine of many cores",
        "Run more calls at once with num_parallel_calls.",
        {"is_map": True, "waits": True, "waits_for_it": True},
        ".map({mapped}, num_parallel_calls={more_calls})",
        (0.8, "wait_share"),
        _SHARED,
        setting=Setting("parallel_map", "{more_calls}"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "parallel_python_map",
        _INPUT,
        "A `map` on one thread runs Python that frees the GIL",
        "It runs on one thread. Run it on several, which helps code that frees the GIL.",
        {
            "is_python": True,
            "is_map": True,
            "runs_in_parallel": False,
            "holds_gil": False,
            "waits_for_it": True,
        },
        ".map({mapped}, num_parallel_calls=tf.data.AUTOTUNE)",
        ("cores_share", "wait_share"),
        _SHARED,
        setting=Setting("parallel_map"),
        fix_at=At.STAGE,
    ),
    Remedy(
        "interleave_generators",
        _INPUT,
        "A generator of examples waits",
        # On few cores, AUTOTUNE alone opens one source at a time.
        "Split the generator into parts, and read them with "
        ".interleave(..., cycle_length=4, num_parallel_calls=4). The examples' order changes.",
        {
            "stage": "^Generator$",
            "threads_help": True,
            "is_per_example": True,
            "could_be_hidden": False,
        },
        saves=(0.7, "wait_share"),
        changes=ALWAYS,
    ),
    Remedy(
        "generator_to_workers",
        _INPUT,
        "A generator of batches waits",
        "One generator makes one batch at a time. Load several at once, on a pool of threads or as "
        "a keras.utils.{loader_class} with workers=4.",
        {
            "is_python": True,
            "threads_help": True,
            "is_indexed": False,
            "is_map": False,
            "could_be_hidden": False,
        },
        saves=(0.75,),
        changes=_SHARED,
    ),
    Remedy(
        "prepare_once",
        _INPUT,
        "A loader computes the same in each epoch",
        "If it makes the same results in every epoch, make them once before training, and leave "
        "only what is random in the loader.",
        {"is_python": True, "waits": False, "has_epochs": True, "could_be_hidden": False},
        saves=(0.95, "later_epochs_share"),
    ),
)
