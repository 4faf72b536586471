"""Each finding's `fix`, pasted into a script: it runs, and trains the same or says otherwise.

The findings come from records and traces built by hand. The scripts are real.
"""

import linecache
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
import pytest

import profcb
from profcb.reading.advice import diagnose
from profcb.reading.advice.node import Symptom
from profcb.reading.advice.remedies import REMEDIES, advice_on, context_of
from profcb.reading.advice.remedies.entry import LEARNS
from profcb.recording.hooks.keras import timed_list
from profcb.store import run_records
from profcb.store.manifest import Costs, Dense, Graph, OutOfMemory, Setup, Weight
from profcb.store.run_record import Call, CallDetails, Hook, Validation
from tests.reading.advice.test_fixes import waiting_for
from tests.reading.advice.test_model_rules import LAYERS, SMALL, on_gpu, steps
from tests.support.built import BuiltTrace
from tests.support.built_runs import save_run

SET_UP = """
import keras, numpy as np, tensorflow as tf
from keras.callbacks import EarlyStopping, ModelCheckpoint, TensorBoard
from keras.layers import Dense, Embedding
from keras.optimizers import Adam

keras.utils.set_random_seed(0)
x = np.random.rand(16, 4).astype("float32")
y = x.sum(1, keepdims=True)
rows = tf.data.Dataset.from_tensor_slices((x, y))
dataset, ids = rows.batch(4), np.arange(16) % 5

def load(x, y):
    return 2 * x, y

def build(*layers, optimizer="sgd", **options):
    model = keras.Sequential([*layers, Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model

model = build()
"""


def of_run(parts, **record):
    def find(folder):
        (path,) = run_records.find(str(save_run(folder, parts, **record)))
        return diagnose(profcb.analyze(folder), run_records.read(path))[0].advice

    return find


def of_hook(callback, hook="on_epoch_end", count=20):
    """Its options are read from the real callback."""

    def find(folder):
        made = callback()
        run = {"callbacks": (Hook(type(made).__name__, hook, count, 5),)}
        details = timed_list._details(made, hook)
        return of_run({"steps": 5, "callbacks": 5}, steps=80, run=run, hooks=(details,))(folder)

    return find


def of_epochs(epochs, steps_each=4):
    return of_run(
        {"steps": 1, "epoch_turns": 0.8},
        steps=epochs * steps_each,
        run={"epoch_count": epochs},
    )


def of_calls(name, **details):
    run = {"calls": (Call(name, "train.py", 1, 20, 10),)}
    return of_run({"steps": 1, "call_setup": 9}, run=run, calls=(CallDetails(**details),))


def of_validation(**validation):
    run = {"epoch_count": 10}
    parts, tally = {"steps": 5, "validation": 10}, Validation(10, 4000, **validation)
    return of_run(parts, run=run, validation=tally)


def of_stage(path="Map", *, run=None, **facts):
    def find(folder):
        report = profcb.analyze(waiting_for(path).save(folder))
        facts.setdefault("function", "load (train.py:3)")
        stages = (replace(report.input_stages[0], **facts),)
        record = run and run_records.read(run_records.find(str(run(folder / "run")))[0])
        return diagnose(replace(report, input_stages=stages), record)[0].advice

    return find


def of_trace(trace, changes=None, **manifest):
    def find(folder):
        report = profcb.analyze(trace().save(folder, layers=LAYERS, **manifest))
        return diagnose(replace(report, **changes or {}))[0].advice

    return find


def of_table(because):
    weight = Weight("a/embeddings", "a", (9, 8), "Adam", (because,), ("adam/Mul",))
    setup = Setup(keras=keras.__version__, steps_per_execution=1)
    trace = lambda: steps(10, SMALL | {"adam/Mul:Mul": 8})  # noqa: E731
    return of_trace(trace, graph=Graph(weights=(weight,)), setup=setup)


def of_float32_on_a_gpu(**setup):
    return of_trace(lambda: on_gpu(("conv", 9)), setup=Setup(dtype_policy="float32", **setup))


def of_facts(kind, **facts):
    return lambda folder: advice_on(Symptom(kind, "", "", 1.0, facts=facts), {})


def of_discards(name):
    return of_facts("wasted_work", dropped_by=name, dropped=4, mapped="load", is_movable=True)


