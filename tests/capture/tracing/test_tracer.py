"""From a launch to a profile's tables: the real twins, compiled, with their TTIR or TTGIR run on the host."""

import dataclasses
import pickle

import pytest
import torch
import triton
import triton.language as tl
from triton.profiler.flags import flags

import tritonscope as ts
from tests.support import cases
from tests.support import traced_kernels as kernels
from tests.support.inductor import Inductor
from tests.support.inductor import run as run_tuned
from tests.support.standin import column, fresh
from tests.support.tracing_machine import PROGRAM_CYCLES, RECORD_CYCLES, TracingStandIn
from tritonscope.capture.collectors.tracing import allowance, tracer
from tritonscope.trace.mode import LIGHT

pytestmark = pytest.mark.no_gpu


@pytest.fixture
def device(monkeypatch):
    yield TracingStandIn(monkeypatch)
    TracingStandIn.forget()


def traced(kernel, grid, *args, trace=True, **options):
    with ts.profile(trace=trace, count=False, **options) as profile:
        fresh(kernel)[grid](*args)
    return profile


def outline(profile, program=0, launch=0):
    """One warp's scopes, indented by depth, and without their line numbers."""
    rows = profile.scopes.query(f"launch == {launch} and program == {program} and warp == 0")
    return [" " * row.depth + row.scope.partition(":")[0] for row in rows.itertuples()]


def note(profile):
    return profile.launches["note"][0].removeprefix("not counted: counting is off").removeprefix("; ")


def floats():
    return torch.ones(1024), torch.zeros(1024)


def test_the_authors_scopes_nest_with_ours(device):
    profile = traced(kernels.scoped_sum, (2,), *floats(), 2, trace="phases")
    passes = ["  pass", '   the "fetch"'] * 2
    assert outline(profile) == ["prologue", "all passes", " prologue", " loop", *passes, "epilogue", " write"]
    assert profile.scopes.query("scope == 'pass'")["source"].eq('with pl.scope("pass"):').all()
    assert (note(profile), column(profile, "trace_slowdown")) == ("", [1])


def test_the_authors_scopes_alone_are_still_placed_from_the_programs_entry(device):
    profile = traced(kernels.scoped_sum, (2,), *floats(), 2, trace="scopes")
    assert outline(profile) == ["all passes", *[" pass", '  the "fetch"'] * 2, "write"]
    starts = profile.scopes.groupby("program")["start_us"].min() * 1e3
    assert starts.tolist() == pytest.approx([2 * RECORD_CYCLES, PROGRAM_CYCLES + 2 * RECORD_CYCLES])
    assert profile.traces["tail_us"].isna().all()
    with pytest.raises(ts.TritonscopeError, match="only the author's scopes"):
        profile.fill(0)


def test_a_scope_that_an_early_return_leaves_open_is_not_a_row(device):
    profile = traced(kernels.scoped_early_return, (4,), torch.zeros(4), 2, trace="scopes")
    assert (outline(profile, 1), outline(profile, 2)) == (["to the end", " write"], [])
    assert profile.warp_time["cycles"].isna().tolist() == [False] * 8 + [True] * 8


def test_a_branch_has_its_own_phases_and_runs(device):
    profile = traced(kernels.every_other_pass, (3,), *floats(), 3)
    loop = [" loop", *["  load", "  math", "  store"] * 2]
    assert outline(profile) == [
        "prologue",
        "branch",
        " prologue",
        "  load",
        *loop,
        " epilogue",
        "  math",
        "  store",
    ]
    assert outline(profile, 2) == ["prologue", "branch"]


def test_a_loop_on_another_path_is_not_before_or_after(device):
    @triton.jit
    def two_paths(x, passes):
        if tl.program_id(0) == 0:
            for index in range(passes):
                tl.store(x + index, 1.0)
            tl.store(x + 9, 1.0)
            return
        first = tl.load(x)
        for index in range(passes):
            tl.store(x + index + 1, first)

    profile = traced(two_paths, (2,), torch.zeros(16), 3, trace="phases")
    assert outline(profile, 0)[-2:] == ["loop", "epilogue"]
    assert outline(profile, 1) == ["prologue", "prologue", "loop"]


