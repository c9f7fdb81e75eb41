"""The rules, on builds for sm_90 and on counts from the interpreter. tests/gpu has them with real times."""

import dataclasses
import functools
import linecache
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
import triton
import triton.language as tl

import tritonscope as ts
from tests.support import faults, released, staged
from tests.support.faults import Call
from tritonscope.analysis.findings import FINDINGS, RULES, registry
from tritonscope.analysis.findings.evidence import Evidence
from tritonscope.analysis.findings.finding import Basis, Finding, Location, Refutation
from tritonscope.gallery import kernels
from tritonscope.model import schema
from tritonscope.model.counts import SourceLine
from tritonscope.model.declared import Declared
from tritonscope.model.notes import Code, Note
from tritonscope.model.recording import Preparation, Trace, Trial
from tritonscope.results import data_of, filled
from tritonscope.tabulate.math_bound import with_math_bounds

pytestmark = pytest.mark.no_gpu

TINY = faults.Size(staged.DEVICE.sms, full=False)
# What four of an H100's SMs can do, so that launches of this size have floors of several µs.
CEILINGS = ts.Ceilings("four SMs", 10, {"fp16": 3, "tf32": 1.5}, {"fp32": 0.2, "fp16": 0.4})


@functools.cache
def launch(pair, fixed=False):
    return staged.launch(pair(fixed, TINY))


def slow(*launches, fraction=0.2, **more):
    """Each at this fraction of its roof. A fix gets no better, so that only the evidence can clear it."""
    return staged.profile(
        launches, [floor_us(each) / fraction for each in launches], ceilings=CEILINGS, **more
    )


def floor_us(launch):
    by_unit = Counter()
    for work, flops in launch.counts.work.items():
        by_unit[work.unit] += flops / CEILINGS.peak(work.unit, work.dtype) / 1e6
    return max([launch.counts.unique_bytes / CEILINGS.bandwidth_gbps / 1e3, *by_unit.values()])


def found(profile, rule):
    rows = profile.findings[profile.findings["rule"] == rule]
    assert len(rows) <= 1
    return rows.iloc[0] if len(rows) else None


def blamed(profile):
    """The rules that found a fault. `unexplained` says only that none did."""
    return [rule for rule in profile.findings["rule"] if rule != "unexplained"]


def with_call(launch, **changes):
    return dataclasses.replace(launch, call=dataclasses.replace(launch.call, **changes))


STATIC_PAIRS = [
    pytest.param(pair, id=pair.__name__) for pair, rule in faults.PAIRS.items() if rule != "waits"
]


@pytest.mark.parametrize("pair", STATIC_PAIRS)
def test_a_fault_is_found_and_its_fix_is_not_blamed_for_anything(pair):
    faulty = slow(launch(pair))
    assert faulty.findings["rule"].tolist() == [faults.PAIRS[pair]]
    assert not faulty.findings["recoverable_us"][0] >= faulty.kernels["total_us"][0]
    assert blamed(slow(launch(pair, True), fraction=0.35)) == []


@pytest.mark.parametrize(
    "pair", [faults.unaligned_length, faults.columns, faults.spills, faults.few_programs]
)
def test_a_kernel_at_its_roof_or_too_short_to_gain_is_left_alone(pair):
    assert slow(launch(pair), fraction=0.9).findings.empty
    assert staged.profile([launch(pair)], 3.0).findings.empty