def of_memory(folder):
    found = OutOfMemory(step=1, batch_size=16, fitting_batch_size=4, room_bytes=9, costs=Costs())
    return of_run({"steps": 1}, out_of_memory=found)(folder)


def short_waits():
    trace = BuiltTrace()
    for at in range(4):
        trace.step(at + 1, 50 * at, 50).add("IteratorGetNext", 50 * at, 20)
        trace.add("Iterator::Zip", 50 * at, 20).add(
            "net/a/op:MatMul", 50 * at + 20, 30, "tf_Compute"
        )
    return trace


def copies():
    return on_gpu(("MemcpyH2D", 5), ("conv", 4))


def eager_ops():
    return (
        BuiltTrace()
        .step(1, 0, 50)
        .add("EagerExecute", 0, 45)
        .add("MatMul:MatMul", 1, 2, "tf_Compute")
    )


class Case(NamedTuple):
    find: object
    script: str  # where `@@` stands for the user's own text, or for the fix
    own: str
    dots: str = ""  # what the user keeps where the fix says `...`
    same: bool = True


FIT = "model.fit({}, epochs=2, verbose=0, shuffle=False)"
ON_ROWS = FIT.format("rows@@.batch(4)")
SAVES = (
    "model.fit(dataset, epochs=20, verbose=0, callbacks=[@@])\n"
    "model.set_weights([0 * w for w in model.get_weights()])\nmodel.load_weights('m.weights.h5')"
)
TABLE = "model = build(@@)\n" + FIT.format("ids, y, batch_size=4")
OPTIMIZER = "model = build(Embedding(9, 2), optimizer=@@)\n" + FIT.format("ids, y, batch_size=4")
WEIGHTS = {"save_weights_only": True}
STEP = """
w = tf.Variable(1.0)
{}
def step(x, factor):
    w.assign_add(factor * tf.reduce_sum(x))
for size in (2, 3, 4):
    factor = size / 2
    step(x[:size], {})
result = w.numpy()
"""
CASES = {
    "cache": Case(of_stage(reuse="same"), ON_ROWS, ".map(load)"),
    "cache_before_shuffle": Case(
        of_stage(reuse="shuffled"), ON_ROWS, ".shuffle(16, seed=1).map(load)", "16, seed=1"
    ),
    "cache_before_repeat": Case(of_stage(reuse="repeated"), ON_ROWS, ".repeat(3).map(load)", "3"),
    "parallel_map": Case(of_stage(), ON_ROWS, ".map(load)"),
    "prefetch": Case(of_trace(short_waits), FIT.format("dataset@@"), ""),
    "skip_first": Case(of_discards("FiniteSkip"), ON_ROWS, ".map(load).skip(4)"),
    "shuffle_first": Case(
        of_discards("Shuffle"), ON_ROWS, ".map(load).shuffle(16, seed=1)", "16, seed=1"
    ),
    "workers": Case(
        of_stage("FlatMap::Generator", name="PyDataset", cpu_share=0.05),
        "import time\nclass Rows(keras.utils.PyDataset):\n    def __init__(self):\n        @@\n"
        "    def __len__(self):\n        return 16\n    def __getitem__(self, index):\n"
        "        self.at = index\n        time.sleep(0.005)\n"
        "        return x[self.at, None], y[self.at, None]\n" + FIT.format("Rows()"),
        "super().__init__()",
        same=False,
    ),
    "prefetch_to_device": Case(
        of_trace(copies, setup=Setup(keras=keras.__version__)),
        FIT.format("(@@)"),
        "dataset",
        same=keras.__version__ >= "3.16",
    ),
    "join_epochs": Case(
        of_epochs(20), "@@", "model.fit(dataset, verbose=0, epochs=20)", "verbose=0"
    ),
    "join_epochs, of data that never ends": Case(
        of_epochs(21, 3),
        "dataset = dataset.repeat()\n@@",
        "model.fit(dataset, verbose=0, steps_per_epoch=3, epochs=21)",
        "verbose=0",
    ),
    "steps_per_execution": Case(
        of_trace(lambda: steps(2, {"net/a/op:MatMul": 0.1}), setup=Setup(steps_per_execution=1)),
        "@@\n" + FIT.format("dataset.repeat(), steps_per_epoch=5"),
        "model.compile('sgd', 'mse')",
        "'sgd', 'mse'",
        same=keras.__version__ < "3",  # which cuts an epoch's last execution short
    ),
    "run_eagerly": Case(
        of_trace(eager_ops, {"eager_ops_per_batch": 200}, setup=Setup(run_eagerly=True)),
        "model = build(keras.layers.Lambda(lambda x: x * np.random.rand()))\n@@\n"
        + FIT.format("dataset"),
        "model.compile('sgd', 'mse', run_eagerly=True)",
        "'sgd', 'mse'",
        same=False,
    ),
    "jit_compile": Case(
        of_trace(
            eager_ops,
            {"eager_ops_per_batch": 200},
            setup=Setup(backend="jax", jit_compile=False, steps_per_execution=1),
        ),
        "@@\n" + FIT.format("dataset"),
        "model.compile('sgd', 'mse', jit_compile=False)",
        "'sgd', 'mse'",
    ),
    **{
        name: Case(
            of_facts("slow_dtype", **facts),
            f"keras.mixed_precision.set_global_policy('{policy}')\n@@\nmodel = build()\n"
            + FIT.format("dataset"),
            "",
            same=False,
        )
        for name, policy, facts in [
            ("mixed_float16", "float32", {"scales_loss": True}),
            ("mixed_bfloat16", "float32", {"has_bfloat16": True}),
            ("float32_for_16_bits", "mixed_bfloat16", {"dtype": "bfloat16"}),
            ("float32_for_float64", "float64", {"dtype": "float64"}),
        ]
    },
    "batch_size": Case(of_memory, FIT.format("x, y, @@"), "batch_size=16", same=False),
    "save_freq": Case(
        of_hook(lambda: keras.callbacks.ModelCheckpoint("m{epoch}.weights.h5", **WEIGHTS)),
        SAVES.replace("m.weights", "m20.weights"),
        "ModelCheckpoint('m{epoch}.weights.h5', save_weights_only=True)",
        "'m{epoch}.weights.h5', save_weights_only=True",
    ),
    **{
        name: Case(
            of_hook(lambda options=options: keras.callbacks.TensorBoard(**options), hook),
            FIT.format("dataset, callbacks=[@@]"),
            f"TensorBoard('logs', **{options})",
            "'logs'",
        )
        for name, hook, options in [
            ("histogram_freq", "on_epoch_end", {"histogram_freq": 1}),
            ("update_freq", "on_train_batch_end", {"update_freq": 1}),
        ]
    },
    "restore_best_weights": Case(
        of_hook(lambda: keras.callbacks.EarlyStopping(restore_best_weights=True)),
        FIT.format("dataset, callbacks=[@@]"),
        "EarlyStopping('loss', mode='max', restore_best_weights=True)",
        "'loss', mode='max'",
        same=False,
    ),
    "verbose": Case(
        of_hook(keras.callbacks.ProgbarLogger, "on_train_batch_end", 80),
        "@@",
        "model.fit(dataset)",
        "dataset",
    ),
    "validation_steps": Case(
        of_validation(steps_asked=400),
        FIT.format("dataset, validation_data=dataset.repeat(), @@"),
        "validation_steps=400",
    ),
    "cache_validation": Case(
        of_validation(input_wait_s=8, stage="Map: load"),
        "validation_data = dataset.map(load)\n" + FIT.format("dataset, validation_data=@@"),
        "validation_data",
    ),
    "validation_freq": Case(
        of_validation(),
        "slows = keras.callbacks.ReduceLROnPlateau(patience=0, min_delta=99)\n"
        "given = dict(x=dataset, validation_data=dataset, epochs=10, verbose=0, callbacks=[slows])"
        "\n@@",
        "model.fit(**given)",
        "**given",
        same=False,
    ),
    "train_on_batch": Case(
        of_calls("fit", setup_s=9), "@@", "model.fit(x, y, batch_size=4, verbose=0)", same=False
    ),
    "test_on_batch": Case(of_calls("evaluate", setup_s=9), "result = @@", "model.evaluate(x, y)"),
    "predict_on_batch": Case(of_calls("predict", setup_s=9), "result = @@", "model.predict(x)"),
    "reduce_retracing": Case(
        of_calls("step", compile_s=9, compilations=20, changing="the shape of `x`"),
        STEP.format("@@", "2.0"),
        "@tf.function",
    ),
    "as_tensor": Case(
        of_calls("step", compile_s=9, compilations=20, changing="`factor`, a Python float"),
        STEP.format("@tf.function", "@@"),
        "factor",
    ),
    "regularizer": Case(
        of_table("regularizer"),
        TABLE,
        "Embedding(9, 2, embeddings_regularizer='l2')",
        "9, 2",
        False,
    ),
    "sparse_optimizer": Case(of_table("optimizer"), OPTIMIZER, "Adam(0.1)", same=False),
    "sparse_optimizer_of_keras_2": Case(
        of_facts("slow_optimizer", dense_because="optimizer", optimizer="Adam", keras_2=True),
        "model = build(Embedding(9, 2))\n@@\n" + FIT.format("ids, y"),
        "model.compile('adam', 'mse')",
        "loss='mse'",
        same=False,
    ),
    "global_clipnorm": Case(
        of_table("clipping"), OPTIMIZER, "Adam(0.1, global_clipnorm=0.1)", "0.1", same=False
    ),
    "use_ema": Case(of_table(Dense.EMA), OPTIMIZER, "Adam(0.1, use_ema=True)", "0.1", same=False),
    "weight_decay": Case(
        of_table("weight_decay"),
        "optimizer = Adam(0.1, weight_decay=0.5)\n@@\n" + OPTIMIZER.replace("@@", "optimizer"),
        "",
        same=False,
    ),
}


