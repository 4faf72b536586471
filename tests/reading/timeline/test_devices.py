"""Accelerator logic, on small built traces whose answers can be worked out on paper."""

import pytest

import profcb
from profcb.store.manifest import Setup
from tests.support.built import BuiltTrace, steady_trace
from tests.support.reports import finding
from tests.support.schemas import hlo_pb2

FORWARD, BACKWARD = "net/conv/Conv2D:Conv2D", "gradient_tape/net/conv/Conv2D:Conv2DBackpropFilter"


@pytest.fixture
def analyze(tmp_path):
    return lambda trace, **setup: profcb.analyze(trace.save(tmp_path, setup=Setup(**setup)))


def shown(breakdown):
    return {part: round(ms, 2) for part, ms in breakdown.items() if ms > 0.005}


def gpu_step():
    trace = BuiltTrace().step(1, 0, 20).add("IteratorGetNext", 0, 3).add("EagerExecute", 3, 15)
    trace.add(FORWARD, 4, 0.1, "tf_Compute").kernel("MemcpyH2D", 2, 2, launched=1, stream=2)
    trace.kernel("conv_kernel", 5, 4, launched=4, tf_op=FORWARD)
    trace.kernel("wgrad_kernel", 10, 4, launched=6, tf_op=BACKWARD)
    return trace.kernel("ncclAllReduceRingLLKernel", 12, 5, launched=7, stream=3)


def test_each_instant_of_a_gpu_step_has_one_owner(analyze):
    report = analyze(gpu_step())
    expected = {"input": 2, "transfer": 2, "compute": 8, "collective": 3, "launch": 3, "host": 2}
    assert shown(report.breakdown_ms) == expected
    (gpu,) = report.devices
    assert (gpu.kernels, gpu.kernel_ms, gpu.copies, gpu.copy_ms) == (3, 13, 1, 2)
    assert (gpu.busy_ms, gpu.idle_ms, gpu.launch_gap_ms) == (13, 7, 1)
    assert [(row.name, row.forward_ms, row.backward_ms) for row in report.layers] == [
        ("conv", 4, 4)
    ]
    assert {k.name: k.layer for k in report.kernels}["wgrad_kernel"] == "conv"


def test_derived_lines_are_not_counted_again(analyze):
    derived = gpu_step().add(FORWARD, 5, 4, "TensorFlow Ops", "/device:GPU:0")
    assert analyze(derived).devices == analyze(gpu_step()).devices


def test_a_kernel_belongs_to_the_step_that_launched_it(analyze):
    trace = BuiltTrace().step(1, 10, 10)
    trace.kernel("earlier", 11, 2, launched=5).kernel("late", 25, 3, launched=19)
    assert [(kernel.name, kernel.total_ms) for kernel in analyze(trace).kernels] == [("late", 3)]


def test_many_short_kernels_are_launch_bound_and_long_ones_are_not(analyze):
    def report(kernel_ms):
        trace = BuiltTrace().step(1, 0, 20).add("EagerExecute", 0, 20)
        for at in range(20):
            trace.kernel("add", at + 0.01, kernel_ms, launched=at)
        return analyze(trace)

    assert report(0.05).verdict == "launch"
    assert "50 microseconds" in finding(report(0.05), "launch_bound").evidence
    assert (report(0.95).verdict, report(0.95).findings) == ("compute", ())


def test_each_gpu_is_a_replica_and_the_slow_one_is_named(analyze):
    trace = BuiltTrace().step(1, 0, 20)
    trace.kernel("conv", 0, 4, launched=0, tf_op=FORWARD)
    trace.kernel("ncclAllReduce", 4, 14, launched=1)
    trace.kernel("conv", 0, 16, launched=0, gpu=1, tf_op=f"replica_1/{FORWARD}")
    trace.kernel("ncclAllReduce", 16, 2, launched=1, gpu=1)
    report = analyze(trace)
    assert [(r.replica, r.compute_ms, r.collective_ms) for r in report.replicas] == [
        (0, 4, 14),
        (1, 16, 2),
    ]
    assert finding(report, "replica_imbalance").subject == "replica 1"
    assert report.layers[0].forward_ms == 20


