"""What only a GPU shows of counting: real contention, real waits, streams, and device memory."""

import threading
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tritonscope as ts
from tests.support import cases, closed_forms
from tests.support.cases import ints, only_launch, pick, triton_rows
from tests.support.corpus import own_writes
from tritonscope.capture.collectors.counting.scratch import Scratch
from tritonscope.capture.collectors.counting.twins import kept_twins
from tritonscope.gallery import kernels
from tritonscope.hardware import memory

pytestmark = pytest.mark.gpu


def peak_scratch(run, **options):
    """Our memory comes straight from the driver, so torch's statistics would not show it."""
    driver, held, totals = memory._driver(), {}, []

    def allocate(address, size):
        status = driver.allocate(address, size)
        held[address._obj.value] = size.value
        totals.append(sum(held.values()))
        return status

    def free(address):
        held.pop(address.value, None)
        return driver.free(address)

    memory.give_back_all()
    with mock.patch.object(memory, "_driver", return_value=driver._replace(allocate=allocate, free=free)):
        return only_launch(run, **options), max(totals)


def test_a_grid_may_be_a_tensor_on_the_device():
    source, target = torch.zeros(2, 384)
    programs = torch.tensor(3, dtype=torch.int32)
    with ts.profile() as profile:
        cases.increment[(programs,)](source, target, BLOCK=128)
    assert triton_rows(profile)["bytes"].tolist() == [3 * 1024]
    assert profile.launches["origin"].tolist() == ["copy", "triton"]  # as Triton's launcher reads it
    assert target.eq(1).all()


def test_scratch_follows_what_is_touched():
    table, out = torch.empty(1 << 32, dtype=torch.int16), torch.zeros(1024, dtype=torch.int16)
    indices = torch.arange(1024) * (1 << 22)
    row, scratch = peak_scratch(lambda: cases.gather[(1,)](table, indices, out, BLOCK=1024))
    assert (row["count_source"], row["bytes"]) == ("exact", 1024 * 32 + 8192 + 2048)
    assert scratch < (16 + 8) << 20  # The shelf takes 16 MiB. A map of the whole table would take 256.


@pytest.mark.parametrize("scratch_mb", [8, 256])
def test_scratch_stays_under_its_budget(scratch_mb):
    x = torch.empty(1 << 29)
    row, scratch = peak_scratch(lambda: cases.increment[(1 << 17,)](x, x, BLOCK=4096), scratch_mb=scratch_mb)
    assert (row["flops"], row["bytes"]) == (1 << 29, 1 << 32)
    assert scratch < scratch_mb << 20


def test_a_lock_that_thousands_contend_for():
    rows, sums, locks = torch.ones(8192, 256), torch.zeros(4, 256), ints(*[0] * 8)
    row = only_launch(lambda: own_writes.partial_sums[(8192,)](rows, sums, locks, 4))
    assert (row["count_source"], row["flops"]) == ("replayed", 8188 * 256), row["note"]
    assert sums.eq(2048).all()


def test_a_barrier_across_a_cooperative_grid():
    arrived, out = ints(0), torch.zeros(64)
    row = only_launch(lambda: cases.grid_barrier[(64,)](arrived, out, launch_cooperative_grid=True))
    assert (row["count_source"], row["bytes_stored"], arrived.item()) == ("replayed", 256, 64)


@triton.jit
def handshake(flags, peer, out):
    """Signals, and waits for the answer. A twin's signal goes nowhere, so it gets none."""
    tl.atomic_xchg(peer, 1)
    while tl.atomic_add(flags, 0) == 0:
        pass
    tl.store(out + tl.program_id(0), 1.0)


def test_kernels_that_wait_for_each_other_end_and_are_not_counted():
    flags, out, streams = [ints(1), ints(1)], torch.zeros(2), [torch.cuda.Stream() for _ in range(2)]
    only_launch(lambda: handshake[(1,)](*flags, out))
    with ts.profile() as profile:
        for _ in range(2):
            for each in flags:
                each.zero_()
            torch.cuda.synchronize()
            for stream, (mine, theirs) in zip(streams, [flags, flags[::-1]], strict=True):
                with torch.cuda.stream(stream):
                    handshake[(1,)](mine, theirs, out)
            torch.cuda.synchronize()
    rows = triton_rows(profile)
    assert rows["count_source"].tolist() == ["unknown"] * 4
    assert rows["note"].str.contains("did not end").all()


@triton.jit
def await_flag(flag, seen, patience_ns):
    end = cases.nanoseconds() + patience_ns
    while (tl.load(flag, volatile=True) == 0) & (cases.nanoseconds() < end):
        pass
    tl.store(seen, tl.load(flag, volatile=True))


def test_a_new_twin_does_not_hold_up_a_launch_that_a_running_kernel_waits_for(monkeypatch):
    @triton.jit
    def set_flag(flags, index):
        tl.store(flags + tl.load(index), 1)

    monkeypatch.setattr("tritonscope.hardware.waiting.LONGEST_WAIT_S", 0.5)
    flag, seen, patience_ns = ints(0), ints(0), 20 * 10**9
    index = torch.zeros(1 << 20, dtype=torch.int32)  # too large to keep, so the twin runs ahead
    set_flag[(1,)](flag, index)
    await_flag[(1,)](flag, seen, patience_ns)
    flag.zero_()
    seen.zero_()
    torch.cuda.synchronize()
    with ts.profile() as profile:
        with torch.cuda.stream(torch.cuda.Stream()):
            await_flag[(1,)](flag, seen, patience_ns)
        with torch.cuda.stream(torch.cuda.Stream()):
            set_flag[(1,)](flag, index)
    assert seen.item() == 1
    assert "needs an idle device" in triton_rows(profile)["note"][1]


@pytest.mark.parametrize("padding", [0, 1 << 17], ids=["kept", "counted ahead"])
def test_data_dependent_counts_from_threads_and_streams(padding):
    values, out = torch.ones(2, 1024), torch.zeros(2)
    lengths = [ints(8 * each, 0, *[0] * padding) for each in range(1, 5)]
    torch.cuda.synchronize()

    def launch_many(index):
        with torch.cuda.stream(torch.cuda.Stream() if index > 1 else torch.cuda.default_stream()):
            for _ in range(100):
                cases.ragged_sums[(2,)](values, lengths[index], out, BLOCK=64)

    launch_many(0)
    kept_twins.cache_clear()  # The threads race to load the twin too.
    with ts.profile() as profile:
        threads = [threading.Thread(target=launch_many, args=(index,)) for index in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    assert triton_rows(profile)["note"].dropna().tolist() == []
    assert triton_rows(profile)["bytes"].value_counts().to_dict() == {64 + 32 * n: 100 for n in range(1, 5)}


def test_repeats_of_a_static_launch_run_one_twin(monkeypatch):
    ours, launch = [], Scratch.launch
    monkeypatch.setattr(
        Scratch,
        "launch",
        lambda scratch, kernel, *rest: (ours.append(kernel.name), launch(scratch, kernel, *rest)),
    )
    x = torch.ones(5000)
    with ts.profile() as profile:
        for _ in range(50):
            kernels.add(x, x.clone())
        assert ours == []
    assert ours == ["tritonscope_count", "tritonscope_tally"]
    expected = closed_forms.add(5000)
    assert all(pick(row, expected) == expected for row in triton_rows(profile).to_dict("records"))