def outcome(case, text, folder, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    (script := folder / "train.py").write_text(SET_UP + case.script.replace("@@", text))
    linecache.checkcache()
    try:
        exec(compile(script.read_text(), script, "exec"), names := {})
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model = names["model"]
    values = [*model.get_weights(), names.get("result", 0)] if model.built else [names["result"]]
    return np.concatenate([*map(np.ravel, values), [int(model.optimizer.iterations)]])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long
def test_a_pasted_fix_trains_the_same_or_says_that_it_does_not(name, tmp_path, monkeypatch):
    if keras.__version__ < "3" and name in ("workers", "restore_best_weights", "sparse_optimizer"):
        pytest.skip("the script is written for Keras 3")
    found = (case := CASES[name]).find(tmp_path / "found")
    assert found.remedy.name == name.partition(",")[0]
    # There is no GPU here, and a copy to the CPU takes the same path.
    pasted = found.fix.replace("...", case.dots).replace("GPU:0", "CPU:0")
    own = outcome(case, case.own, tmp_path / "own", monkeypatch)
    fixed = outcome(case, pasted, tmp_path / "fixed", monkeypatch)
    assert np.isfinite(fixed).all() and np.allclose(own, fixed, rtol=1e-5, atol=1e-6) == case.same
    assert case.same or (LEARNS in found.words and found.changes_learning)


def test_every_fix_is_pasted():
    # test_live_input_causes.py runs these, or the same line for another remedy.
    elsewhere = {"cache_keras_images", "more_calls_and_threads", "more_calls"}
    elsewhere |= {"workers_for_images", "predict_in_hook", "parallel_python_map"}
    assert {each.name for each in REMEDIES if each.fix} - set(CASES) == elsewhere


@pytest.mark.parametrize(
    "options",
    [{"filepath": "m.keras", "save_best_only": True}, {"filepath": "{epoch}-{val_loss:.2f}.keras"}],
)
def test_a_checkpoint_that_needs_validation_is_given_no_save_freq(tmp_path, options):
    found = of_hook(lambda: keras.callbacks.ModelCheckpoint(**options))(tmp_path)
    assert found.fix is None and "save_freq=" not in found.words


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"filepath": "{val_loss:.2f}.keras"}, "checkpoint's path"),
        ({"filepath": "best.keras", "save_best_only": True}, "saves over the best model"),
        ({"filepath": "best.keras", "save_best_only": True, "monitor": "loss"}, None),
    ],
)
def test_validation_is_not_thinned_under_a_checkpoint_that_needs_it(tmp_path, options, said):
    saves = keras.callbacks.ModelCheckpoint(**options)
    found = of_run(
        {"steps": 5, "validation": 10},
        run={"epoch_count": 10, "callbacks": (Hook("ModelCheckpoint", "on_epoch_end", 10, 0),)},
        hooks=(timed_list._details(saves, "on_epoch_end"),),
        validation=Validation(10, 4000),
    )(tmp_path)
    assert (found.fix is None and said in found.words) if said else "validation_freq" in found.fix