@pytest.mark.parametrize(
    ("fused", "expected"),
    [
        ({"net/a/Relu": "maximum", "net/b/Add": "add"}, {"a": 3, "b": 3}),
        ({"net/a/Relu": "maximum", "net/b/MatMul": "dot"}, {"b": 6}),
    ],
    ids=["equal shares", "a dot takes all"],
)
def test_an_xla_fusion_is_shared_between_its_layers(analyze, fused, expected):
    program = hlo_pb2.HloProto()
    body = program.hlo_module.computations.add(id=1)
    for number, (op_name, opcode) in enumerate(fused.items()):
        body.instructions.add(name=f"i{number}", opcode=opcode, metadata={"op_name": op_name})
    entry = program.hlo_module.computations.add(id=2)
    entry.instructions.add(name="fusion.1", opcode="fusion", called_computation_ids=[1])
    trace = BuiltTrace().step(1, 0, 10).hlo("step(7)", program)
    trace.kernel("fusion_1", 1, 6, launched=0, hlo_op="fusion.1", hlo_module="step", program_id=7)
    assert {layer.name: layer.forward_ms for layer in analyze(trace).layers} == expected


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("Insufficient privilege to run libcupti (you need root permission).", "NVreg_Restrict"),
        ("Failed to load libcupti (is it installed and accessible?)", "library path"),
    ],
)
def test_an_untraced_gpu_is_not_idle_and_host_results_remain(analyze, error, remedy):
    trace = steady_trace([10, 10]).add("IteratorGetNext", 0, 8).add("EagerExecute", 8, 12)
    trace.plane("/device:GPU:0")
    trace.space.errors.append(error)
    report = analyze(trace)
    assert remedy in finding(report, "gpu_not_traced").advice
    assert (report.devices[0].traced, report.devices[0].idle_ms) == (False, None)
    assert shown(report.breakdown_ms) == {"input": 4, "other": 6} and report.ops


def test_dropped_events_make_the_report_say_that_it_is_partial(analyze):
    trace = steady_trace([10])
    trace.space.warnings.append("Detected 1200 events dropped because the buffer was full.")
    assert "The trace is partial" in analyze(trace).warnings[0]


def test_an_op_has_its_count_total_self_least_most_and_mean(analyze):
    trace = BuiltTrace().step(1, 0, 30).add("loop:While", 0, 20, "tf_Compute")
    trace.add(FORWARD, 1, 2, "tf_Compute").add(FORWARD, 5, 6, "tf_Compute")
    report = analyze(trace.add(FORWARD, 5, 4, "another thread"))
    rows = {op.type: op for op in report.ops}
    conv = rows["Conv2D"]
    assert (conv.count, conv.total_ms, conv.min_ms, conv.max_ms, conv.mean_ms) == (3, 12, 2, 6, 4)
    assert (rows["While"].total_ms, rows["While"].self_ms) == (20, 12)
    assert report.breakdown_ms["compute"] == 20


def busy_gpu():
    return BuiltTrace().step(1, 0, 20).kernel("conv", 0, 18, launched=0, tf_op=FORWARD)


def test_a_stray_kernel_on_another_gpu_leaves_the_verdict_alone(analyze):
    report = analyze(busy_gpu().kernel("cast", 1, 0.002, launched=1, gpu=1), host_tracer_level=2)
    assert (report.verdict, shown(report.breakdown_ms)) == ("compute", {"compute": 18, "host": 2})
    assert "cast" in {kernel.name for kernel in report.kernels}
    assert any("GPU:1 ran almost nothing" in warning for warning in report.warnings)


def test_nor_does_it_count_in_a_saved_report(analyze, cli, tmp_path):
    analyze(busy_gpu().kernel("cast", 1, 0.002, launched=1, gpu=1), host_tracer_level=2)
    cli("report", tmp_path, "-o", saved := tmp_path / "saved.json")
    assert "The GPU was busy for 90%" in cli("report", saved).stdout


def test_a_stray_kernel_does_not_hide_a_model_that_runs_on_the_cpu(analyze):
    report = analyze(steady_trace([10, 10]).kernel("cast", 1, 0.002, launched=1))
    assert [(row.name, row.forward_ms) for row in report.layers] == [("dense", 9)]