@pytest.mark.parametrize(
    ("pair", "source", "evidence"),
    [
        (faults.unaligned_length, "tl.load(x", "moves 1 byte at a time, where 16 are possible (2 other"),
        (faults.unaligned_length, "tl.load(x", "does not know `n` to be a multiple of 16"),
        (faults.unaligned_pointer, "tl.load(x", "too). The address of `x` is not a multiple of 16 bytes"),
        (faults.skipped_elements, "* STEP", "steps by 8 elements"),
        (faults.skipped_elements, "* STEP", "asks for 131 kB, but in whole sectors that moves 590 kB"),
        (faults.columns, "* stride", "from `x` steps by `stride`, so it uses 4 bytes of each 32-byte sector"),
        (faults.ieee_dot, "tl.dot", "IEEE fp32"),
        (faults.one_stage, "tl.load(a", "tiles of `a` and `b` before its dot can start. Raise num_stages"),
        (faults.occupancy, None, "147 kB of shared memory for each program, an SM holds 4 of its 64 warps"),
        (faults.few_programs, None, "With 1 program, at least 3 of the 4 SMs"),
        (faults.last_wave, None, "holds 8 programs at once, so the last of 2 waves has only 1"),
        (faults.spills, None, "past its 255 registers"),
        (
            faults.one_program_an_sm,
            None,
            "4 programs, which each write 16 tiles in turn, but the device can hold 64",
        ),
        (faults.tiles_left_over, None, "4 programs share 5 equal tiles, so the last of 2 rounds has only 1"),
        (faults.sines, "tl.cos", "bound by `cos` and `sin`, not by its bytes. Their 49.2 k values"),
        (faults.two_stages, "tl.load(k", "A third stage takes 32.8 kB more"),
    ],
)
def test_a_finding_gives_its_evidence_and_its_line(pair, source, evidence):
    finding = found(slow(launch(pair)), faults.PAIRS[pair])
    assert evidence in finding["message"]
    with open(finding["file"]) as file:
        line = file.read().split("\n")[finding["line"] - 1].strip()
    assert (line == finding["source"] and source in line) if source else line == "@triton.jit"


def test_recoverable_times_follow_from_the_evidence():
    def recoverable(pair):
        profile = slow(launch(pair), launch(pair))
        return found(profile, faults.PAIRS[pair])["recoverable_us"] / 2, profile.kernels["median_us"][0]

    saved, time = recoverable(faults.few_programs)
    assert saved == pytest.approx((time - 2) * 3 / 4)
    saved, time = recoverable(faults.last_wave)
    assert saved == pytest.approx((time - 2) * (1 - 9 / 12))
    saved, _ = recoverable(faults.skipped_elements)
    assert saved == pytest.approx(2**14 * 28 / 10e3)
    assert pd.isna(recoverable(faults.spills)[0])


def test_findings_are_ranked_and_survive_a_file(tmp_path):
    profile = slow(launch(faults.spills), launch(faults.last_wave), launch(faults.few_programs))
    assert profile.findings["rule"].tolist() == ["last_wave", "few_programs", "spills"]
    pd.testing.assert_frame_equal(ts.load(profile.save(tmp_path / "a.tscope")).findings, profile.findings)


@triton.jit
def copy_rows_kernel(x, out, starts, stride, width, HINT: tl.constexpr):
    columns = tl.arange(0, 512)[None, :]
    start = tl.load(starts) if starts is not None else 0
    if HINT:
        start = tl.multiple_of(start, 16)
    sources = x + start + tl.arange(0, 4)[:, None] * stride + columns
    for row in range(0, 16, 4):
        values = tl.load(sources, mask=columns < width, other=1)
        tl.store(out + (row + tl.arange(0, 4)[:, None]) * 512 + columns, values)
        sources += 4 * stride


@pytest.mark.parametrize(
    ("stride", "width", "loads_start", "hint", "blame"),
    [
        (520, 496, False, False, "does not know `stride` to"),
        (512, 500, False, False, "does not know `width` to"),
        (501, 500, False, False, "does not know `stride` and `width` to"),
        (512, 496, True, False, "possible. Triton cannot prove that an offset"),
        (512, 496, True, True, None),
    ],
)
def test_only_the_argument_that_narrows_a_load_is_blamed(stride, width, loads_start, hint, blame):
    x, out = torch.ones(2, 16 * 528, dtype=torch.float16)
    starts = torch.zeros(1, dtype=torch.int32) if loads_start else None
    call = Call(copy_rows_kernel, (4,), (x, out, starts, stride, width), {"HINT": hint})
    finding = found(slow(staged.launch(call)), "narrow_access")
    assert blame in finding["message"] if blame else finding is None


def test_a_load_with_no_mask_is_found_in_the_ptx_too():
    x = torch.ones(4097)
    call = Call(faults.scale_kernel, (4,), (x[1:], torch.empty(4096), 4096), {"STEP": 1, "BLOCK": 1024})
    assert "`x` moves 4 bytes" in found(slow(staged.launch(call)), "narrow_access")["message"]


@triton.jit
def gather_kernel(x, index, out):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + offsets, tl.load(x + tl.load(index + offsets)))


