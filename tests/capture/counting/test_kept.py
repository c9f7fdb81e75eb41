"""Launches whose counts memory decides are counted after the cell, from copies of that memory."""

import gc
import weakref
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tritonscope as ts
from tests.support import cases, machine
from tests.support.cases import ints, triton_rows
from tests.support.standin import fresh
from tritonscope.capture.collectors.counting import scratch
from tritonscope.capture.collectors.counting.collector import CountCollector
from tritonscope.capture.collectors.counting.scratch import Scratch
from tritonscope.capture.collectors.tracing.tracer import Tracer
from tritonscope.errors import Unsupported
from tritonscope.hardware import memory
from tritonscope.ir import waits

ON_THE_HOST = not torch.cuda.is_available()
GRANULE = memory.granule(torch.device("cpu" if ON_THE_HOST else "cuda"))


@pytest.fixture(autouse=True)
def twin_runs(request, monkeypatch, launch_path):
    """Puts a stand-in in place where there is no GPU, and gives a list that grows with each run of a twin."""
    if ON_THE_HOST:
        request.getfixturevalue("device")
    runs, results = [], Scratch.results
    monkeypatch.setattr(Scratch, "results", lambda *args: runs.append(1) or results(*args))
    return runs


def summing():
    kernel, values, out = fresh(cases.ragged_sums), torch.ones(4, 1024), torch.zeros(4)
    return lambda lengths: kernel[(len(lengths),)](values, lengths, out, BLOCK=64)


