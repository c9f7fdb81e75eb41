"""The decoder, on buffers from a real GPU."""

import json
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tritonscope as ts
from tritonscope.model import schema
from tritonscope.trace import decode, host_buffer
from tritonscope.trace.rate import Rate
from tritonscope.trace.slots import Slots

FOLDER = Path(__file__).parents[1] / "data" / "host-buffers"
NAMES = ["attention_global", "attention_selective", "matmul_clock32", "matmul_shared", "matmul_wrapped"]


def recorded(name):
    return (FOLDER / f"{name}.bin").read_bytes(), json.loads((FOLDER / f"{name}.json").read_text())


def one_warp(*records):
    """A buffer with one program of one warp. A record is a scope id, whether it ends, and a clock."""
    data = [(end << 31 | scope << 23 | clock >> 32, clock & 0xFFFFFFFF) for scope, end, clock in records]
    slot = [0xDEADBEEF, 0, 0, 8 * len(data), 0, 0, 0, 0, 0, 0, 2 * len(data), *np.ravel(data)]
    header = [1, 4, 40, 44, 4 * len(slot), 1, 1, 1, 4 * len(slot), 1, 0]
    return np.array(header + slot, "<u4").tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_scopes_equal_the_known_decoding(name):
    data, about = recorded(name)
    scopes, expected = ts.read_host_buffer(data, about["scope_names"]), pd.read_csv(FOLDER / f"{name}.csv")

    def rows(table):
        return sorted(table[expected.columns].itertuples(index=False, name=None))

    assert rows(scopes) == rows(expected)
    pd.testing.assert_frame_equal(scopes, schema.conform(scopes, schema.SCOPES))
    assert scopes.attrs["dropped_records"] == about["dropped_records"]
    nested = [about["scope_names"][child] for child in about["scope_parents"]]
    assert scopes["depth"].tolist() == scopes["scope"].isin(nested).astype(int).tolist()


@pytest.mark.parametrize("name", NAMES[:4])
def test_the_clock_rate_is_measured(name):
    data, about = recorded(name)
    scopes = ts.read_host_buffer(np.frombuffer(data, np.uint8), {})
    ghz = scopes["cycles"].sum() / scopes["duration_us"].sum() / 1e3
    assert 1.5 < ghz <= about["clock_khz"] / 1e6 * 1.02
    assert scopes["start_us"].min() == pytest.approx(0, abs=1e-9)


def programs_in_turn(count, before_ns, scope_ns, after_ns, growth_ns=0):
    """One-warp programs on one SM at 2 GHz, each with one scope, and with work before and after it."""
    slots, exit_ = [], 0
    for program in range(count):
        entry, exit_ = exit_, exit_ + before_ns + scope_ns + after_ns + program * growth_ns
        start, times = 2 * (entry + before_ns), [entry, 0, exit_, 0, exit_, 0]
        slots += [0xDEADBEEF, program, 0, 16, *times, 4, 0, start, 1 << 31, start + 2 * scope_ns]
    return np.array([1, 4, 40, 44, 4 * len(slots), 1, count, 1, 60, 1, 0, *slots], "<u4").tobytes()


@pytest.mark.parametrize(
    ("layout", "clock_ghz", "source"),
    [((1, 0, 1000, 0), None, "span"), ((3, 700, 1000, 9000), None, "waves"), ((1, 700, 1000, 0), 2, "given")],
)
def test_work_outside_the_scopes_does_not_stretch_them(layout, clock_ghz, source):
    scopes = ts.read_host_buffer(programs_in_turn(*layout), {}, clock_ghz=clock_ghz)
    assert scopes["duration_us"].eq(1).all()
    assert (scopes.attrs["clock_ghz"], scopes.attrs["clock_source"]) == (2, source)


@pytest.mark.parametrize("layout", [(1, 700, 1000, 9000), (4, 0, 1000, 500, 300)], ids=["too slow", "unlike"])
def test_a_rate_that_cannot_be_right_gives_no_times(layout):
    scopes = ts.read_host_buffer(programs_in_turn(*layout), {})
    assert (scopes["duration_us"].isna().all(), scopes.attrs["clock_source"]) == (True, None)


@pytest.mark.parametrize("clock_ghz", [0, 1980, "2", True, float("nan")])
def test_a_given_rate_must_be_in_gigahertz(clock_ghz):
    with pytest.raises(ts.TritonscopeError, match="clock_ghz must be"):
        ts.read_host_buffer(programs_in_turn(1, 0, 1000, 0), {}, clock_ghz=clock_ghz)


def test_with_no_baseline_cycles_are_given_and_times_are_missing():
    scopes = ts.read_host_buffer(one_warp((7, 0, 100), (7, 1, 150)), {})
    assert scopes[["scope", "cycles"]].to_numpy().tolist() == [["scope 7", 50]]
    assert scopes[["start_us", "duration_us"]].isna().all(axis=None)


def test_a_32_bit_clock_may_wrap():
    assert ts.read_host_buffer(one_warp((0, 0, 2**32 - 5), (0, 1, 20)), {})["cycles"].tolist() == [25]


def test_a_carry_between_the_two_halves_of_a_clock_is_taken_off():
    torn = (6 << 32) - 2 + (1 << 32)
    data = one_warp((0, 0, (6 << 32) - 100), (0, 1, torn), (1, 0, (6 << 32) + 10), (1, 1, (6 << 32) + 30))
    assert ts.read_host_buffer(data, {})["cycles"].tolist() == [98, 20]


