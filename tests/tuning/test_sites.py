"""Which changes have a safe place in a script, and which edits they make there."""

import re
import runpy
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest

from profcb.tuning import candidates
from profcb.tuning import sites as sites_module
from profcb.tuning.job import Job
from profcb.tuning.sites import Sites

pytestmark = [pytest.mark.filterwarnings("ignore:.*PyDataset")]

START = """
import keras, numpy as np, tensorflow as tf
base = tf.data.Dataset.from_tensor_slices(np.ones((8, 4, 2), "float32"))
def make(augment=False):
    return base.map(lambda x: (x + tf.random.normal(()) if augment else x, x))
class Rows(keras.utils.Sequence):
    def __init__(self):
        super().__init__()
    def __len__(self):
        return 8
def build(**options):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile("sgd", "mse", **options)
    return model
"""
keras_3 = pytest.mark.skipif(keras.__version__ < "3", reason="Keras 2 is edited at its fit")


@pytest.fixture
def edits_of(tmp_path, monkeypatch):
    """Runs a script up to its first `fit(model, ...)`, as a launch does."""
    wrap_method = sites_module.wrap_method

    def wrap_for_this_test(owner, name, around):
        owner = next(each for each in owner.__mro__ if name in vars(each))
        monkeypatch.setattr(owner, name, vars(owner)[name])
        wrap_method(owner, name, around)

    monkeypatch.setattr(sites_module, "wrap_method", wrap_for_this_test)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])

    def run(source, name, value):
        source = re.sub(r"(fit\(.*)\)", r"\1, at=stop())", textwrap.dedent(source))
        (script := tmp_path / "train.py").write_text(START + source)
        (sites := Sites()).watch()

        def fit(model, x, at, **arguments):
            job = Job.of(model, {"x": x, "epochs": 2} | arguments)
            raise SystemExit(candidates.edits(job, {name: value}, sites)[name])

        names = {"fit": fit, "stop": sites.stop_at_fit}
        with ThreadPoolExecutor(1) as thread:  # whose stack holds no frame of the test
            return thread.submit(runpy.run_path, str(script), names, "__main__").exception().code

    return run


@pytest.mark.parametrize(("name", "value"), [("cache", True), ("parallel_map", 2)])
@pytest.mark.parametrize(
    ("source", "is_safe"),
    [
        ("fit(build(), make())\nevaluate(make(True))", True),
        ("a, b = make(), make()\nfit(build(), a)\nfit(build(), b)", True),
        ("data = make()\nfor fold in range(3):\n  fit(build(), data)", True),
        ("fit(build(), make())\nfit(build(), make(True))", False),
        ("for on in (False, True):\n  fit(build(), make(on))", False),
        ("def go(on):\n  fit(build(), make(on))\ngo(False)\ngo(True)", False),
    ],
)
def test_a_line_that_may_make_the_data_of_a_later_fit_is_left_alone(
    edits_of, name, value, source, is_safe
):
    found = edits_of(source, name, value)
    assert found[0].site.line == 5 if is_safe else "the data of a later fit" in found


def test_nor_is_a_compile_edited_whose_function_is_called_again(edits_of):
    source = "def go():\n  fit(build(), make())\ngo()\ngo()"
    assert "other calls of fit" in edits_of(source, "jit_compile", True)


@keras_3
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("fit(build(), Rows(), validation_data=Rows())", None),
        ("fit(build(), Rows(), validation_data=Rows(), validation_steps=8)", None),
        ("fit(build(), Rows())\nfit(build(), Rows())", "a later fit"),
        ("fit(build(), Rows(), validation_data=Rows(), validation_steps=2)", "validation"),
        (
            "with tf.distribute.OneDeviceStrategy('CPU').scope():\n  model = build()\n"
            "fit(model, Rows())",
            "repeat and miss batches",
        ),
    ],
)
def test_workers_are_written_only_where_each_loader_keeps_its_batches(edits_of, source, said):
    found = edits_of(source, "workers", 4)
    assert said in found if said else (found[0].name, found[0].code) == ("workers", "4")


@keras_3
def test_a_model_that_stops_being_eager_does_not_get_xla_with_it(edits_of):
    found = edits_of("fit(build(run_eagerly=True), make())", "run_eagerly", False)
    assert {each.name: each.code for each in found} == {
        "run_eagerly": "False",
        "jit_compile": "False",
    }


@pytest.mark.parametrize(("more", "is_safe"), [("", True), (".filter(lambda *_: True)", False)])
def test_keras_2_needs_the_length_of_validation_for_steps_per_execution(edits_of, more, is_safe):
    if keras.__version__ > "3":
        pytest.importorskip("tf_keras")
    source = f"""
    if keras.__version__ > "3":
        import tf_keras as keras
    fit(build(), make(), validation_data=make(){more})
    """
    found = edits_of(source, "steps_per_execution", 4)
    assert found[0].code == "4" if is_safe else "length of the validation data" in found