@pytest.mark.parametrize("call", ["EagerKernelExecute", "SessionRun"])
def test_an_executor_that_lingers_after_its_call_has_returned_is_no_compute(analyze, call):
    trace = BuiltTrace().step(1, 0, 20).add("EagerExecute", 0, 5).add(call, 0, 5)
    trace.add("ExecutorState::Process", 1, 10, "tf_Compute").add(FORWARD, 1, 3, "tf_Compute")
    trace.add("ExecutorState::Process", 15, 2, "tf_Compute")  # its call is not in the trace
    assert shown(analyze(trace).breakdown_ms) == {"launch": 1, "compute": 4 + 2, "host": 13}


def test_a_slow_step_does_not_make_a_gain_larger_than_what_it_removes(analyze):
    trace = BuiltTrace()
    for at, length in enumerate([20, 20, 20, 28]):
        trace.step(at + 1, 20 * at, length).kernel("conv", 20 * at + 8, 12, launched=20 * at)
        trace.kernel("MemcpyH2D", 20 * at, 8, launched=20 * at, stream=2)
    assert finding(analyze(trace), "transfer_bound").gain_ms == pytest.approx(8)


def test_a_small_layer_on_another_gpu_stays_in_the_layer_table(analyze):
    head = "net/head/MatMul:MatMul"
    report = analyze(busy_gpu().kernel("gemm", 18, 0.5, launched=1, gpu=1, tf_op=head))
    assert {row.name: row.forward_ms for row in report.layers} == {"conv": 18, "head": 0.5}
    assert report.verdict == "compute"


def test_a_stray_gpu_is_left_out_of_steps_that_come_from_the_kernels(analyze):
    trace = BuiltTrace().add("ExecutorState::Process", 0, 5, "launcher", id=1)
    trace.kernel("conv", 1, 18, launched=1).kernel("cast", 2, 0.002, launched=2, gpu=1)
    assert shown(analyze(trace).breakdown_ms) == {"compute": 18}


@pytest.mark.parametrize(
    ("name", "stream", "part"),
    [
        ("MemcpyH2D", "MemcpyH2D", "transfer"),
        ("MemcpyD2H", "Compute,MemcpyD2H", "transfer"),
        ("CopyHostToDevice", "MemcpyOther", "transfer"),
        ("hipMemcpyAsync", "MemcpyD2H", "transfer"),
        ("MemcpyD2D", "Compute,MemcpyD2D", "compute"),
        ("MemcpyP2P", "MemcpyP2P", "compute"),
        ("Memset", "Memset", "compute"),
        ("CopyDeviceToDevice", "MemcpyOther", "compute"),
        ("CopyDeviceToDevice", "Kernel,MemcpyOther", "compute"),
    ],
)
def test_a_copy_is_no_kernel_and_only_one_with_the_host_is_transfer(analyze, name, stream, part):
    report = analyze(busy_gpu().add(name, 18, 2, f"Stream #9({stream})", "/device:GPU:0"))
    assert report.breakdown_ms[part] == (2 if part == "transfer" else 20)
    (gpu,) = report.devices
    assert (gpu.kernels, gpu.kernel_ms, gpu.copies, gpu.copy_ms) == (1, 18, 1, 2)
    assert [kernel.name for kernel in report.kernels] == ["conv"]


def test_an_allocation_of_no_op_is_unattributed(analyze):
    trace = busy_gpu().add("MemoryAllocation", 1, 0, allocator_name="GPU_0_bfc", tf_op="(null)")
    assert [row.op for row in analyze(trace).allocations] == ["unattributed"]


def launching(**stats):
    trace = BuiltTrace().step(1, 0, 20).add("EagerExecute", 0, 20)
    for at in range(20):
        trace.kernel("add", at + 0.01, 0.05, launched=at, **stats)
    return trace


def test_launches_that_the_profiler_caused_raise_no_alarm(analyze):
    report = analyze(launching().add("WARNING: CommandBuffer disabled when profiling", 0, 0.001))
    assert report.findings == ()
    assert any("CUDA graphs" in warning for warning in report.warnings)


def test_a_setting_that_is_on_is_not_advised(analyze):
    def advice(trace, **setup):
        return finding(analyze(trace, **setup), "launch_bound").advice

    assert "jit_compile" in advice(launching(), jit_compile=False)
    assert "jit_compile" not in advice(launching(), jit_compile=True)
    assert "jit_compile" not in advice(launching(hlo_op="loop_add_fusion", hlo_module="step"))
    assert "steps_per_execution=64" in advice(launching(), steps_per_execution=8)


