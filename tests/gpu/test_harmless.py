"""A profiled cell has the memory, the errors and the guards that it would have without us."""

import subprocess
import sys
import warnings

import pytest
import torch

import tritonscope as ts
from tests.support import cases
from tests.support.cases import ints, triton_rows
from tests.support.interrupting import interrupt_at, lines_of
from tritonscope.hardware import memory

pytestmark = pytest.mark.gpu

GIB = 1 << 30


@pytest.fixture
def blocks(monkeypatch):
    """Gives the sizes of the blocks that we take from the driver, by address, for as long as we hold them."""
    memory.give_back_all()
    driver, held = memory._driver(), {"largest": 0}

    def allocate(address, size):
        status = driver.allocate(address, size)
        held[address._obj.value], held["largest"] = size.value, max(held["largest"], size.value)
        return status

    def free(address):
        held.pop(address.value, None)
        return driver.free(address)

    monkeypatch.setattr(memory, "_driver", lambda: driver._replace(allocate=allocate, free=free))
    return held


def statistics():
    found = torch.cuda.memory_stats()
    return [
        found[f"{name}.all.{part}"]
        for name in ("allocated_bytes", "reserved_bytes")
        for part in ("peak", "allocated")
    ]


@pytest.mark.parametrize("way", ["traced", "replayed"])
def test_a_copy_of_a_large_tensor_is_small_or_brief_and_never_torchs(way, blocks):
    large, out = torch.zeros(GIB // 4, dtype=torch.int32), ints(*[-1] * 8)
    before = statistics()
    with ts.profile(trace=way == "traced") as profile:
        if way == "traced":
            cases.increment[(1,)](large, large, BLOCK=128)
        else:
            cases.take_ticket[(8,)](large, out)
        largest = blocks.pop("largest")
        assert sum(blocks.values()) <= 128 << 20
        blocks["largest"] = 0
    assert statistics() == before
    assert blocks.keys() == {"largest"}
    (row,) = triton_rows(profile).to_dict("records")
    if way == "traced":
        assert (row["traced"], largest < GIB // 8, large.sum().item()) == (True, True, 128)
    else:
        assert (row["count_source"], large.sum().item()) == ("replayed", 8)


@pytest.mark.parametrize("option", ["count", "trace", "explain"])
def test_our_waits_do_not_trip_the_users_guard_against_them(option):
    x, lengths, out = torch.ones(2, 1024), ints(5, 9), torch.zeros(2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        with ts.profile(**{option: True}) as profile:
            cases.increment[(1,)](x, x, BLOCK=128)
            cases.ragged_sums[(2,)](x, lengths, out, BLOCK=64)
            assert torch.cuda.get_sync_debug_mode() == 2
        assert torch.cuda.get_sync_debug_mode() == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert profile.launches["count_source"].tolist() == ["exact", "exact"]
    assert profile.launches["traced"].tolist() == [option == "trace"] * 2


BAD_INDEX = """
import torch, tritonscope as ts
lookup = torch.compile(lambda t, pages, i: t[pages[i]])
t, pages = torch.ones(64, 8, device="cuda"), torch.arange(64, device="cuda")
good, bad = torch.tensor([[3] * 4, [2**31 - 1] * 4], device="cuda").unbind()
lookup(t, pages, good.clone())
bad = bad.clone()
try:
    with ts.profile(trace={trace}):
        lookup(t, pages, bad)
        torch.cuda.synchronize()
except Exception as error:
    print(error)
"""


@pytest.mark.parametrize("trace", [False, True])
def test_a_bad_index_gives_inductors_own_assert(trace):
    command = [sys.executable, "-c", BAD_INDEX.format(trace=trace)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert "device-side assert" in result.stdout, result.stdout + result.stderr
    assert "illegal memory access" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("padding", "fewest_lines"), [(0, 11), (1 << 17, 100)], ids=["kept", "counted ahead"]
)
def test_after_an_interrupt_at_any_line_of_a_launch_a_librarys_kernel_is_still_a_row(padding, fewest_lines):
    x, lengths, out = torch.ones(2, 1024), ints(5, 9, *[0] * padding), torch.zeros(2)

    def launch():
        cases.ragged_sums[(2,)](x, lengths, out, BLOCK=64)

    with ts.profile() as profile:
        launch()
        launch()  # The native path knows a launch from its third time on.
        lines = lines_of(launch)
        for line in lines:
            interrupt_at(line, launch)
            out.neg_()
    assert len(lines) > fewest_lines
    assert profile.launches["origin"].eq("library").sum() == len(lines)
    assert triton_rows(profile)["bytes_loaded"].dropna().eq(4 * (5 + 9 + 2)).all()


def test_after_an_interrupt_at_any_line_of_cuptis_timer_the_next_profile_is_whole():
    out = torch.zeros(2)

    def cell():
        with warnings.catch_warnings(), ts.profile() as profile:
            warnings.simplefilter("ignore")
            out.neg_()
        return profile

    cell()
    lines = [
        each for each in lines_of(cell) if each[0].startswith(("capture/timers/cupti", "capture/cupti/"))
    ]
    assert len(lines) > 20
    for line in lines:
        interrupt_at(line, cell)
    profile = cell()
    assert (profile.meta["timer"], profile.meta["notes"]) == ("cupti", [])
    assert profile.launches["duration_us"].gt(0).tolist() == [True]
