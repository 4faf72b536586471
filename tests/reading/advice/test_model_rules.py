"""The rules about the model, on built traces of four steps."""

import pytest

import profcb
from profcb.store.manifest import Graph, Pipeline, Setup, Weight, While
from profcb.store.vocabulary import FETCH
from tests.support.built import BuiltTrace

LAYERS = ("net", "net/a", "net/b", "net/c")
SMALL = {f"net/{name}/MatMul:MatMul": 0.1 for name in "bc"}


def steps(length, ops, more=lambda trace, at: None):
    """Each step runs the ops one after the other, and then leaves time for `more`."""
    trace = BuiltTrace()
    for number in range(4):
        at = number * length
        trace.step(number + 1, at, length).add("f", at, length, tf_function_call="notTraced")
        for op, ms in ops.items():
            trace.add(op, at, ms, "tf_Compute")
            at += ms
        more(trace, at)
    return trace


@pytest.fixture
def analyze(tmp_path):
    return lambda trace, **manifest: profcb.analyze(trace.save(tmp_path, layers=LAYERS, **manifest))


def kinds(report):
    return [finding.kind for finding in report.findings]


def fix(report):
    return report.findings[0].fix


def table(*because):
    return Graph(weights=(Weight("a/embeddings", "a", (9, 8), "Adam", because, ("adam/Mul",)),))


@pytest.mark.parametrize(
    ("because", "keras", "code"),
    [
        ("optimizer", "3.0", "optimizers.SGD()"),
        ("optimizer", "2.15", 'optimizer="adagrad"'),
        ("regularizer", "3.0", "embeddings_regularizer=None"),
        ("clipping", "3.0", "Adam(..., clipnorm="),
        ("weight_decay", "3.0", 'var_names=["embeddings"]'),
    ],
)
def test_a_dense_update_gets_the_fix_for_its_cause(analyze, because, keras, code):
    setup = Setup(keras=keras, steps_per_execution=1)
    report = analyze(steps(10, SMALL | {"adam/Mul:Mul": 8}), graph=table(because), setup=setup)
    assert kinds(report) == ["slow_optimizer"] and code in fix(report)
    assert report.findings[0].subject == "a/embeddings"
    assert report.findings[0].gain_ms == pytest.approx(8)
    assert sum(row.forward_ms + row.backward_ms for row in report.layers) == pytest.approx(8.2)


@pytest.mark.parametrize(("because", "gain_ms"), [("gradient", [0.75 * 9]), ("optimizer", [])])
def test_a_gradient_that_is_always_dense_counts_with_the_update(analyze, because, gain_ms):
    trace = steps(10, SMALL | {"gradient_tape/net/a/Fill:Fill": 7, "adam/Mul:Mul": 2})
    found = analyze(trace, graph=table(because)).findings
    assert [f.gain_ms for f in found if f.kind == "slow_optimizer"] == pytest.approx(gain_ms)


@pytest.mark.parametrize(("ms", "found"), [(18, ["slow_optimizer"]), (9, [])])
def test_an_ordinary_update_must_outweigh_all_else(analyze, ms, found):
    trace = steps(20, {"net/a/MatMul:MatMul": 19 - ms, "adam/Mul:Mul": ms})
    assert kinds(analyze(trace, graph=table())) == found


def sixteen_turns(trace, at):
    for turn in range(1, 17):  # none of its ops is recorded
        trace.add("ExecutorState::Process", at + turn / 2, 0.5, "tf_Compute", iter_num=turn)


@pytest.mark.parametrize(
    ("loop", "batch", "ordinary_ms", "found"),
    [
        (While("net/a/map/while", True), None, None, ["graph_loop"]),
        (While("net/a/while", True), 16, 9, ["graph_loop"]),
        (While("net/a/while", False), 16, 9, []),
        (While("net/a/while", True), 64, 9, []),
        (While("net/a/map/while", True), 16, 2, []),
    ],
    ids=["map_fn", "by hand", "over time", "over something else", "only the profiler's cost"],
)
def test_a_loop_is_timed_without_its_ops(analyze, loop, batch, ordinary_ms, found):
    report = analyze(
        steps(10, SMALL, sixteen_turns),
        graph=Graph(loops=(loop,)),
        setup=Setup(batch_size=batch),
        unprofiled_step_ms=ordinary_ms,
    )
    assert [(each.owner, each.turns, each.time_ms) for each in report.loops] == [("a", 16, 8)]
    assert (report.layers[0].name, report.layers[0].forward_ms) == ("a", 8)
    assert kinds(report) == found