def test_validation_that_is_already_thinned_gets_a_larger_frequency(tmp_path):
    run, passes = {"epoch_count": 50}, Validation(10, 4000)
    found = of_run({"steps": 5, "validation": 10}, run=run, validation=passes)(tmp_path)
    assert found.fix == "model.fit(..., validation_freq=25)"


@pytest.mark.parametrize(("call", "has_workers"), [("fit", True), ("loop", False)])
def test_workers_are_advised_only_where_keras_reads_them(tmp_path, call, has_workers):
    report = profcb.analyze(waiting_for("FlatMap::Generator").save(tmp_path))
    loader = replace(report.input_stages[0], name="PyDataset", cpu_share=0.05)
    calls = {"calls": (Call(call, "train.py", 1, 1, 5),)}
    run = profcb.analyze(
        save_run(tmp_path / "run", {"steps": 5}, run=calls, calls=(CallDetails(),))
    ).run
    found = diagnose(
        replace(report, input_stages=(loader,), run=replace(run, ordinary_steps=None))
    )[0].advice
    assert (found.remedy.name == "workers") == has_workers


def test_one_call_of_predict_gains_nothing_by_a_cache(tmp_path):
    calls = {"calls": (Call("predict", "train.py", 1, 1, 5),)}
    (path,) = run_records.find(
        str(save_run(tmp_path, {"steps": 5}, run=calls, calls=(CallDetails(),)))
    )
    record = run_records.read(path)
    record = replace(record, loop=replace(record.loop, name="predict"))
    facts = context_of(profcb.analyze(tmp_path), record)
    assert (facts["one_pass"], facts["later_epochs_share"]) == (True, 0)