def alone_in_a_page(*others):
    """Gives a storage of one length. Its page has zeros, but for each `(bytes from the storage, length)`."""
    block = torch.zeros(3072, dtype=torch.int32)
    start = (-block.data_ptr() % 4096 + 2 * GRANULE) // 4
    for at, length in others:
        block[start + at // 4] = length
    return torch.from_dlpack(block[start : start + 1])


def seen(profile, name="bytes_loaded"):
    return triton_rows(profile)[name].tolist()


def test_no_twin_runs_in_the_cell_and_one_runs_for_each_distinct_content(twin_runs):
    launch, lengths, wanted = summing(), alone_in_a_page(), [5, 700, 5, 5, 0, 700, 5]
    with ts.profile() as profile:
        for length in wanted:
            launch(lengths.fill_(length))
            lengths.fill_(1000)
        assert twin_runs == []
    assert len(twin_runs) == 3
    assert seen(profile) == [4 + 4 * length for length in wanted]
    assert set(seen(profile, "count_source")) == {"exact"}
    assert not any(seen(profile, "perturbed"))
    assert "Memcpy DtoD" not in set(profile.launches["kernel"])


def test_a_view_is_read_where_it_lies_in_its_storage():
    launch, tables = summing(), [ints(*range(start, start + 12)) for start in (0, 100, 200)]
    with ts.profile() as profile:
        for table in tables:
            for view in (table[4:6], table[8:10]):
                launch(view)
    assert seen(profile) == [8 + 4 * (2 * (start + at) + 1) for start in (0, 100, 200) for at in (4, 8)]


@triton.jit(do_not_specialize=["most"])
def between(values, starts, stops, out, most, share):
    start = tl.load(starts)
    stop = tl.minimum((tl.load(stops) * share).to(tl.int32), most)
    for at in range(start, stop):
        tl.store(out + at, tl.load(values + at))


@pytest.mark.parametrize("in_one_storage", [False, True])
def test_several_tensors_and_scalars_decide_together(in_one_storage):
    kernel, values, out = fresh(between, do_not_specialize=["most"]), torch.ones(64), torch.ones(64)
    launches = [(2, 40, 64, 1.0), (2, 40, 30, 1.0), (2, 40, 64, 0.5), (3, 40, 64, 1.0), (2, 50, 64, 1.0)]
    with ts.profile() as profile:
        for start, stop, most, share in launches:
            ends = ints(start, 0, 0, 0, stop)[::4].split(1) if in_one_storage else (ints(start), ints(stop))
            kernel[(1,)](values, *ends, out, most, share)
    assert seen(profile, "bytes_stored") == [4 * each for each in (38, 28, 18, 37, 48)]
    assert not any(seen(profile, "perturbed"))


def test_the_native_path_keeps_a_repeats_bytes_with_no_collector(request, monkeypatch):
    kernel, values, out = fresh(between, do_not_specialize=["most"]), torch.ones(64), torch.ones(64)
    launches, shown = [(2, 40, 64, 1.0), (2, 40, 30, 1.0), (3, 40, 64, 0.5), (3, 50, 64, 1.0)], mock.Mock()
    on_launch = CountCollector.on_launch
    monkeypatch.setattr(CountCollector, "on_launch", lambda *args: (shown(), on_launch(*args)))
    with ts.profile() as profile:
        for start, stop, most, share in launches:
            kernel[(1,)](values, ints(start), ints(stop), out, most, share)
    assert seen(profile, "bytes_stored") == [4 * each for each in (38, 28, 17, 47)]
    assert shown.call_count == {"native": 1, "python": 4}[request.node.callspec.params["launch_path"]]
    assert len(profile.launches.query("kernel == 'Memcpy DtoD'")) == 0


def test_many_deciding_bytes_are_not_copied_and_the_twin_runs_ahead(twin_runs):
    launch, lengths = summing(), torch.full((1 << 17,), 9, dtype=torch.int32)
    with ts.profile() as profile:
        for _ in range(4):
            launch(lengths[:1])
        assert len(twin_runs) == 4
    assert (seen(profile), seen(profile, "perturbed")) == ([40] * 4, [True] * 4)


def test_a_profile_says_when_its_room_for_copies_ran_out_and_loses_no_count():
    launch, lengths = summing(), torch.zeros(128, dtype=torch.int32)
    ran_out = r"64 KiB .* ran out"
    with pytest.warns(ts.TritonscopeWarning, match=ran_out), ts.profile(scratch_mb=1) as profile:
        for turn in range(122):
            launch(lengths.fill_(turn % 2)[:1])
    assert seen(profile) == [4, 8] * 61
    assert seen(profile, "perturbed") == [False] * 120 + [True] * 2


def test_a_copy_that_the_driver_refuses_costs_no_count(monkeypatch):
    monkeypatch.setattr(memory, "copy", lambda *_: False)
    with ts.profile() as profile:
        summing()(ints(7))
    assert (seen(profile), seen(profile, "perturbed")) == ([32], [True])


@pytest.mark.no_gpu
def test_a_refused_copy_of_a_repeat_costs_no_count(monkeypatch):
    launch = summing()
    with ts.profile() as profile:
        for length in (7, 8, 9):
            launch(ints(length))
            monkeypatch.setattr(memory, "copy", lambda *_: False)
    assert (seen(profile), seen(profile, "perturbed")) == ([32, 36, 40], [False, True, True])


def test_a_storage_that_starts_inside_a_granule_is_not_copied():
    launch, block = summing(), torch.full((GRANULE,), 3, dtype=torch.int32)
    with ts.profile() as profile:
        for start in (0, 8, 0):
            launch(torch.from_dlpack(block[start : start + 1]))
    assert (seen(profile), seen(profile, "perturbed")) == ([16] * 3, [False, True, False])


@triton.jit
def past_the_end(lengths, out, AT: tl.constexpr):
    for at in range(tl.load(lengths + AT)):
        tl.store(out + at, 1.0)


@pytest.mark.parametrize("at", [-32, -4, GRANULE - 4])
def test_a_load_from_just_outside_the_storage_finds_what_the_kernel_did(at):
    kernel, out = fresh(past_the_end), torch.zeros(64)
    with ts.profile() as profile:
        for length in (3, 9):
            kernel[(1,)](alone_in_a_page((at, length)), out, AT=at // 4)
    assert (seen(profile, "bytes_stored"), seen(profile, "perturbed")) == ([12, 36], [False] * 2)


@pytest.mark.parametrize("at", [-36, GRANULE])
def test_a_load_past_the_copy_never_reads_another_and_is_counted_next_time(at):
    kernel, out = fresh(past_the_end), torch.zeros(64)

    def profiled():
        with ts.profile() as profile:
            for length in (3, 9):
                kernel[(1,)](alone_in_a_page((at, length)), out, AT=at // 4)
        return profile

    first = profiled()
    assert seen(first, "count_source") == ["unknown"] * 2
    assert all("outside the tensor" in note and "next profile" in note for note in seen(first, "note"))
    assert seen(profiled(), "bytes_stored") == [12, 36]


@pytest.mark.no_gpu
def test_an_empty_view_is_copied_from_its_own_storage(monkeypatch):
    sources, copy = [], memory.copy
    monkeypatch.setattr(memory, "copy", lambda *args: sources.append(args[1]) or copy(*args))
    kernel, out, tables = (
        fresh(for_each, do_not_specialize=["n"]),
        torch.zeros(8),
        [alone_in_a_page() for _ in "ab"],
    )
    with ts.profile():
        for table in tables:
            kernel[(1,)](table[:0], out, 0)
    assert sources == [table.data_ptr() - 32 for table in tables]


@triton.jit
def for_each(places, out, n):
    for at in range(n):
        tl.store(out + tl.load(places + at), 1.0)


@triton.jit
def overwrite_then_follow(lengths, out, distance):
    tl.store(out + distance, 7)
    for at in range(tl.load(lengths)):
        tl.store(out + at, 1)


def test_a_stray_write_into_what_decides_gets_no_count():
    block = torch.zeros(4 * GRANULE, dtype=torch.int32)
    out, lengths = (torch.from_dlpack(block[start : start + 8]) for start in (0, GRANULE))
    with ts.profile() as profile:
        fresh(overwrite_then_follow)[(1,)](lengths.fill_(2), out, GRANULE)
    assert seen(profile, "count_source") == ["unknown"]
    assert "writes out of bounds" in seen(profile, "note")[0]


@triton.jit
def await_flag(flag, out):
    while tl.load(flag, cache_modifier=".cv") <= 0:
        tl.store(out, 0.0)


@pytest.mark.no_gpu
def test_only_the_first_twin_waits_in_vain_for_a_copy_to_change(twin_runs, monkeypatch):
    kernel, out, run = fresh(await_flag), torch.zeros(1), machine.launch
    monkeypatch.setattr(waits, "MOST_PASSES", 4)
    monkeypatch.setattr(machine, "launch", lambda *args: "tritonscope" in args[0].name and run(*args))
    with ts.profile() as profile:
        for value in range(-5, 0):
            kernel[(1,)](ints(value), out)
    assert len(twin_runs) == 1
    assert ["did not end" in note for note in seen(profile, "note")] == [True] * 5


def test_each_late_twin_starts_by_giving_back_what_the_last_left(twin_runs, monkeypatch):
    launch = summing()
    monkeypatch.setattr(memory, "give_back_spare", lambda: twin_runs.append("given back"))
    with ts.profile():
        for length in (1, 2):
            launch(ints(length))
    assert twin_runs == ["given back", 1] * 2


@pytest.mark.no_gpu
def test_no_twin_reads_a_tensor_that_was_left_on_the_host(twin_runs, monkeypatch):
    """On the stand-in every tensor is the host's, and here it passes for a real GPU."""
    launch, lengths = summing(), torch.full((1 << 17,), 9, dtype=torch.int32)
    with ts.profile() as profile, monkeypatch.context() as patches:
        patches.setattr(torch.cuda, "is_available", lambda: True)
        patches.setattr(torch.UntypedStorage, "is_pinned", lambda _: False)
        launch(lengths[:1])
    assert twin_runs == []
    assert "cannot reach" in seen(profile, "note")[0]


@pytest.mark.gpu
def test_a_tensor_that_was_left_on_the_host_gets_tritons_own_error():
    launch = summing()
    with ts.profile(trace=True) as profile:
        with pytest.raises(ValueError, match="cpu tensor"):
            launch(ints(5).cpu())
        launch(ints(5))
    assert seen(profile) == [24]


def test_a_table_past_the_direct_map_is_counted_with_no_wait_in_the_cell(twin_runs):
    kernel, table, out = fresh(cases.gather), torch.zeros(1 << 21), torch.zeros(4)
    with ts.profile(scratch_mb=1) as profile:
        for step in (1, 1 << 19):
            kernel[(1,)](table, torch.arange(4) * step, out, BLOCK=4)
        assert twin_runs == []
    assert seen(profile, "bytes") == [3 * 32, 6 * 32]


def test_the_room_for_copies_is_let_go_when_the_profile_ends(monkeypatch):
    taken, take = [], memory.for_any_stream

    def watched(*args):
        taken.append(weakref.ref(block := take(*args)))
        return block

    monkeypatch.setattr(memory, "for_any_stream", watched)
    with ts.profile():
        summing()(ints(5))
    assert [each() for each in taken] == [None]


def test_a_traced_launch_is_counted_ahead_and_its_repeats_later():
    kernel, values, out = fresh(cases.ragged_sums), torch.ones(1024), torch.zeros(1)
    with (
        mock.patch.object(Tracer, "trace", side_effect=Unsupported("no trace")),
        ts.profile(trace=True) as profile,
    ):
        for length in (5, 6, 7):
            kernel[(1,)](values, ints(length), out, BLOCK=64)
    assert (seen(profile), seen(profile, "perturbed")) == ([24, 28, 32], [True, False, False])


def test_no_tensor_is_kept_alive():
    launch, lengths = summing(), ints(5)
    alive = weakref.ref(lengths.untyped_storage())
    with ts.profile() as profile:
        for _ in range(3):
            launch(lengths)
        del lengths
        gc.collect()
        assert alive() is None
    assert seen(profile) == [24] * 3


@pytest.mark.parametrize("slab_words", [64, 1 << 15])
def test_launches_that_are_read_together_each_get_their_own_counts(monkeypatch, slab_words):
    """With the small slab, one batch of results lies in several slabs, and in blocks of their own."""
    monkeypatch.setattr(scratch, "_SLAB_WORDS", slab_words)
    kernel, (source, target) = fresh(cases.increment), torch.zeros(2, 20 * 128)
    grids = [1 + 7 * each % 20 for each in range(20)]
    with ts.profile() as profile:
        for programs in grids:
            kernel[(programs,)](source, target, BLOCK=128)
    assert seen(profile) == [512 * programs for programs in grids]
    assert [len(profile.programs(each)) for each in seen(profile, "launch")] == grids