def test_a_gather_and_a_broadcast_are_neither_narrow_nor_strided():
    x = torch.ones(4096)
    gather = Call(gather_kernel, (4,), (x, torch.arange(4096), torch.empty(4096)), {})
    broadcast = Call(faults.line_sum_kernel, (4,), (x[:1].expand(1024, 4), x, 0, 0), {"BLOCK": 1024})
    assert blamed(slow(staged.launch(gather), staged.launch(broadcast), fraction=0.35)) == []


@triton.jit
def looping_kernel(a, b, out, K, LOOP: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * K + tl.arange(0, 64)[None, :]
    total, start = tl.zeros((64, 64), tl.float32), 0
    if LOOP == "while":
        while start < K:
            total = tl.dot(tl.load(a + tile + start), tl.load(b + tile + start).T, total)
            start += 64
    elif LOOP == "branch":
        for k in range(0, K, 64):
            left, right = tl.load(a + tile + k), tl.load(b + tile + k)
            if k != 64:
                total = tl.dot(left, right.T, total)
    elif LOOP == "descriptor":
        tiles = tl.make_tensor_descriptor(a, [64, K], [K, 1], [64, 64])
        for k in range(0, K, 64):
            total = tl.dot(tiles.load([0, k]), tiles.load([0, K - 64 - k]).T, total)
    else:
        for k in tl.range(0, K, 64, num_stages=1):
            total = tl.dot(tl.load(a + tile + k), tl.load(b + tile + k).T, total)
    tl.store(out + tile, total)


@pytest.mark.parametrize(
    ("loop", "depth", "stages", "advice"),
    [
        ("while", 512, 3, "only `for` loops"),
        ("branch", 512, 3, "Take branches"),
        ("for", 512, 3, "tl.range"),
        ("for", 128, 3, None),
        ("descriptor", 512, 1, "Raise num_stages to 3"),
        ("descriptor", 512, 3, None),
    ],
)
def test_a_loop_that_is_not_pipelined_says_why_unless_it_is_short(loop, depth, stages, advice):
    a = torch.ones(64, depth, dtype=torch.float16)
    call = Call(
        looping_kernel, (4,), (a, a, torch.empty(64, depth), depth), {"LOOP": loop, "num_stages": stages}
    )
    finding = found(slow(staged.launch(call)), "not_pipelined")
    assert advice in finding["message"] if advice else finding is None


def test_the_gallerys_kernels_have_no_fault_in_their_builds():
    half = torch.ones(256, 512, dtype=torch.float16)
    blocks = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}
    calls = [
        Call(kernels.softmax_kernel, (8,), (half, half.clone(), 512), {"BLOCK": 512}),
        Call(kernels.matmul_kernel, (2, 2), (half, half, half.clone(), 256, 256, 512), blocks),
    ]
    assert blamed(slow(*map(staged.launch, calls), fraction=0.35)) == []


@triton.jit
def sine_kernel(x):
    offsets = tl.arange(0, 128)
    tl.store(x + offsets, tl.sin(tl.load(x + offsets)))


def test_the_array_that_sine_keeps_in_local_memory_is_no_spill():
    sine = staged.launch(Call(sine_kernel, (4,), (torch.ones(128),), {}))
    assert found(staged.profile([with_call(sine, spills=20)]), "spills") is None
    assert found(staged.profile([with_call(sine, spills=24)]), "spills") is not None


def test_a_few_spilled_words_among_many_registers_are_no_fault():
    full = launch(faults.spills)
    assert found(slow(with_call(full, spills=22)), "spills") is None
    assert "50% of what it holds" in found(slow(with_call(full, spills=255)), "spills")["message"]


def test_a_third_stage_is_not_advised_where_it_would_cost_a_program():
    two = launch(faults.two_stages)
    assert found(slow(with_call(two, shared_bytes=200_000)), "few_stages") is None


def test_sines_make_a_kernel_compute_bound_and_leave_its_floor():
    faulty, fixed = (slow(launch(faults.sines, each)).kernels.iloc[0] for each in (False, True))
    assert (faulty["bound"], fixed["bound"]) == ("compute", "memory")
    assert faulty["floor_us"] == fixed["floor_us"]