@pytest.mark.parametrize(
    ("policy", "fast", "op", "found"),
    [
        ("mixed_float16", (), "Conv2D", "slow_dtype"),
        ("mixed_bfloat16", ("bfloat16",), "Conv2D", "slow_dtype"),
        ("mixed_bfloat16", ("bfloat16",), "_MklNativeConv2D", None),
        ("mixed_float16", None, "Conv2D", None),
        ("float64", None, "MatMul", "slow_dtype"),
        ("float32", ("float16",), "Conv2D", None),
    ],
)
def test_a_dtype_is_judged_by_the_cpu_and_a_heavy_layer_is_no_fault(
    analyze, policy, fast, op, found
):
    setup = Setup(dtype_policy=policy, fast_dtypes=fast)
    assert kinds(analyze(steps(10, SMALL | {f"net/a/op:{op}": 9}), setup=setup)) == (
        [found] if found else []
    )


@pytest.mark.parametrize(
    ("policy", "conv", "forward_ms", "gain_ms"),
    [
        ("mixed_float16", "Conv2D", 0.2, 0.7 * 8),
        ("mixed_float16", "Conv2D", 1, None),
        ("mixed_float16", "DepthwiseConv2dNative", 0.2, None),
        ("float32", "Conv2D", 0.2, None),
    ],
)
def test_a_cpu_with_16_bits_may_lack_them_for_gradients(analyze, policy, conv, forward_ms, gain_ms):
    ops = {f"net/a/op:_MklNative{conv}": forward_ms, f"net/a/grad:_MklNative{conv}BackpropInput": 8}
    report = analyze(steps(10, ops), setup=Setup(dtype_policy=policy, fast_dtypes=("float16",)))
    gains = [each.gain_ms for each in report.findings if each.kind == "slow_dtype"]
    assert gains == ([pytest.approx(gain_ms)] if gain_ms else [])


def on_gpu(*kernels):
    def launch(trace, at):
        begins = at
        for name, ms in kernels:
            trace.kernel(name, begins, ms, launched=at, tf_op="net/a/Conv2D:Conv2D")
            begins += ms

    return steps(10, {}, launch)


@pytest.mark.parametrize(("fast", "found"), [(("float16",), ["slow_dtype"]), ((), []), (None, [])])
def test_float32_is_slow_only_beside_tensor_cores(analyze, fast, found):
    setup = Setup(dtype_policy="float32", fast_dtypes=fast, devices=("CPU:0", "GPU:0"))
    assert kinds(analyze(on_gpu(("conv", 9)), setup=setup)) == found


@pytest.mark.parametrize(
    ("kernel", "kind", "subject"),
    [
        ("MemcpyH2D", "transfer_bound", "copies to the device"),
        ("MemcpyD2H", "transfer_bound", "copies to the host"),
        ("ncclAllReduce", "collective_bound", "the exchange between replicas"),
    ],
)
def test_copies_and_collectives_that_compute_does_not_hide(analyze, kernel, kind, subject):
    (finding,) = analyze(on_gpu(("conv", 5), (kernel, 4))).findings
    assert (finding.kind, finding.subject) == (
        kind,
        subject,
    ) and "4.0 ms a step" in finding.evidence
    assert finding.gain_ms == pytest.approx(2 if kind == "collective_bound" else 4)
    assert analyze(on_gpu(("conv", 8.5), (kernel, 0.5))).findings == ()


@pytest.mark.parametrize(("source", "lacks_one"), [("PyDataset", True), ("tf.data", False)])
def test_data_that_is_no_pipeline_must_become_one_to_be_prefetched(analyze, source, lacks_one):
    trace = on_gpu(("conv", 5), ("MemcpyH2D", 4))
    trace.add(f"Iterator::Root::{'FlatMap[0]::Generator' if lacks_one else 'Map'}", 0, 0.1)
    (finding,) = analyze(trace, pipeline=Pipeline(source)).findings
    assert "prefetch_to_device" in finding.fix
    assert ("first make it one" in finding.advice) == lacks_one


@pytest.mark.parametrize(
    ("length", "ordinary_ms", "found"),
    [(2, 1, ["step_overhead"]), (2, 0.22, []), (0.3, 0.3, []), (50, 50, [])],
    ids=["tiny", "only the profiler's cost", "mostly compute", "too long for a call's cost"],
)
def test_tiny_steps(analyze, length, ordinary_ms, found):
    setup = Setup(steps_per_execution=1)
    report = analyze(steps(length, SMALL), setup=setup, unprofiled_step_ms=ordinary_ms)
    assert kinds(report) == found
    assert not found or fix(report) == "model.compile(..., steps_per_execution=32)"


@pytest.mark.parametrize(("length", "gains"), [(1.8, [0.95 * 1.6]), (5, [])])
def test_a_brief_wait_for_a_batch_is_part_of_a_calls_cost(analyze, length, gains):
    def fetch(trace, at):
        trace.add(FETCH, at, length / 2)

    report = analyze(steps(length, SMALL, fetch), setup=Setup(steps_per_execution=1))
    assert report.breakdown_ms["input"] == pytest.approx(length / 2)
    found = [each.gain_ms for each in report.findings if each.kind == "step_overhead"]
    assert found == pytest.approx(gains)