@pytest.mark.parametrize(
    ("fast", "scales_loss", "policy"),
    [
        (("float16",), True, "mixed_float16"),
        (("float16", "bfloat16"), True, "mixed_bfloat16"),
        (("float16", "bfloat16"), False, "mixed_bfloat16"),
        (("float16",), False, None),
        (("float16",), None, None),
    ],
)
def test_float16_is_only_for_a_step_that_scales_its_loss(tmp_path, fast, scales_loss, policy):
    found = of_float32_on_a_gpu(fast_dtypes=fast, scales_loss=scales_loss)(tmp_path)
    assert (found.setting and found.setting.value) == policy
    assert policy or ("LossScaleOptimizer" in found.words and "scale_loss" in found.words)


@pytest.mark.parametrize(
    ("replicas", "version", "warns"),
    [(2, "3.16.0", True), (1, "3.16.0", False), (2, "2.15", False)],
)
def test_float16_on_replicas_comes_with_a_warning_of_overflows(tmp_path, replicas, version, warns):
    advise = of_float32_on_a_gpu(fast_dtypes=("float16",), replicas=replicas, keras=version)
    assert ("overflow" in advise(tmp_path).words) == warns


@pytest.mark.parametrize(("epochs", "share"), [(1, None), (2, 0.5), (10, 0.9)])
def test_a_cache_gains_nothing_in_the_first_epoch(tmp_path, epochs, share):
    run = {"epoch_count": epochs, "calls": (Call("fit", "train.py", 1, 1, 5),)}
    found = of_stage(
        reuse="same",
        run=lambda at: save_run(at, {"steps": 5}, steps=100, run=run, calls=(CallDetails(),)),
    )(tmp_path)
    assert (found.saves if "Its results" in found.words else None) == pytest.approx(share)


@pytest.mark.parametrize(("length", "share"), [(5000, None), (50, 0.5), (10, 0.9)])
def test_nor_does_it_in_the_first_pass_where_that_takes_several_epochs(tmp_path, length, share):
    run = {"epoch_count": 10, "calls": (Call("fit", "train.py", 1, 1, 5),)}
    found = of_stage(
        "ForeverRepeat::Map",
        reuse="same",
        length=length,  # of which each of the 100 steps takes one
        run=lambda at: save_run(at, {"steps": 5}, steps=100, run=run, calls=(CallDetails(),)),
    )(tmp_path)
    assert (found.saves if "Its results" in found.words else None) == pytest.approx(share)
