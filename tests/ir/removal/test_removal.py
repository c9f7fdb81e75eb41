"""Removal twins, compiled for sm_90 with no GPU."""

import functools
import re
from collections import Counter

import pytest
import torch
from triton.tools.ragged_tma import create_ragged_descriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.support import removal_kernels as kernels
from tests.support.corpus import CASES
from tests.support.offline import TARGETS, compile_for, gallery_kernel
from tests.support.removal_kernels import label
from tritonscope.capture.collectors.experiments.removals import build, census_of
from tritonscope.compat import compiler, overriding
from tritonscope.ir.parser import parse
from tritonscope.ir.removal import Subject, ops, survival
from tritonscope.model.experiments import WorkKind

FLOATS, INTEGERS = torch.empty(16, device="cpu"), torch.empty(16, dtype=torch.int32, device="cpu")
LARGE = 1 << 26


class Prepared:
    """A binary whose pointers lie in storages of their own, unless `storages` numbers some alike."""

    def __init__(self, kernel, storages=None, size=LARGE):
        self.kernel, ttgir = kernel, compiler.final_ttgir(kernel)
        count = sum(map(ops.leads_to_memory, parse(ttgir).kernel.blocks[0].arguments))
        starts = [each * LARGE for each in storages or range(count)]
        self.subject = Subject(ttgir, [(start, range(start, start + size)) for start in starts])
        self.removals = self.subject.removals()

    def labelled(self, *, possible=True):
        of_lines = [each for each in self.removals if each.line and each.is_possible == possible]
        return {(label(each.line), each.work.value) for each in of_lines}

    def find(self, work, name=None):
        found = (each for each in self.removals if each.work is work)
        return next(each for each in found if name is None or label(each.line) == name)

    def ptx(self, work, name=None):
        return build(self.kernel, self.subject, self.find(work, name)).kernel.asm["ptx"]

    def op_names(self, work):
        return [op.name for op in parse(self.subject.twin(self.find(work))[0]).kernel.walk()]


@functools.cache
def every_kind():
    return Prepared(compile_for(kernels.of_every_kind, FLOATS, INTEGERS, FLOATS, FLOATS, 7, 3))


@functools.cache
def from_gallery(name):
    return Prepared(gallery_kernel(name))


def from_corpus(name, target="sm_90", **more):
    launch = CASES[name].make()
    return Prepared(
        compile_for(launch.kernel, *launch.args, target=TARGETS[target], **launch.options), **more
    )


def test_each_kind_of_work_is_found_on_its_line_and_a_helper_counts_on_the_calling_one():
    found = {pair for pair in every_kind().labelled() if pair[1] != "layout"}
    assert found == {
        *(("values", "load"), ("values", "misses"), ("words", "load"), ("words", "misses")),
        *(("unpack", "integer"), ("convert", "conversion"), ("helper", "function"), ("divide", "division")),
        *(("mask", "mask"), ("double", "float64"), ("random", "integer"), ("scan", "reduction")),
        *(("product", "math"), ("sum", "reduction"), ("atomic", "atomic"), ("store", "store")),
    }
    assert "layout" in {work for _, work in every_kind().labelled()}
    assert every_kind().find(WorkKind.FUNCTION).what == "the tanh"


def test_a_helper_that_holds_a_loop_has_lines_of_its_own():
    prepared = Prepared(compile_for(kernels.with_a_loop_in_a_helper, FLOATS, FLOATS, 3))
    assert {("inner", "load"), ("inner", "math"), ("outer", "store")} <= prepared.labelled()


@pytest.mark.parametrize(
    "make",
    [
        every_kind,
        *(functools.partial(from_gallery, name) for name in ("attention", "softmax")),
        *(
            functools.partial(from_corpus, name)
            for name in ("dot_fp8", "early_return", "gluon_warp_specialised_matmul")
        ),
    ],
)
def test_every_twin_is_valid_ir(make):
    prepared = make()
    twins = [prepared.subject.twin(each)[0] for each in prepared.removals if each.is_possible]
    assert len(set(twins)) >= 4
    assert all(compiler._parse(each, prepared.kernel).verify() for each in twins)


MARKS = {
    "helper": r"ex2\.approx",
    "double": r"\.f64",
    "random": r"mul\.(hi|wide)\.u32",
    "atomic": r"\b(atom|red)\.",
}