def test_half_of_a_traced_step_is_no_frozen_base(analyze):
    ops = {f"net/{name}/MatMul:MatMul": 4 for name in "abc"}
    report = analyze(steps(14, ops | {"gradient_tape/net/c/MatMul:MatMul": 0.5}))
    assert report.findings == () and "gradient" not in repr(report).partition("Top ops")[0]


def test_a_costly_loss_is_named_among_the_heaviest(analyze):
    ops = {"compile_loss/mse/StringFormat:StringFormat": 8, "net/a/MatMul:MatMul": 2}
    text = " ".join(repr(analyze(steps(11, ops))).split())
    assert "parts are loss 80%, a 20%" in text and "StringFormat 80%" in text


@pytest.mark.parametrize(
    ("kernel", "source", "found"),
    [
        ("loop_add_fusion", "net/conv2d/BiasAdd", []),
        ("input_reduce_fusion_3", "net/a/Softmax", []),
        ("fusion_7", "net/a/MatMul", ["slow_dtype"]),
        ("fusion_7", "jit(step)/net/a/dot_general", ["slow_dtype"]),
        ("gemm_fusion_dot_2", "", ["slow_dtype"]),
    ],
)
def test_only_a_fusion_that_multiplies_is_a_product(analyze, kernel, source, found):
    def launch(trace, at):
        stats = {"hlo_op": kernel, "hlo_category": "fusion", "name": source}
        trace.kernel(kernel, at, 9, launched=at, **stats)

    setup = Setup(dtype_policy="float32", fast_dtypes=("float16", "bfloat16"), devices=("GPU:0",))
    report = analyze(steps(10, {}, launch), setup=setup)
    assert kinds(report) == found and (not found or "mixed_bfloat16" in fix(report))


def on_tpu(category, *, delay=0):
    def launch(trace, at):
        where = {"plane": "/device:TPU:0"}
        trace.add("DoEnqueueProgram", at + 1, 0.1, "runtime", run_id=at)
        trace.add("step(1)", at + 1 + delay, 9, "XLA Modules", **where, run_id=at)
        trace.add("op.0", at + 1 + delay, 1, "XLA Ops", **where, hlo_category="loop fusion")
        trace.add("op.1", at + 2 + delay, 8, "XLA Ops", **where, hlo_category=category)

    return steps(10, {}, launch)


@pytest.mark.parametrize(("dtype", "found"), [("float16", []), ("bfloat16", ["slow_dtype"])])
def test_a_gpu_without_tensor_cores_is_no_slower_in_float16(analyze, dtype, found):
    setup = Setup(dtype_policy=f"mixed_{dtype}", fast_dtypes=())
    assert kinds(analyze(on_gpu(("conv", 9)), setup=setup)) == found


def test_a_tpu_gets_bfloat16(analyze):
    setup = Setup(dtype_policy="float32", fast_dtypes=("bfloat16",), devices=("TPU:0",))
    assert "mixed_bfloat16" in fix(analyze(on_tpu("convolution fusion"), setup=setup))


def test_a_tpu_that_waits_for_a_copy_does_not_compute(analyze):
    report = analyze(on_tpu("copy-done"))
    assert (report.breakdown_ms["transfer"], report.breakdown_ms["compute"]) == (8, 1)


def test_what_a_tpu_runs_after_a_steps_marker_is_that_steps(analyze):
    report = analyze(on_tpu("loop fusion", delay=55))
    assert [step.breakdown_ms["compute"] for step in report.steps] == [9] * 4


def small_kernels(trace, at):
    for number in range(20):
        start = at + number / 2
        trace.kernel("add", start + 0.4, 0.1, launched=start, tf_op="net/a/Add:Add")


@pytest.mark.parametrize("supports_xla", [True, False, None])
def test_xla_is_not_advised_where_keras_refuses_it(analyze, supports_xla):
    setup = Setup(steps_per_execution=1, jit_compile=False, supports_xla=supports_xla)
    (finding,) = analyze(steps(10, {}, small_kernels), setup=setup).findings
    assert ("jit_compile=True" in finding.advice) == (supports_xla is not False)


def test_an_rnn_off_cudnn_matters_on_a_gpu_alone(analyze):
    setup = Setup(off_cudnn=(("a", "recurrent_dropout=0.2"),))
    first = analyze(steps(10, {}, small_kernels), setup=setup).findings[0]
    assert (first.kind, first.subject) == ("graph_loop", "a") and "cuDNN" in first.evidence
    assert "recurrent_dropout=0.2" in first.advice
    assert kinds(analyze(steps(10, {"net/a/Add:Add": 9, **SMALL}), setup=setup)) == []