def test_a_copy_beside_sines_stays_bound_by_its_link():
    tables = data_of(slow(launch(faults.sines))).tables
    copy = schema.conform(tables.launches.assign(build=None, bound="link"), schema.LAUNCHES)
    assert with_math_bounds(copy, tables.builds, CEILINGS, {})["bound"].tolist() == ["link"] * len(copy)


def test_a_finding_on_a_kernel_of_inductors_names_the_models_line_and_operators():
    profile = slow(dataclasses.replace(launch(faults.sines), caller=SourceLine("model.py", 7)))
    named = {"origin": "inductor", "operator": "aten::cos+aten::sin", "operands": "[8,64] bf16"}
    launches = schema.conform(profile.launches.assign(**named), schema.LAUNCHES)
    finding = found(staged.changed(profile, launches=launches), "slow_functions")
    assert finding[["file", "line", "operator"]].tolist() == ["model.py", 7, "fused cos+sin [8,64] bf16"]
    assert pd.isna(found(profile, "slow_functions")["operator"])


def test_a_kernel_that_beats_the_cost_of_its_sines_has_skipped_them():
    profile = slow(launch(faults.sines), fraction=0.55)
    assert (blamed(profile), profile.kernels["bound"][0]) == ([], "memory")


def test_registers_can_limit_occupancy_too():
    hungry = with_call(launch(faults.few_programs, True), registers=168)
    assert "168 registers for each thread, an SM holds 12" in found(slow(hungry), "occupancy")["message"]


def test_rules_that_reason_about_nvidias_sms_are_silent_on_amd():
    amd = dataclasses.replace(staged.DEVICE, capability="gfx942")
    profile = slow(launch(faults.one_stage), launch(faults.occupancy), device=amd, fraction=0.35)
    assert blamed(profile) == []


def test_idle_sms_are_no_fault_while_another_stream_uses_them():
    narrow = launch(faults.few_programs)
    assert found(staged.profile([narrow] * 2, 100.0, gap_us=-90, stream=[1, 2]), "few_programs") is None
    assert found(staged.profile([narrow] * 2, 100.0, gap_us=0), "few_programs") is not None


def test_an_uncounted_kernel_is_judged_by_its_largest_tiles():
    uncounted = dataclasses.replace(launch(faults.columns), counts=None)
    assert staged.profile([uncounted]).findings["rule"].tolist() == ["strided_access"]


def test_a_line_is_in_todays_file_though_the_cached_binary_names_another():
    old = launch(faults.columns)
    build = dataclasses.replace(old.call.build, ttgir=old.call.build.ttgir.replace("faults.py", "cell-1.py"))
    assert found(slow(with_call(old, build=build)), "strided_access")["file"] == faults.__file__


def traced(code, waited, kind="wait", role=None, pair=faults.shallow_pipeline):
    """A warp of 1,000 cycles that waits on the line with this code."""
    shallow = launch(pair)
    file, first, text = shallow.call.build.functions[0]
    line = SourceLine(file, first + text[: text.index(code)].count("\n"))
    scopes = pd.DataFrame(
        {"kind": [kind, "mma"], "start_clock": [0, waited], "cycles": [waited, 1000 - waited]}
    )
    scopes = scopes.assign(program=0, sm=0, warp=0, depth=0, scope="any", source=code, **line._asdict())
    warps = pd.DataFrame([{"program": 0, "sm": 0, "warp": 0, "role": role, "dropped_records": 0}])
    return slow(dataclasses.replace(shallow, trace=Trace(scopes, warps, (), 0, 0)))


@pytest.mark.parametrize(("code", "kind"), [("tl.load(a", "wait"), ("tl.store", "barrier")])
def test_time_lost_in_waits_is_put_on_its_line(code, kind):
    profile = traced(code, 600, kind)
    finding = found(profile, "waits")
    assert code in linecache.getline(finding["file"], finding["line"])
    assert "60% of their traced time" in finding["message"]
    assert finding["recoverable_us"] == pytest.approx((profile.kernels["total_us"][0] - 2) * 0.6)


def test_a_flattened_loop_waits_for_its_loads_on_its_own_line():
    finding = found(traced("flatten=True", 580, pair=faults.flattened_wait), "waits")
    assert "58% of their traced time waiting here for loaded tiles" in finding["message"]
    assert found(traced("products.store", 580, pair=faults.flattened_wait), "waits") is None