def test_a_kernel_with_no_scopes_runs_and_is_timed_with_the_reason(device):
    x, out = floats()
    profile = traced(kernels.repeat, (1,), x, out, 2, trace="scopes")
    assert note(profile) == "not traced: it has no pl.scope of its own, and the level is scopes"
    assert (out.sum(), column(profile, "duration_us")) == (256, [1])


def optimizations(device):
    return [set(device.lowerings[kernel].optimizations) for kernel, _ in device.twins_run]


def test_the_default_has_the_scopes_of_a_named_mode_from_fewer_records(device):
    light, named = (
        traced(kernels.every_other_pass, (1,), *floats(), 3, mode=mode) for mode in (None, "default")
    )
    assert outline(light) == outline(named)
    assert light.warp_time["cycles"][0] < named.warp_time["cycles"][0]
    assert (optimizations(device)[0], optimizations(device)[-1]) == (LIGHT.optimizations, set())
    assert (light.meta["mode"], named.meta["mode"]) == (None, "default")


@pytest.mark.parametrize("mode", [None, "default:optimizations=clock32"])
def test_a_program_that_outlasts_the_short_clock_gets_the_long_one_or_a_warning(device, monkeypatch, mode):
    monkeypatch.setattr("tests.support.tracing_machine.RECORD_CYCLES", 200_000_000)
    profile = traced(cases.increment, (1,), *floats(), 128, mode=mode)
    assert ("clock32" in optimizations(device)[-1]) == ("clock32" in note(profile)) == bool(mode)


