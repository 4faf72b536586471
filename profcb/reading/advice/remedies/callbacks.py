"""The options of Keras's own callbacks, and what holds for any hook."""

from profcb.reading.advice.remedies.entry import Aside, At, Remedy

_OF_HOOKS = ("slow_python", "outlier_step", "slowdown")

BUILT_IN = (
    Remedy(
        "checkpoint_keeps_best",
        _OF_HOOKS,
        "`ModelCheckpoint` saves at each improvement",
        "It saves at each improvement, and a number for save_freq would lose the best model. Pass "
        "initial_value_threshold, so that early results are not saved, or keep the best weights "
        "with EarlyStopping(restore_best_weights=True) and save once after fit. Give that the "
        "checkpoint's monitor, and a patience of all the epochs, or it ends training early.",
        {"save_freq": True, "save_best_only": "True"},
        saves=(0.9,),
        also=(Aside({"keras_2": True}, "Pass its best_weights to model.set_weights() first."),),
    ),
    Remedy(
        "checkpoint_names_result",
        _OF_HOOKS,
        "`ModelCheckpoint` saves each epoch under a result's name",
        "Its path names a result of validation, which a number for save_freq does not have. Pass "
        "save_best_only=True, so that it saves only at an improvement.",
        {"save_freq": True, "names_validation": True},
        saves=(0.5,),
    ),
    Remedy(
        "save_freq",
        _OF_HOOKS,
        "`ModelCheckpoint` saves too often",
        "With save_freq={save_freq} it saves too often. Keep one save in {fewer}; a crash then "
        "loses more.",
        {"save_freq": True, "fewer": True},
        "{callback}(..., save_freq={longer_interval})",
        ("fewer_share",),
        also=(
            Aside(
                {"misses_last_steps": True},
                "Save once more after fit, since the last steps are in no checkpoint.",
            ),
        ),
    ),
    Remedy(
        "histogram_freq",
        _OF_HOOKS,
        "`TensorBoard` writes histograms of the weights",
        "histogram_freq={histogram_freq} writes out the weights. Do that less often.",
        {"histogram_freq": "^[1-9]", "in_steps": False, "hook": "on_epoch_end"},
        "{callback}(..., histogram_freq={histogram_freq}0)",
        (0.85,),
    ),
    Remedy(
        "update_freq",
        _OF_HOOKS,
        "`TensorBoard` writes in each step",
        "update_freq={update_freq} writes within each epoch. Write once an epoch.",
        {"update_freq": "^(?!'epoch')", "in_steps": True},
        "{callback}(..., update_freq='epoch')",
    ),
    Remedy(
        "restore_best_weights",
        _OF_HOOKS,
        "`EarlyStopping` copies large weights",
        "restore_best_weights=True copies the weights at each improvement. Without it, training "
        "ends with the last weights.",
        {"restore_best_weights": "True"},
        "{callback}(..., restore_best_weights=False)",
        changes="if the last epoch is not the best",
    ),
    Remedy(
        "verbose",
        _OF_HOOKS,
        "The progress bar is slow beside the steps",
        # With verbose=2 the same hook still runs after every step.
        "The progress bar is updated after every step. Switch it off.",
        {"callback": "^ProgbarLogger$"},
        "model.fit(..., verbose=0)",
        fix_at=At.LOOP,
    ),
)

GENERAL = (
    Remedy(
        "hook_runs_often",
        _OF_HOOKS,
        "A callback of yours works in each step or epoch",
        "If it only watches training, run it every tenth {often}.",
        {"callback": True, "is_not_python": False, "repeats": True, "often": "step|epoch"},
        saves=(0.9,),
        changes="if the callback steers training",
    ),
    Remedy(
        "wait_in_background",
        _OF_HOOKS,
        "A line of the loop sleeps, or waits for a disk or a network",
        "If the next step does not need its result, hand it to a background thread, or run it "
        "less often.",
        {"waits": True, "repeats": True, "in_framework": False},
        saves=(0.9,),
    ),
)