@pytest.mark.parametrize(
    ("code", "waited", "role"),
    [("tl.load(a", 100, None), ("tl.dot", 600, None), ("tl.load(a", 600, "producer")],
)
def test_short_waits_and_waits_for_a_dot_or_another_role_are_no_loss(code, waited, role):
    assert found(traced(code, waited, role=role), "waits") is None


@pytest.mark.parametrize(
    ("declared", "evidence"),
    [
        ({"flops16": 2**23, "bytes": 655_360}, "declares 8,388,608 flops, but the kernel issues 16,777,216"),
        ({"flops": 2**24, "bytes": 10**5}, "declares 100,000 bytes, but the kernel touches 262,144"),
        ({"flops": 2**24, "bytes": 262_144}, None),
        ({"flops": 2**24 + 10**5, "bytes": 655_360}, None),  # requested bytes
    ],
)
def test_declared_counts_are_held_against_the_real_ones(declared, evidence):
    declaring = dataclasses.replace(
        launch(faults.occupancy, True), declared=Declared(counts=tuple(declared.items()))
    )
    finding = found(slow(declaring), "declared_counts")
    assert evidence in finding["message"] if evidence else finding is None


def test_a_device_that_waits_for_its_launches_is_launch_bound():
    short = dataclasses.replace(launch(faults.few_programs, True), caller=SourceLine("loop.py", 7))
    finding = found(staged.profile([short] * 101, 1.0, gap_us=20), "launch_bound")
    assert (finding["recoverable_us"], finding["file"], finding["line"]) == (2000, "loop.py", 7)


def test_launch_bound_names_the_users_line_that_waited_longest():
    lines = [
        SourceLine("/lib/site-packages/layers.py", 9),
        SourceLine("loop.py", 7),
        SourceLine("loop.py", 8),
        None,
    ]
    launches = [dataclasses.replace(launch(faults.few_programs, True), caller=each) for each in lines]
    finding = found(staged.profile(launches * 10, 1.0, gap_us=[90, 10, 20, 99] * 10), "launch_bound")
    assert (finding["file"], finding["line"]) == ("loop.py", 8)
    assert "Replay them in a CUDA graph" in finding["message"]


def test_code_that_replays_a_graph_is_not_told_to_use_one():
    profile = staged.profile([launch(faults.few_programs, True)] * 100, 1.0, gap_us=20)
    mixed = staged.changed(profile, launches=profile.launches.assign(graph=[True] * 50 + [False] * 50))
    message = found(mixed, "launch_bound")["message"]
    assert "before 50 of 100 launches" in message
    assert message.endswith("These run between the replays of a CUDA graph: move them into it, or fuse them.")


@pytest.mark.parametrize(
    ("launches", "duration_us", "gap_us", "changes"),
    [
        pytest.param(100, 1, 2, {}, id="back to back"),
        pytest.param(100, 20, 8, {}, id="our hooks could be the whole gap"),
        pytest.param(100, 1, 5000, {}, id="the host does something else"),
        pytest.param(3, 1, 20, {}, id="too few to tell"),
        pytest.param(100, 1, 20, {"perturbed": True}, id="our twins ran in the gaps"),
        pytest.param(100, 1, 20, {"in_graph": True}, id="already a graph"),
    ],
)
def test_other_gaps_are_not(launches, duration_us, gap_us, changes):
    short = dataclasses.replace(launch(faults.few_programs, True), **changes)
    assert found(staged.profile([short] * launches, duration_us, gap_us), "launch_bound") is None


def compiles(*seconds, kernel="add_kernel"):
    return [Preparation(kernel, "compile", each * 1e6) for each in seconds]


def test_autotuning_is_charged_with_its_compiles():
    tuning = [*compiles(1, 1), *[Preparation("add_kernel", "autotune", 5e5)] * 2]
    trials = [Trial("add_kernel", "n=1", "BLOCK=1", 1.0, 32, 0, True, None)] * 4
    profile = slow(launch(faults.unaligned_length, True), preparation=tuning, trials=trials, fraction=0.9)
    assert profile.findings[["rule", "recoverable_us"]].to_numpy().tolist() == [["autotuning", 3e6]]
    assert "for 4 trials. Each of 2 values of `key`" in profile.findings["message"][0]