@pytest.mark.parametrize(
    ("work", "name"),
    [(WorkKind.FUNCTION, "helper"), (WorkKind.FLOAT64, "double"), (WorkKind.ATOMIC, "atomic")],
)
def test_a_twin_lacks_its_own_work_and_has_the_rest(work, name):
    ptx = every_kind().ptx(work, name)
    assert {each for each, mark in MARKS.items() if re.search(mark, ptx)} == MARKS.keys() - {name}


def test_what_decides_an_address_or_a_loop_is_left_alone():
    prepared = Prepared(compile_for(kernels.steered_by_data, FLOATS, FLOATS, INTEGERS, FLOATS, 3))
    assert {name for name, _ in prepared.labelled(possible=False)} == {"index", "hash", "bound", "end"}
    assert {name for name, _ in prepared.labelled()} == {"gathered", "data", "store"}
    assert prepared.find(WorkKind.ALL_MEMORY).note == "some of it cannot be removed, and stays"
    assert {"math.sqrt", "tt.reduce", "arith.remsi"} <= set(prepared.op_names(WorkKind.ALL_MATH))
    assert "math.exp" not in prepared.op_names(WorkKind.ALL_MATH)


def test_an_index_is_followed_through_shared_memory():
    prepared = Prepared(compile_for(kernels.staged_picks, FLOATS, INTEGERS, FLOATS, 16))
    assert ops.LOCAL_LOAD in prepared.subject.ttgir
    assert "index" not in {name for name, _ in prepared.labelled()}


def test_a_store_is_left_alone_if_an_alias_of_it_is_read_back_as_an_index():
    kernel = compile_for(kernels.steered_by_data, FLOATS, FLOATS, INTEGERS, FLOATS, 3)
    assert Prepared(kernel, storages=[0, 1, 2, 2]).labelled() == set()


def test_what_picks_a_descriptor_or_bounds_a_functions_own_loop_is_left_alone():
    tiles = TensorDescriptor.from_tensor(torch.empty(64, 64, device="cpu"), [64, 64])
    for kernel in (
        compile_for(kernels.picks_a_descriptor, tiles, tiles, INTEGERS, tiles),
        compile_for(kernels.bessel, INTEGERS, FLOATS, FLOATS),
    ):
        assert ("steers", "load") in Prepared(kernel).labelled(possible=False)


def test_an_accumulator_that_also_decides_an_address_keeps_its_start():
    halves = FLOATS.half()
    prepared = Prepared(compile_for(kernels.steered_by_an_accumulator, halves, halves, FLOATS, FLOATS, 7))
    twin = parse(prepared.subject.twin(prepared.find(WorkKind.DOT))[0]).kernel
    made_by = {each: op.name for op in twin.walk() for each in op.results}
    (loop,) = (op for op in twin.walk() if op.name == "scf.for")
    # Triton may carry a second copy for the dot alone, and that one may start as noise.
    assert ops.CONSTANT in {made_by[each] for each in loop.operands if "64x64xf32" in each.type}


def test_a_tile_of_a_ragged_descriptor_is_not_moved():
    rows = create_ragged_descriptor(torch.empty(100, 8192, device="cpu"), [128, 64])
    prepared = Prepared(compile_for(kernels.ragged_rows, rows, FLOATS, 0, 100))
    assert ops.TMA_LOAD in prepared.subject.ttgir
    assert not any(each.cached for each in prepared.removals)


def test_a_buffer_that_a_copy_fills_keeps_its_room_once_its_reader_has_gone():
    prepared = Prepared(compile_for(kernels.gathers_during_a_copy, FLOATS, INTEGERS, FLOATS, FLOATS))
    twin = build(prepared.kernel, prepared.subject, prepared.find(WorkKind.STORE, "staged")).kernel
    assert twin.metadata.shared == prepared.kernel.metadata.shared


def test_no_atomic_of_a_lock_is_removed():
    atomics = [each for each in from_corpus("spin_lock").removals if each.work is WorkKind.ATOMIC]
    assert [each.is_possible for each in atomics] == [False, False]


def test_what_a_barrier_waits_for_stays():
    prepared = from_corpus("gluon_warp_specialised_matmul")
    assert prepared.find(WorkKind.LOAD).note == "not removed: a barrier waits for its bytes"
    waits = {"ttng.wait_barrier", "ttng.arrive_barrier", "ttng.barrier_expect", ops.TMA_LOAD}
    control, *others = (
        [name for name in prepared.op_names(work) if name in waits]
        for work in (WorkKind.CONTROL, WorkKind.ALL_MEMORY, WorkKind.ALL_DOTS)
    )
    assert set(control) == waits
    assert others == [control, control]
    assert "barrier" in from_corpus("gluon_tensor_memory_matmul", "sm_100").find(WorkKind.DOT).note


