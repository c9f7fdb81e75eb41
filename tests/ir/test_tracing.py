"""The tracing twin's rewrites, compiled for GPUs that need not be there."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
import triton.profiler.language as pl
from triton._C.libtriton import passes
from triton._C.libtriton import proton as dialect
from triton.profiler.flags import flags

from tests.support import traced_kernels as traced
from tests.support.corpus import gluon
from tests.support.offline import SM90, TARGETS, compile_for, gallery_kernel
from tritonscope.capture.collectors.tracing.traced_binary import TracedBinary
from tritonscope.compat import compiler, proton
from tritonscope.errors import Unsupported
from tritonscope.ir.memory import written_arguments
from tritonscope.ir.parser import parse
from tritonscope.ir.tracing.kinds import SPECIALISE
from tritonscope.ir.tracing.records import Mark
from tritonscope.ir.tracing.sampling import can_be_sampled, on_sample
from tritonscope.ir.tracing.thinning import share_boundaries
from tritonscope.trace.mode import Mode
from tritonscope.trace.sample import Sample
from tritonscope.trace.sizing import Buffer, BufferPlan

FLOATS, HALVES = torch.empty(64), torch.empty(64, dtype=torch.float16)
WORK = ("wgmma.mma_async", "cp.async.cg", "cp.async.bulk.tensor", "ex2.approx", ".global.v4")


def binary_of(kernel, level="ops", mode=None):
    return TracedBinary(kernel, level, Mode.parse(mode))


def require_ids(binary, twin):
    """Proton numbers the scopes after these passes, which can fold branches and move blocks."""
    module = compiler._parse(twin.asm["ttgir"], twin)
    module = compiler._run(module, passes.convert.add_scf_to_cf, passes.gluon.add_inliner)
    names = dict(dialect.get_scope_id_names(module))
    assert names == {number: str(number) for number in range(len(binary.twin.scopes))}


def compiled(binary, *, shared=False, warps=None):
    """Also checks that the twin has its records, under the ids that we expect."""
    plan = BufferPlan(Buffer(shared, 64, warps or tuple(binary.twin.roles)), Sample(1, 1))
    twin = binary.compile(plan, (1, 1, 1)).traced
    require_ids(binary, twin)
    return twin


def outline(binary):
    return [" " * scope.depth + scope.name.partition(":")[0] for scope in binary.twin.scopes]


def work_in(kernel):
    return [kernel.asm["ptx"].count(instruction) for instruction in WORK]


@functools.cache
def specialised(name):
    if name == "gluon":
        launch = gluon.gluon_warp_specialised_matmul()
        return compile_for(launch.kernel, *launch.args)
    return compile_for(traced.specialised_matmul, *[HALVES] * 3, 256, target=TARGETS[name], num_stages=2)


@pytest.mark.parametrize(("name", "shared"), [("add", True), ("matmul", False), ("attention", True)])
def test_a_twin_compiles_with_the_kernels_own_schedule(name, shared):
    kernel = gallery_kernel(name)
    twin = compiled(binary_of(kernel), shared=shared)
    assert (twin.metadata.shared > kernel.metadata.shared) == shared
    assert "%clock" in twin.asm["ptx"]
    assert work_in(twin) == work_in(kernel)


def test_a_pipelined_loop_keeps_the_issue_of_work_apart_from_the_wait_for_it():
    phases, ops = (binary_of(gallery_kernel("matmul"), level) for level in ("phases", "ops"))
    assert (outline(phases), phases.twin.records_per_warp) == (["prologue", "loop", "epilogue"], 6)
    assert outline(ops)[:7] == ["prologue", " load", "loop", " wait", " mma", " wait", " load"]
    assert ops.twin.records_per_warp is None


def test_a_persistent_tma_kernel_has_a_loop_in_a_loop():
    binary = binary_of(compile_for(traced.persistent_matmul, *traced.matmul_arguments(128)))
    assert {"loop", " loop", "  load", "  wait", "  mma", " store"} <= set(outline(binary))
    twin = compiled(binary)
    assert work_in(twin) == work_in(binary.kernel)
    assert twin.metadata.tensordesc_meta == binary.kernel.metadata.tensordesc_meta


@pytest.mark.parametrize("mode", [None, "default:optimizations=sched_stores"])
def test_a_flattened_loop_shows_its_tiles_stores_and_no_scope_that_was_pulled_apart(mode):
    binary = binary_of(compile_for(traced.flattened_matmul, *traced.matmul_arguments(512)), mode=mode)
    in_main_loop = outline(binary)[outline(binary).index("  mma") :]
    assert "  store" in in_main_loop
    assert "author" not in {scope.kind for scope in binary.twin.scopes}
    assert binary.notes[0].endswith("left out: 'tile'")
    compiled(binary)


@triton.jit
def halvings(value):
    count = 0
    while value > 1:
        value //= 2
        count += 1
    return count


@pytest.mark.parametrize(("work", "runs"), [("hash", ["math"]), ("loop in a map", ["math"]), ("address", [])])
def test_integer_work_is_math_unless_it_is_for_an_address(work, runs):
    @triton.jit
    def integers(x, WORK: tl.constexpr):
        offsets = tl.arange(0, 128)
        values = tl.load(x + offsets * 3)
        if WORK == "hash":
            values = tl.randint(7, values)
        elif WORK == "loop in a map":
            values = tl.map_elementwise(halvings, values)
        else:
            offsets = (values ^ 5) % 128
        tl.store(x + offsets, values, offsets + 1 < 99)

    binary = binary_of(compile_for(integers, FLOATS.int(), work))
    assert [scope.kind for scope in binary.twin.scopes] == ["phase", "load", *runs, "store"]
    compiled(binary)


def test_a_causal_mask_makes_no_run_of_its_own():
    assert outline(binary_of(gallery_kernel("attention")))[:4] == ["prologue", " load", "loop", " wait"]


def test_gluons_scopes_need_no_set_up_and_leave_none():
    kernel, record = compile_for(traced.scoped_gluon, FLOATS, FLOATS), pl.record
    binary = binary_of(kernel)
    assert outline(binary) == ["body", " copy", "  fetch", "   load", "  store"]
    assert compiled(binary).asm["ptx"].count("%clock;") == 10
    assert (pl.record, flags.instrumentation_on, binary.changed_schedule) == (record, False, False)
    assert "%clock" not in compile_for(traced.scoped_gluon, FLOATS, FLOATS).asm["ptx"]


def test_another_threads_compile_gets_neither_scopes_nor_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    lowering = proton.Lowering(shared=True, size=1024)
    with proton.lowered_by(lowering, SM90), proton.authors_scopes(), ThreadPoolExecutor() as pool:
        theirs = pool.submit(compile_for, traced.scoped_gluon, FLOATS, FLOATS).result()
        ours = compile_for(traced.scoped_gluon, HALVES, HALVES)
    assert ["%clock" in each.asm["ptx"] for each in (theirs, ours)] == [False, True]


def test_a_static_print_is_not_repeated(tmp_path, monkeypatch, capsys):
    @triton.jit
    def talkative(x):
        tl.static_print("compiling")
        with pl.scope("write"):
            tl.store(x, 1.0)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled(binary_of(compile_for(talkative, FLOATS)))
    assert capsys.readouterr().out == "compiling\n"


def test_unpaired_scopes_are_left_out_and_overlapping_ones_kept():
    binary = binary_of(compile_for(traced.badly_scoped, FLOATS, 3), "phases")
    assert outline(binary) == ["prologue", "loop", "epilogue", " first", "  overlapping"]
    assert binary.notes[0].endswith("left out: 'never entered', 'entered each pass'")
    compiled(binary)


def test_scopes_that_change_the_schedule_are_found_out():
    @triton.jit
    def hoistable(x, out, passes):
        total = 0.0
        for _ in range(passes):
            with pl.scope("fetch"):
                total += tl.load(x)
        tl.store(out, total)

    assert binary_of(compile_for(hoistable, FLOATS, FLOATS, 3)).changed_schedule
    assert not binary_of(compile_for(traced.scoped_sum, FLOATS, FLOATS, 3)).changed_schedule


def test_scopes_that_do_not_compile_cost_only_themselves():
    @triton.jit
    def numbered(x):
        with pl.scope(7):
            tl.store(x, 1.0)

    kernel = compile_for(numbered, FLOATS)
    assert outline(binary := binary_of(kernel)) == ["body", " store"]
    assert "scopes of its own are left out" in binary.notes[0]
    with pytest.raises(Unsupported, match="does not compile from source"):
        binary_of(kernel, "scopes")


@triton.jit
def write_one(first, second):
    tl.store(first, 1.0)


def test_a_twin_is_never_made_from_source_that_has_changed(monkeypatch):
    @triton.jit
    def caller(first, second):
        with pl.scope("write"):
            write_one(first, second)

    @triton.jit
    def write_other(first, second):
        tl.store(second, 1.0)

    kernel = compile_for(caller, FLOATS, FLOATS)
    monkeypatch.setitem(globals(), "write_one", write_other)  # as when its cell is edited and run again
    binary = binary_of(kernel)
    twin = parse(binary.twin.ttgir).kernel
    stores = [op.operands[0] for op in twin.walk() if op.name == "tt.store"]
    assert stores == twin.blocks[0].arguments[:1]
    assert "its source has changed" in binary.notes[0]


def test_scopes_survive_pipelining_and_are_noted_where_specialisation_drops_them():
    pipelined = binary_of(compile_for(traced.scoped_matmul, *[HALVES] * 3, 9), "scopes")
    assert outline(pipelined) == ["entry", "fetch", "multiply", "exit"]
    binary = binary_of(compile_for(traced.scoped_specialised, *[HALVES] * 3, 256, num_stages=2))
    assert (binary.notes[0].endswith("(the compiler drops them)"), binary.mode.shared) == (True, False)


def test_a_kernel_that_proton_instrumented_can_be_counted_but_not_traced(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with proton.lowered_by(proton.Lowering(shared=True, size=1024), SM90), proton.authors_scopes():
        kernel = compile_for(traced.scoped_sum, FLOATS, FLOATS, 3)
    assert written_arguments(compiler.countable_ttir(kernel)) == {1}
    with pytest.raises(Unsupported, match="already instrumented"):
        binary_of(kernel)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("gluon", {"mma+store": [0, 1, 2, 3], "load": [6]}),
        ("sm_90", {"load": [0, 1, 2, 3], "mma+store": [*range(4, 12)]}),
        ("sm_100", {"store": [0, 1, 2, 3], "load": [4, 5], "mma": [6]}),
    ],
)
def test_specialised_warps_have_roles_and_loops_of_their_own(name, roles):
    binary = binary_of(specialised(name))
    assert binary.twin.roles == {warp: role for role, warps in roles.items() for warp in warps}
    assert outline(binary).count("loop") == 2 + (name == "sm_90")
    assert work_in(compiled(binary, shared=name == "gluon")) == work_in(binary.kernel)


@pytest.mark.parametrize("name", ["gluon", "sm_90", "sm_100"])
def test_workers_are_numbered_as_triton_numbers_them(name):
    kernel = specialised(name)
    module = compiler._run(
        compiler._parse(kernel.asm["ttgir"], kernel), passes.ttgpuir.add_allocate_warp_groups
    )
    op = next(op for op in parse(compiler._generic(module)).kernel.walk() if op.name == SPECIALISE)
    partitions = op.regions[1][0].ops[0].regions
    layout = zip(op.integers("warpGroupStartIds"), op.integers("partitionNumWarps"), partitions, strict=True)
    working = {warp for first, size, body in layout if body[0].ops[1:] for warp in range(first, first + size)}
    assert set(binary_of(kernel).twin.roles) == {0, 1, 2, 3} | working


def test_what_proton_passes_to_workers_overwrites_nothing():
    ptx = compiled(binary_of(compile_for(traced.two_writers, FLOATS))).asm["ptx"]
    stores = re.findall(r"st\.shared(?:\.v(\d))?\.b(\d+)\s+\[global_smem\+?(\d*)\]", ptx)
    # The last store tells the workers to exit, and the first tells them where to go.
    spans = [range(int(at or 0), int(at or 0) + int(n or 1) * int(bits) // 8) for n, bits, at in stores[:-1]]
    written = [byte for span in spans for byte in span]
    assert len(set(written)) == len(written) > 16


def test_runs_outside_loops_merge_first_and_no_more_than_must():
    binary = binary_of(compile_for(traced.unrolled, FLOATS, 3, 130))
    assert len(binary.twin.scopes) == 256
    assert outline(binary)[-6:] == [" store", " load", " mixed", "loop", " load", " store"]
    assert "merged into scopes of kind mixed" in binary.notes[0]
    assert compiled(binary).asm["ptx"].count("%clock;") == 512


def test_past_all_merging_the_authors_scopes_are_the_last_to_go():
    @triton.jit
    def many(x):
        for index in tl.static_range(260):
            with pl.scope("one"):
                tl.store(x + index, 1.0)

    binary = binary_of(compile_for(many, FLOATS))
    assert outline(binary) == ["one"] * 256
    assert binary.notes == ["it needs 521 scopes and the limit is 256, so 265 scopes are left out"]


def unrecorded_runs(kernel):
    scopes = binary_of(kernel, mode="default:optimizations=share_boundaries").twin.scopes
    return [each.then.kind for each in scopes if each.then]


@pytest.mark.parametrize(("where", "expected"), [("nowhere", ["store"]), ("first", []), ("last", [])])
def test_a_loops_last_run_keeps_its_records_if_other_work_comes_before_the_next(where, expected):
    @triton.jit
    def nested(x, passes, WHERE: tl.constexpr):
        for outer in range(passes):
            if WHERE == "first":
                tl.device_assert(outer < 1000)
            for inner in range(passes):
                tl.store(x + inner, 1.0)
            tl.store(x + outer, tl.load(x + outer + 1, volatile=True))
            if WHERE == "last":
                tl.device_assert(outer < 1000)

    assert (
        unrecorded_runs(compile_for(nested, FLOATS, 3, where, debug=True, sanitize_overflow=False))
        == expected
    )


def test_no_run_reaches_over_one_that_is_left_out():
    load, store, left_out = (Mark(kind, kind, None, 1) for kind in ("load", "store", "math"))
    store.ends_a_pass, left_out.is_recorded = True, False
    share_boundaries([[left_out], [load, store]])
    assert (store.is_recorded, load.then) == (True, None)


def test_each_mode_gets_a_binary_of_its_own():
    kernel = compile_for(traced.repeat, FLOATS, FLOATS, 3)
    names = ("", "clock32", "sched_stores", "share_boundaries")
    ptx = [compiled(binary_of(kernel, mode=f"mma:optimizations={name}")).asm["ptx"] for name in names]
    ptx += [
        compiled(binary_of(kernel), warps=(1, 2, 3)).asm["ptx"],
        compiled(binary_of(kernel), shared=True).asm["ptx"],
    ]
    assert len(set(ptx)) == 6
    assert ["%clock_hi" in each for each in ptx[:2]] == [True, False]
    assert ptx[3].count("%clock;") < ptx[0].count("%clock;")


@pytest.mark.parametrize(
    ("enum", "usual", "refused"), [("BUFFER_STRATEGY", "CIRCULAR", "FLUSH"), ("GRANULARITY", "WARP", "CTA")]
)
def test_triton_still_cannot_compile_what_the_mode_refuses(enum, usual, refused, monkeypatch):
    kernel, add = compile_for(traced.where_am_i, FLOATS), dialect.add_convert_proton_to_protongpu
    usual, refused = (getattr(getattr(dialect, enum), each) for each in (usual, refused))

    def swapped(*args):
        add(*(refused if type(each) is type(usual) and each == usual else each for each in args))

    monkeypatch.setattr(dialect, "add_convert_proton_to_protongpu", swapped)
    with pytest.raises(RuntimeError):
        compiled(binary_of(kernel), warps=(2,))


def test_a_sample_keeps_the_kernels_wide_accesses():
    binary = binary_of(gallery_kernel("matmul"), "phases")
    runnable = binary.compile(BufferPlan(Buffer(False, 8, (0,)), Sample(64, 1 << 32)), (1 << 20, 1 << 12, 1))
    assert work_in(runnable.traced) == work_in(runnable.untraced) == work_in(binary.kernel)
    assert runnable.grid == (64, 1, 1)


def test_a_sample_folds_no_branch_on_the_grid_so_its_scopes_keep_their_ids():
    @triton.jit
    def split(x, passes):
        if tl.num_programs(0) == 1 or tl.program_id(1) > 0:
            for index in range(passes):
                tl.store(x + index, 1.0)
        for index in range(passes):
            tl.store(x + index, 2.0)

    binary = binary_of(compile_for(split, FLOATS, 3))
    require_ids(
        binary, binary.compile(BufferPlan(Buffer(False, 8, (0,)), Sample(64, 999)), (999, 1, 1)).traced
    )


@pytest.mark.parametrize(("way", "expected"), [("spins", False), ("takes a ticket", False), ("adds", True)])
def test_programs_that_may_depend_on_each_other_are_not_sampled(way, expected):
    @triton.jit
    def chained(x, WAY: tl.constexpr):
        program = tl.program_id(0)
        if WAY == "spins":
            while tl.load(x + program, cache_modifier=".cv") == 0:
                tl.debug_barrier()
        if WAY == "takes a ticket":
            program = tl.atomic_add(x, 1).to(tl.int32)
        tl.atomic_add(x + program + 1, 1)

    assert can_be_sampled(compiler.countable_ttir(compile_for(chained, FLOATS, way))) == expected


def test_no_sample_is_made_of_a_kernel_that_reads_its_id_from_the_hardware():
    @triton.jit
    def raw(x):
        tl.store(x + tl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", [], tl.int32, True, 1), 1.0)

    with pytest.raises(Unsupported, match="reads their ids from the hardware"):
        on_sample(compiler.final_ttgir(compile_for(raw, FLOATS)), (9, 1, 1), Sample(2, 9))


def test_the_twin_for_gfx942_holds_its_records():
    kernel = gallery_kernel("matmul", TARGETS["gfx942"])
    binary = binary_of(kernel, mode="default:optimizations=sched_barriers")
    assert {" load", " mma", " store"} <= set(outline(binary))
    assembly = compiled(binary, shared=True).asm["amdgcn"]
    assert assembly.count("s_memtime") >= 2 * len(binary.twin.scopes)
    assert "v_mfma" in assembly
    assert assembly.count("sched_barrier") > kernel.asm["amdgcn"].count("sched_barrier")


def test_a_global_buffer_on_gfx942_needs_triton_3_7():
    binary = binary_of(compile_for(traced.scoped_sum, FLOATS, FLOATS, 3, target=TARGETS["gfx942"]), "scopes")
    if triton.__version__.startswith("3.6."):
        assert binary.mode.shared
        with pytest.raises(Unsupported, match="buffer_type=global"):
            compiled(binary)
    else:
        assert "s_memtime" in compiled(binary).asm["amdgcn"]