def test_recompiling_names_what_differs():
    by_alignment = [launch(faults.unaligned_length, fixed) for fixed in (False, True)]
    finding = found(slow(*by_alignment, preparation=compiles(3, 2)), "recompiling")
    assert "whether `n` is 1 or a multiple of 16" in finding["message"]
    assert finding["recoverable_us"] == 2e6

    by_constexpr = [launch(faults.skipped_elements, fixed) for fixed in (False, True)]
    profile = slow(*by_constexpr, preparation=compiles(3, 2, kernel="scale_kernel"))
    assert "Each value of `STEP` needs" in found(profile, "recompiling")["message"]
    assert found(slow(*by_alignment, preparation=compiles(3)), "recompiling") is None


def as_benchmark(profile, names):
    """Each launch is a call of the candidate with its name."""
    rounds = pd.Series(names).groupby(names).cumcount()
    launches = profile.launches.assign(candidate=pd.Categorical(names), round=rounds)
    outcomes = {name: {"config": {}, "host_us": None, "agrees": None, "error": None} for name in names}
    meta = {"benchmark": {"id": "a", "cache": "cold", "tight": True, "candidates": outcomes}}
    data = data_of(staged.changed(profile, meta, launches=launches))
    return filled(ts.Benchmark(), data.tables, data.meta)


def test_a_benchmark_says_why_a_config_is_slow_and_does_not_call_configs_recompiling():
    configs = [launch(faults.spills, True), launch(faults.spills)]
    profile = staged.profile(configs, [100, 320], preparation=compiles(3, 2, kernel="product_kernel"))
    assert found(profile, "recompiling") is not None
    benchmark = as_benchmark(profile, ["small", "large"])
    assert found(benchmark, "recompiling") is None
    assert benchmark.table["why_slower"].dropna().to_dict() == {1: "spills"}
    assert "large: Each thread keeps" in repr(benchmark)


@pytest.mark.parametrize(("fraction", "is_pointed"), [(0.55, True), (0.65, False)])
def test_a_kernel_that_matters_and_is_under_60_percent_is_pointed_to_explain(fraction, is_pointed):
    messages = slow(launch(faults.few_programs, True), fraction=fraction).findings["message"]
    assert ["`--explain`" in each for each in messages] == [True] * is_pointed


def test_a_slow_kernel_with_no_known_fault_gets_the_nsight_command():
    message = found(slow(launch(faults.few_programs, True)), "unexplained")["message"]
    assert "bank conflicts, cache hit rates and stall reasons" in message
    assert "`ncu --set full --kernel-name scale_kernel --launch-count 1 python " in message


def test_times_from_cuda_events_are_too_coarse_for_short_kernels():
    noted = dataclasses.replace(launch(faults.few_programs), notes=[Note(Code.TIMED_BY_EVENTS, "by events")])
    profile = staged.profile([noted] * 10, 30.0, gap_us=60)
    assert staged.changed(profile, {"timer": "cuda_events"}).findings.empty
    assert len(profile.findings) == 2


def test_the_recorded_attention_is_uneven_because_it_is_causal():
    findings = released.example("attention").findings
    assert findings["rule"].tolist() == ["launch_bound", "imbalance"]
    assert "1.64× the work" in findings["message"][1]
    assert blamed(released.example("matmul")) == ["launch_bound"]


def test_the_interpreter_finds_what_counts_alone_can_show():
    with ts.profile() as profile:
        for pair in (faults.ieee_dot, faults.skipped_elements, faults.few_programs):
            pair(False, TINY)()
    assert profile.findings["rule"].tolist() == ["no_tensor_cores", "strided_access"]
    assert profile.findings["recoverable_us"].isna().all()


def test_with_no_evidence_the_table_is_empty_and_has_its_columns():
    with ts.profile() as empty:
        pass
    bare = with_call(dataclasses.replace(launch(faults.unaligned_length), counts=None), build=None)
    for profile in (empty, staged.profile([bare], ceilings=None)):
        assert profile.findings.empty
        assert profile.findings.dtypes.astype(str).to_dict() == FINDINGS


