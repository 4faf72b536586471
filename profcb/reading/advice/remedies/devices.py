"""Accelerators, replicas and memory."""

from profcb.reading.advice.remedies.entry import ALWAYS, Aside, At, Remedy, Setting

_COPIES, _UNTRACED, _MEMORY = ("transfer_bound",), ("gpu_not_traced",), ("out_of_memory",)

REMEDIES = (
    Remedy(
        "launch_several_steps",
        ("launch_bound",),
        "A device waits for Keras to launch small kernels",
        "Launch less: use steps_per_execution={more_steps}, or a larger batch.",
        {"in_fit": True},
        saves=(0.5,),
        changes="if the batch changes, or a callback acts on each one",
        also=(
            Aside({"xla_may_help": True, "on_jax": False}, "jit_compile=True fuses small kernels."),
        ),
        setting=Setting("steps_per_execution", "{more_steps}"),
    ),
    Remedy(
        "launch_larger_batches",
        ("launch_bound",),
        "A device waits for a loop of yours to launch small kernels",
        "Launch less: use a larger batch, or loop over several inside the {compiled}.",
        saves=(0.5,),
        changes="if the batch changes",
        also=(
            Aside({"xla_may_help": True, "on_jax": False}, "jit_compile=True fuses small kernels."),
        ),
    ),
    Remedy(
        "return_less",
        _COPIES,
        "A device waits for copies to the host",
        "Return less from each step, and keep Python and any CPU-only op out of it.",
        {"to_host": True},
    ),
    Remedy(
        "prefetch_to_device",
        _COPIES,
        "One GPU waits for its batch to be copied",
        "Copy the next batch while this one trains: end the tf.data pipeline with "
        "prefetch_to_device.",
        {"gpu": True, "on_jax": False},
        'dataset.apply(tf.data.experimental.prefetch_to_device("{gpu}"))',
        also=(
            Aside(
                {"lacks_pipeline": True},
                "If the data is no tf.data.Dataset yet, first make it one.",
                "unless it is shuffled as before",
            ),
            Aside(
                {"keras": r"^(2|3\.(\d|1[0-5]))\."},
                "That hides the dataset's length, and this Keras then counts a step of the "
                "optimizer at the data's end.",
                ALWAYS,
            ),
        ),
    ),
    Remedy(
        "send_fewer_bytes",
        _COPIES,
        "Any other device waits for its batch to be copied",
        "Send fewer bytes: keep images as uint8, and convert them in the model.",
        {"on_tpu": False},
        saves=(0.75,),
        also=(
            Aside(
                {"on_jax": True, "in_fit": False},
                "Or call jax.device_put on the next batch before this step's result is read.",
            ),
        ),
    ),
    Remedy(
        "share_work_of_workers",
        ("straggler",),
        "One worker keeps the others waiting",
        "Bring the {part} time of this worker down to that of the others.",
    ),
    Remedy(
        "share_work_of_replicas",
        ("replica_imbalance",),
        "One replica computes far longer than the others",
        "Give every replica the same work: batch examples of like size together, and check that "
        "nothing else uses its device.",
        saves=(0.5,),
        changes="if the batches change",
    ),
    Remedy(
        "exchange_less_often",
        ("collective_bound",),
        "Replicas spend the step exchanging gradients",
        "An exchange costs the same for any batch, so give each replica twice as large a one.",
        saves=(0.5,),
        changes=ALWAYS,
    ),
    Remedy(
        "keep_numbers",
        ("memory_growth",),
        "Tensors are kept from each step",
        "Look for a list that keeps tensors from each step. Keep plain numbers instead.",
        {"keeps_tensors": True},
        saves=None,
    ),
    Remedy(
        "batch_size",
        _MEMORY,
        "A step runs out of memory, and a smaller batch would fit",
        "A batch of {fits:,} should fit in the {room} that are free.",
        {"fits": True},
        "batch_size={fits}",
        None,
        "unless gradients are added up over several batches",
        fix_at=At.LINE,
    ),
    Remedy(
        "half_the_batch",
        _MEMORY,
        "A step runs out of memory, and its needs are not known",
        "Try half the batch size.",
        {"fits": (None,)},
        saves=None,
        changes="unless gradients are added up over several batches",
    ),
    Remedy(
        "trace_the_device",
        _UNTRACED,
        "The device's tracer is off",
        "Set it to 1.",
        {"tracer_is_off": True},
        saves=None,
    ),
    Remedy(
        "permit_cupti",
        _UNTRACED,
        "CUPTI is not permitted",
        "Permit CUPTI: set NVreg_RestrictProfilingToAdminUsers=0 for the NVIDIA driver, or run as "
        "root (in Docker, with --cap-add=SYS_ADMIN).",
        {"errors": "privilege"},
        saves=None,
    ),
    Remedy(
        "install_cupti",
        _UNTRACED,
        "CUPTI is missing, or the GPU is unused",
        "Put libcupti on the library path (`pip install '{cupti}'` brings it), and check that the "
        "model is placed on the GPU.",
        saves=None,
    ),
)