def test_ops_of_different_xla_programs_have_their_own_rows(analyze):
    trace = BuiltTrace().step(1, 0, 20)
    for number, (function, ms) in enumerate([("critic", 1), ("actor", 2), ("actor", 4)]):
        program = {"hlo_module": f"a_inference_{function}_7__.9", "program_id": number}
        trace.kernel("gemm", ms, ms, launched=0, hlo_op="custom-call.1", **program)
    report = analyze(trace.kernel("add", 9, 3, launched=0, hlo_op="fusion.2", **program))
    expected = {
        "custom-call.1 (critic)": 1,
        "custom-call.1 (actor)": 2,
        "custom-call.1 (actor #2)": 4,
        "fusion.2": 3,
    }
    assert {op.name: op.total_ms for op in report.ops} == expected
    assert {kernel.op: kernel.total_ms for kernel in report.kernels} == expected


def test_a_gpu_that_only_the_manifest_lists_is_reported(analyze):
    report = analyze(busy_gpu(), devices=("CPU:0", "GPU:0", "GPU:1"))
    assert [device.traced for device in report.devices] == [True, False]
    assert any("nothing from /device:GPU:1" in warning for warning in report.warnings)


def test_launching_is_not_compute_where_the_tracer_failed_without_a_word(analyze):
    def report(op):
        return analyze(steady_trace([10], op).add("EagerExecute", 0, 9), devices=("GPU:0",))

    assert shown(report(FORWARD).breakdown_ms) == {"other": 9, "host": 1}
    assert report(FORWARD).layers == ()
    on_cpu = report("net/conv/Conv2D:_MklNativeConv2D")
    assert on_cpu.verdict == "compute" and finding(on_cpu, "gpu_not_traced")


def test_a_gpu_that_only_its_allocator_shows_is_reported(analyze):
    trace = steady_trace([10]).add("MemoryAllocation", 1, 0, allocator_name="GPU_0_bfc")
    assert finding(analyze(trace), "gpu_not_traced")


@pytest.mark.parametrize("allocator", [None, "gpu_host_bfc", "GPU_0_bfc"])
def test_gpu_memory_that_was_not_traced_is_reported(analyze, allocator):
    trace = busy_gpu()
    if allocator:
        trace.add("MemoryAllocation", 1, 0, allocator_name=allocator)
    warned = any("Leaks on the GPU" in warning for warning in analyze(trace).warnings)
    assert warned == (allocator != "GPU_0_bfc")


def test_a_step_ends_when_the_kernels_that_it_launched_end(analyze):
    trace = BuiltTrace()
    for at in range(4):  # the host is done with all four before the first kernel is
        trace.step(at + 1, at, 1).kernel("conv", 0.5 + 30 * at, 30, launched=at + 0.25)
    report = analyze(trace)
    assert [step.wall_ms for step in report.steps] == pytest.approx([30.5, 30, 30, 30])
    assert (report.verdict, report.findings, report.devices[0].idle_ms) == ("compute", (), 0.5)


@pytest.mark.parametrize(("twin_at", "dot_ms", "collective_ms"), [(9.002, 3, 5), (9.5, 8.5, 0)])
def test_a_pooled_op_ends_where_its_successors_begin(analyze, twin_at, dot_ms, collective_ms):
    """A twin that comes later than at once follows more of the op's own work."""
    trace, program = BuiltTrace().step(1, 0, 10), {"hlo_module": "step", "program_id": 1}
    trace.add("dot.3", 1, 0.1, "pool 0", hlo_op="dot.3", **program)
    trace.add("ThunkExecutor::Execute", 4, 5, "pool 1")
    trace.add("all-reduce.5", 4, 5, "pool 1", hlo_op="all-reduce.5", **program)
    report = analyze(trace.add("end: dot.3", twin_at, 0, "pool 1"))
    assert {op.name: op.total_ms for op in report.ops}["dot.3"] == pytest.approx(dot_ms)
    assert report.breakdown_ms["collective"] == pytest.approx(collective_ms)