def test_a_buffer_grows_to_the_trip_count(device):
    profile = traced(kernels.repeat, (1,), *floats(), 350, mode="default")
    assert (note(profile), profile.scopes["kind"].value_counts()["store"]) == ("", 4 * 350)
    sizes = [device.lowerings[twin].size // (4 * 8) for twin, _ in device.twins_run]
    assert (sizes, len(profile.launches)) == ([2048, 2048, 4096, 4096], 1)


def test_past_its_size_a_buffer_counts_what_each_warp_dropped(device):
    profile = traced(kernels.repeat, (1,), *floats(), 100, mode="default:buffer_size=1024")
    assert profile.warps["dropped_records"].tolist() == [2 + 2 + 6 * 100 - 32] * 4
    assert outline(profile)[-3:] == [" load", " math", " store"]
    assert note(profile).endswith("2,288 records are lost (see `warps`), so its totals are partial")
    assert (profile.traces["partial"][0], profile.meta["mode"]) == (True, "default:buffer_size=1024")


def test_a_grid_past_the_budget_runs_a_sample_with_its_own_ids(device, monkeypatch):
    device.device = dataclasses.replace(device.device, sms=2, programs_per_sm=2)
    out, kept, copies = torch.zeros(30 * 20 * 5, dtype=torch.int32), [], tracer.Copies
    monkeypatch.setattr(tracer, "Copies", lambda *args: kept.append(copies(*args)) or kept[0])
    profile = traced(kernels.where_am_i, (30, 20, 5), out, scratch_mb=1, mode="default:buffer_size=512")

    programs = profile.warps["program"].unique().tolist()
    assert programs == [*range(32), *range(2968, 3000)]
    replayed = kept[0]._pairs[0][0].view(torch.int32)
    assert replayed.nonzero().ravel().tolist() == programs
    assert replayed[programs].equal(out[programs])
    assert "a sample of 64 of its 3,000 programs" in note(profile)
    # The slowdown compares the same programs.
    runs = [(grid, twin.metadata.profile_scratch_size > 0) for twin, grid in device.twins_run]
    assert runs[1:] == [((64, 1, 1), False), ((64, 1, 1), True)]


def test_programs_that_take_tickets_are_not_sampled(device):
    counter, out = torch.zeros(1, dtype=torch.int32), torch.zeros(300, dtype=torch.int32)
    profile = traced(cases.take_ticket, (300,), counter, out, scratch_mb=1, mode="default:buffer_size=4096")
    assert "its programs, which may depend on each other, need over 1 MiB" in note(profile)
    assert (counter.item(), device.twins_run) == (300, [])


def test_the_mode_chooses_warps(device):
    mode = "default:sampling_strategy=selective:sampling_options=3,0,9"
    profile = traced(kernels.repeat, (2,), *floats(), 3, mode=mode)
    assert (profile.warps["warp"].tolist(), set(profile.scopes["warp"])) == ([0, 3, 0, 3], {0, 3})
    assert "its 4 warps (0, 3), as the mode asks" in note(profile)
    assert "warps that it does not run (9)" in note(profile)


def test_shared_boundaries_give_the_same_scopes_from_fewer_records(device):
    usual = traced(kernels.repeat, (2,), *floats(), 3).scopes
    cheap = traced(kernels.repeat, (2,), *floats(), 3, mode="default:optimizations=share_boundaries").scopes
    columns = ["program", "warp", "scope", "kind", "depth", "line"]
    assert cheap[columns].equals(usual[columns])
    runs = cheap.query("depth == 1 and program == 1 and warp == 2")
    steps = runs[["start_clock", "start_us"]].diff().dropna()
    assert runs["cycles"].eq(RECORD_CYCLES - 7).all()
    assert runs["duration_us"].tolist() == pytest.approx(runs["cycles"] / 1e3)
    assert set(cheap.query("scope.str.startswith('loop')")["cycles"] % RECORD_CYCLES) == {0}
    assert (steps["start_clock"] / RECORD_CYCLES).tolist() == [1, 1, 2, 1, 1, 2, 1, 1]
    assert steps["start_us"].tolist() == pytest.approx(steps["start_clock"] / 1e3)


@pytest.mark.parametrize("more", ["", ",time_shift"])
def test_a_loops_last_run_ends_with_the_next_pass_or_with_the_loop(device, more):
    mode = f"default:optimizations=share_boundaries{more}"
    scopes = traced(kernels.copy_again, (2,), *floats(), 3, mode=mode).scopes.query(
        "program == 1 and warp == 2"
    )
    loop, runs = scopes[scopes["scope"].str.startswith("loop")], scopes.query("depth == 1")
    assert runs["kind"].tolist() == ["load", "store"] * 3
    assert set(runs["cycles"]) == {RECORD_CYCLES - 7}
    assert loop["cycles"].item() == 7 * (RECORD_CYCLES - 7 * ("time_shift" in more))


def test_time_shift_takes_off_what_the_records_cost(device):
    scopes = traced(kernels.repeat, (2,), *floats(), 3, mode="default:optimizations=time_shift").scopes
    assert set(scopes.query("depth == 1")["cycles"]) == {RECORD_CYCLES - 7}
    assert set(scopes.query("scope.str.startswith('loop')")["cycles"]) == {19 * (RECORD_CYCLES - 7)}


def test_only_the_first_of_several_traced_launches_waits(device):
    (x, out), kernel, waits = floats(), fresh(kernels.repeat), []
    with ts.profile(trace=True, trace_launches=3, count=False) as profile:
        for passes in (3, 2, 4, 3):
            kernel[(2,)](x, out, passes)
            waits.append(device.waits)
    assert len(set(waits)) == 1
    assert column(profile, "traced") == column(profile, "perturbed") == [True, True, True, False]
    assert [outline(profile, launch=each).count(" store") for each in range(3)] == [3, 2, 4]


def test_only_the_winner_of_an_autotuner_is_traced(device):
    tuned = triton.autotune([triton.Config({}, num_warps=each) for each in (2, 4)], [])(fresh(kernels.repeat))
    with ts.profile(trace="phases", count=False) as profile:
        tuned[(2,)](*floats(), 3)
    assert (column(profile, "traced"), len(device.twins_run)) == ([True], 2)
    assert len(profile.warps) == 2 * tuned.best_config.num_warps


def test_one_of_inductors_kernels_is_traced_even_from_its_disk_cache(device, monkeypatch, tmp_path):
    inductor = Inductor(device, monkeypatch, tmp_path)
    built = inductor.tuner(128)
    built.precompile(warm_cache_only=True)
    built.prepare_for_pickle()
    tuner = pickle.loads(pickle.dumps(built))
    tuner.precompile(reload_kernel=lambda: inductor.tuner(128))
    with ts.profile(trace=True, count=False) as profile:
        run_tuned(tuner)
    assert (note(profile), column(profile, "origin")) == ("", ["inductor"])
    assert outline(profile, 2) == ["body", " load", " math", " store"]


def test_new_spills_and_lost_occupancy_are_warned_of(device, monkeypatch):
    def launch(kernel, *args):
        if kernel in device.lowerings:
            kernel.n_regs, kernel.n_spills = 255, 6
        TracingStandIn.launch(device, kernel, *args)

    monkeypatch.setattr(device, "launch", launch)
    with pytest.warns(ts.TritonscopeWarning, match="The trace of where_am_i is distorted: tracing raised"):
        profile = traced(kernels.where_am_i, (300,), torch.zeros(300, dtype=torch.int32))
    assert column(profile, "trace_distortion") == [
        "tracing raised spills from 0 to 6; tracing cut the programs on an SM from 16 to 2"
    ]


def test_under_protons_own_instrumentation_a_launch_is_timed_but_not_traced(device, monkeypatch):
    monkeypatch.setattr(flags, "instrumentation_on", True)
    monkeypatch.setattr(flags, "profiling_on", True)
    profile = traced(kernels.repeat, (1,), *floats(), 3)
    assert note(profile) == "not traced: Proton's own instrumentation is running"
    assert (column(profile, "duration_us"), device.twins_run) == ([1], [])


@triton.jit
def chase(links, out):
    at = 0
    while tl.load(links + at, cache_modifier=".cv") != 0:
        at = tl.load(links + at)
    tl.store(out, at)


@pytest.mark.parametrize("count", [False, True])
def test_a_loop_on_memory_is_traced_only_if_its_bounded_twin_has_ended(device, monkeypatch, count):
    monkeypatch.setattr("tritonscope.ir.waits.MOST_PASSES", 256)
    for steps, ends in ((3, True), (1000, False)):
        links = torch.arange(1, steps + 2, dtype=torch.int32) % (steps + 1)
        with ts.profile(trace=True, count=count) as profile:
            fresh(chase)[(1,)](links, out := cases.ints(0))
        assert out.item() == steps
        assert column(profile, "traced") == [ends]
        assert ends or "might wait for ever" in note(profile)


def test_traces_stop_at_the_profiles_budget_and_each_kernel_still_gets_one(device, monkeypatch):
    monkeypatch.setattr(allowance, "SCOPES_PER_MIB", 1)
    many, other, (x, out) = fresh(cases.increment), fresh(cases.strided_copy), floats()
    warned = pytest.warns(
        ts.TritonscopeWarning, match="budget of 256 scopes, so 2 launches .* 2 of increment"
    )
    with warned, ts.profile(trace=True, count=False) as profile:
        for programs in (8, 7, 6, 5, 4):
            many[(programs,)](x, out, BLOCK=128)
        other[(1,)](x, out, 2, BLOCK=128)
    assert column(profile, "traced") == [True, True, True, False, False, True]
    assert "budget" in column(profile, "note")[3]