def test_a_carry_is_taken_off_a_warps_first_and_last_records():
    torn = (7 << 32) - 2
    for start, end in [(torn, (6 << 32) + 48), ((6 << 32) - 52, torn)]:
        assert ts.read_host_buffer(one_warp((0, 0, start), (0, 1, end)), {})["cycles"].tolist() == [50]


def test_a_scope_may_outlast_a_32_bit_clock_if_those_inside_it_do_not():
    clocks = [(step << 30) % 2**32 for step in range(8)]
    inner = [(1, index % 2, clock) for index, clock in enumerate(clocks[1:7])]
    scopes = ts.read_host_buffer(one_warp((0, 0, 0), *inner, (0, 1, clocks[7])), {})
    assert scopes["cycles"].tolist() == [7 << 30, *[1 << 30] * 3]


@pytest.mark.parametrize(("base", "wrap"), [(1 << 40, 1 << 43), (2**32 - 25, 1 << 32), (2**34 - 35, 1 << 43)])
def test_starts_that_sched_stores_wrote_late_are_put_in_order(base, wrap):
    written = [(1, 0, 10), (1, 1, 20), (2, 0, 22), (2, 1, 30), (0, 0, 0), (0, 1, 40)]
    scopes = ts.read_host_buffer(one_warp(*((*each, (base + at) % wrap) for *each, at in written)), {})
    rows = [["scope 0", 0, 40], ["scope 1", 1, 10], ["scope 2", 1, 8]]
    assert scopes[["scope", "depth", "cycles"]].to_numpy().tolist() == rows


def test_a_gap_reaches_the_next_record_in_time_and_never_another_warps():
    written = [(1, 0, 10), (1, 1, 20), (2, 0, 22), (2, 1, 30), (0, 0, 0), (0, 1, 40)]
    one = host_buffer._slots(host_buffer._as_bytes(one_warp(*written)))
    two = Slots(np.repeat(one.words, 2, axis=0), 1, (0,))
    scopes = decode.decode(two, lambda _: Rate(1, None), with_gaps=True).scopes
    assert scopes["gap_cycles"].tolist() == [0, 2, 10] * 2


def test_a_hip_buffer_is_read_like_a_cuda_one():
    data = recorded("matmul_shared")[0]
    hip = data[:20] + struct.pack("<I", 2) + data[24:]
    assert ts.read_host_buffer(hip, {}).equals(ts.read_host_buffer(data, {}))


@pytest.mark.parametrize("name", NAMES)
def test_batches_leave_no_mark(name, monkeypatch):
    whole = ts.read_host_buffer(recorded(name)[0], {})
    monkeypatch.setattr(decode, "_BATCH_RECORDS", 7)
    assert ts.read_host_buffer(recorded(name)[0], {}).equals(whole)


def test_names_must_be_a_mapping():
    with pytest.raises(ts.TritonscopeError, match="names must map"):
        ts.read_host_buffer(recorded("matmul_shared")[0], ["load"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: struct.pack("<I", 2) + data[4:], "version 2"),
        (lambda data: data.replace(struct.pack("<I", 0xDEADBEEF), b"oops"), "magic number"),
        (lambda data: data[:20] + struct.pack("<I", 9) + data[24:], "device of type 9"),
        (lambda data: data[:24] + struct.pack("<I", 2**32 - 1) + data[28:], "truncated"),
        (lambda data: data[:96] + struct.pack("<I", 7) + data[100:], "half a record"),
        (lambda data: one_warp((0, 0, 9 << 32), (0, 1, 8 << 32)), "runs backwards"),
        (lambda data: [[1], [2, 3]], "array of uint8"),
        (lambda data: np.frombuffer(data, np.uint32), "array of uint8"),
        (lambda data: "a path", "array of uint8"),
    ],
)
def test_a_damaged_buffer_is_refused(damage, cause):
    with pytest.raises(ts.TritonscopeError, match=cause):
        ts.read_host_buffer(damage(recorded("matmul_shared")[0]), {})


WORDS = st.integers(0, 64) | st.integers(0, 2**32 - 1) | st.sampled_from([2**31, 2**32 - 2, 2**32 - 1])
PLACES = st.integers(0, 30) | st.integers(0, 2000)


@settings(max_examples=250)
@given(st.sampled_from(NAMES[1:]), st.lists(st.tuples(PLACES, WORDS), max_size=6), st.none() | PLACES)
def test_any_damage_gives_a_table_or_our_own_error_in_little_memory(name, edits, cut):
    words = np.frombuffer(recorded(name)[0], "<u4").copy()
    for position, value in edits:
        words[position] = value
    tracemalloc.start()
    try:
        scopes = ts.read_host_buffer(words.tobytes()[:cut], {})
    except ts.TritonscopeError:
        assert edits or cut is not None
    else:
        assert (scopes[["cycles", "depth"]] >= 0).all(axis=None)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 << 20  # Any decode takes 4 MiB.


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(1, 2**20)), min_size=1), WORDS)
def test_any_records_pair_as_a_plain_loop_pairs_them(steps, first):
    clocks = (first + np.cumsum([step for *_, step in steps])).tolist()
    records = [(scope, end, clock) for (scope, end, _), clock in zip(steps, clocks, strict=True)]
    started, expected = {}, []
    for scope, end, clock in records:
        if not end:
            started[scope] = clock
        elif scope in started:
            expected.append((started[scope], f"scope {scope}", clock - started.pop(scope)))
    scopes = ts.read_host_buffer(one_warp(*records), {})
    assert list(scopes[["start_clock", "scope", "cycles"]].itertuples(index=False, name=None)) == sorted(
        expected
    )