def test_ranks_that_compile_once_each_are_not_recompiling_and_their_faults_add_up(tmp_path):
    one = slow(launch(faults.few_programs), preparation=compiles(1, kernel="scale_kernel"))
    for rank in range(2):
        tables = {name: getattr(data_of(one).tables, name) for name in ("launches", "preparation")}
        tables = {name: table.assign(rank=table["rank"] + rank) for name, table in tables.items()}
        staged.changed(one, {"rank": rank}, **tables).save(tmp_path / f"{rank}.tscope")
    merged = ts.load(tmp_path / "*.tscope").findings
    assert merged["rule"].tolist() == ["few_programs"]
    assert merged["recoverable_us"][0] == pytest.approx(2 * one.findings["recoverable_us"][0])


def test_the_manual_has_every_rule_and_column():
    manual = (Path(__file__).parents[2] / "docs" / "findings.md").read_text()
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|([^|]*)", manual, re.MULTILINE)))
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    anywhere = "".join(page.read_text() for page in pages)
    elsewhere = [rule for rule in RULES if rule not in listed and f"`{rule}`" in anywhere]
    assert sorted(listed + elsewhere) == sorted([*FINDINGS, *RULES])


def test_stronger_evidence_comes_first_and_silences_what_it_refutes(monkeypatch):
    def experiment(kernel):
        yield Finding("Measured.", 1e-3)
        yield Refutation("few_programs")
        yield Refutation("strided_access", Location("another.py", 1, None))

    def counter(kernel):
        return [Finding("Counted.", 1e9), Refutation("experiment")]

    added = (registry.Family(Basis.COUNTERS, [counter]), registry.Family(Basis.MEASURED, [experiment]))
    monkeypatch.setattr(registry, "FAMILIES", (*registry.FAMILIES, *added))
    findings = slow(launch(faults.few_programs), launch(faults.columns)).findings
    assert findings["rule"].tolist() == [*["experiment"] * 2, *["counter"] * 2, "strided_access"]
    assert findings["evidence"].tolist() == [*["measured"] * 2, *["counters"] * 2, "estimated"]


def test_a_damaged_build_costs_only_the_findings_that_read_it():
    whole = with_call(launch(faults.one_stage), grid=(1, 1, 1))
    choose = random.Random(0)

    def damaged(text):
        words = text.split(" ")
        for _ in range(len(words) // 20):
            words[choose.randrange(len(words))] = choose.choice([*words[:400], "", "\n", "9" * 5000])
        return " ".join(words)

    profile = slow(whole)
    for _ in range(15):
        builds = data_of(profile).tables.builds.astype(object)
        builds = builds.assign(ttgir=builds["ttgir"].map(damaged), assembly=builds["assembly"].map(damaged))
        builds = builds.astype(data_of(profile).tables.builds.dtypes.astype(str).to_dict())
        assert found(staged.changed(profile, builds=builds), "few_programs") is not None


def test_a_constexpr_that_differs_only_between_ranks_is_not_recompiling(tmp_path):
    for rank in range(2):
        one = slow(
            launch(faults.skipped_elements, rank > 0), preparation=compiles(1, 1, kernel="scale_kernel")
        )
        tables = {name: getattr(data_of(one).tables, name) for name in ("launches", "preparation")}
        tables = {name: table.assign(rank=table["rank"] + rank) for name, table in tables.items()}
        staged.changed(one, {"rank": rank}, **tables).save(tmp_path / f"{rank}.tscope")
        assert found(one, "recompiling") is None
    assert found(ts.load(tmp_path / "*.tscope"), "recompiling") is None


def test_a_gap_is_held_against_the_kernel_before_it_on_its_own_device():
    profile = staged.profile([launch(faults.few_programs, True)] * 100, [1.0, 40.0] * 50)
    two = profile.launches.assign(device=pd.array([0, 1] * 50), idle_before_us=[0.5, 30.0] * 50)
    assert found(staged.changed(profile, launches=two), "launch_bound") is None


def test_a_binary_that_an_earlier_profile_had_gets_the_lines_of_todays_file():
    path = Path(kernels.__file__).with_name("matmul.tscope")
    before, data = ts.load(path), data_of(ts.load(path))
    codes = [kernel.code for kernel in Evidence(data_of(before)).kernels()]
    assert codes == [kernel.code for kernel in Evidence(data).kernels()]
    data.tables.sources["file"] = pd.Categorical(["moved.py"] * len(data.tables.sources))
    assert {each.location.file for each in next(Evidence(data).kernels()).code.accesses} == {"moved.py"}