def test_the_moves_of_a_tile_go_with_the_work_that_they_served():
    def lost(work, name):
        ttgir = prepared.subject.twin(prepared.find(work, name))[0]
        assert compiler._parse(ttgir, prepared.kernel).verify()
        return Counter(prepared.op_names(WorkKind.CONTROL)) - Counter(
            op.name for op in parse(ttgir).kernel.walk()
        )

    halves = FLOATS.half()
    prepared = Prepared(compile_for(kernels.scaled_product, halves, halves, FLOATS, FLOATS, 16, 2.0))
    assert {ops.COPY, ops.LOCAL_ALLOC, ops.LOCAL_LOAD} <= lost(WorkKind.LOAD, "bias").keys()
    assert not lost(WorkKind.LOAD, "left")  # A dot's buffer is still filled, in the first passes.
    assert lost(WorkKind.DIVISION, "scale").keys() & {ops.COPY, ops.LOCAL_LOAD} == {ops.LOCAL_LOAD}
    assert ops.CONVERT in lost(WorkKind.STORE, "store")


def test_a_load_from_the_cache_keeps_its_vectors():
    def loads(work):
        return re.findall(
            r"ld\.global\S*", every_kind().ptx(work, None if work is WorkKind.CONTROL else "values")
        )

    assert "ld.global.v4.b32" in loads(WorkKind.CONTROL)
    assert loads(WorkKind.MISSES) == loads(WorkKind.CONTROL)


def test_each_row_of_a_gather_is_folded_from_its_own_address():
    """One row's fold, used for another, gives an address far outside the table."""
    prepared = Prepared(compile_for(kernels.picks_rows, FLOATS, INTEGERS, FLOATS, 128))
    ptx = prepared.ptx(WorkKind.MISSES, "picked")
    folds = [line for line in ptx.splitlines() if re.search(r"and\.b64.*, -?20971\d\d;", line)]
    assert len(folds) >= ptx.count("ld.global.v4.b32") == 32


@pytest.mark.parametrize(("size", "window"), [(LARGE, 2 << 20), (3 << 20, 256 << 10), (1 << 19, None)])
def test_the_window_of_a_cached_load_lies_within_its_tensor(size, window):
    prepared = Prepared(every_kind().kernel, size=size)
    if window:
        assert f"value = {window - 1} : i64" in prepared.subject.twin(prepared.find(WorkKind.MISSES))[0]
    else:
        assert WorkKind.MISSES not in {each.work for each in prepared.removals}


def test_the_machine_code_shows_whether_more_vanished():
    prepared = from_gallery("softmax")
    kernel, subject = prepared.kernel, prepared.subject
    control = census_of(build(kernel, subject, prepared.find(WorkKind.CONTROL)).kernel)
    ttgir, survivors = subject.twin(prepared.find(WorkKind.STORE))
    assert survival.vanished(control, census_of(overriding.compile_edited(kernel, ttgir)), survivors) is None

    # Without the keep-alive, the store takes the whole softmax with it.
    careless = "\n".join(line for line in ttgir.split("\n") if "@never" not in line)
    assert survival.vanished(control, census_of(overriding.compile_edited(kernel, careless)), survivors)


@pytest.mark.parametrize(
    ("loads", "functions", "stores", "lost"),
    [(1, 4, 2, None), (8, 4, 2, "special functions"), (0, 0, 2, "loads"), (1, 4, 1, "stores")],
)
def test_a_loop_that_is_unrolled_less_has_lost_nothing(loads, functions, stores, lost):
    keys = (2, "loads"), (3, "special functions"), (4, "stores")
    control, twin = (
        Counter(dict(zip(keys, each, strict=True))) for each in ((8, 32, 2), (loads, functions, stores))
    )
    survivors = survival.Survivors(frozenset({2, 3, 4}), frozenset({2, 3}), False, True)
    assert survival.vanished(control, twin, survivors) == lost


@pytest.mark.parametrize(
    ("work", "dots", "functions"), [(WorkKind.ALL_DOTS, False, True), (WorkKind.ALL_MATH, True, False)]
)
def test_the_groups_of_attention_compile(work, dots, functions):
    ptx = from_gallery("attention").ptx(work)
    assert ("wgmma.mma_async" in ptx, "ex2.approx" in ptx) == (dots, functions)
    assert "cp.async.cg" in ptx
    assert "st.global" in ptx
