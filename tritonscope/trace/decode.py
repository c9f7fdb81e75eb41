"""Pairs a buffer's records into scopes, and puts them on one time axis.

It goes through the slots a batch at a time, and writes straight into the result. So its temporary arrays stay
in the cache, and its time and memory grow only as the result does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.trace import clock as clocks
from tritonscope.trace.rate import Rate, Readings
from tritonscope.trace.slots import Int64s, Records, Slots

_BATCH_RECORDS = 1 << 15
_INTEGERS = ("program", "sm", "warp", "depth", "start_clock", "cycles")
_REALS = ("start_us", "duration_us")


@dataclass(frozen=True)
class Decoded:
    scopes: pd.DataFrame
    """By program, warp and start, with a scope's `id` in place of its name."""
    warps: pd.DataFrame
    rate: Rate


def decode(
    slots: Slots, calibrate: Callable[[Readings], Rate], record_cycles: int = 0, *, with_gaps: bool = False
) -> Decoded:
    """Each record moves itself and the later ones of its warp back by `record_cycles`.

    `with_gaps` adds `gap_cycles`, from a scope's end to its warp's next record.
    """
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Without this one,
    # which is never touched, every batch would fault its temporaries in anew.
    np.empty(_BATCH_RECORDS * 128, np.uint8)
    decoder = _Decoder(slots, record_cycles, with_gaps)
    totals = np.cumsum(np.maximum(slots.kept, 1).sum(axis=1))  # An empty lane takes time too.
    cuts = np.searchsorted(totals, np.arange(_BATCH_RECORDS, totals[-1], _BATCH_RECORDS))
    for first, stop in itertools.pairwise(np.unique([0, *cuts, totals.size])):
        decoder.add(slice(first, stop))
    return decoder.finish(calibrate)


class _Decoder:
    """Until `finish`, times are in cycles from the first record in their slot."""

    def __init__(self, slots: Slots, record_cycles: int, with_gaps: bool) -> None:
        self._slots, self._record_cycles = slots, record_cycles
        count, sampled = slots.kept.shape
        self._lanes = {
            "program": np.repeat(slots.program, sampled),
            "sm": np.repeat(slots.sm, sampled),
            "warp": np.tile(np.array(slots.sampled_warps, np.int64), count),
        }
        most = int((slots.kept // 2).sum())
        # One allocation, since numpy asks for huge pages for a large one, and page faults are half the work.
        block = np.empty((len(_INTEGERS) + len(_REALS), most), np.int64)
        self._scopes: dict[str, NDArray[Any]] = {
            **dict(zip(_INTEGERS, block, strict=False)),
            **dict(zip(_REALS, block[len(_INTEGERS) :].view(np.float64), strict=True)),
            "id": np.empty(most, np.uint8),
            **({"gap_cycles": np.empty(most, np.int64)} if with_gaps else {}),
        }
        self._rows = 0
        self._batches: list[tuple[slice, slice]] = []  # of slots, and of their rows
        self._wrap = clocks.SHORT_WRAP
        self._slot_rows, self._origin, self._earliest, self._latest = np.zeros((4, count), np.int64)

    def add(self, batch: slice) -> None:
        records = self._slots.records(batch)
        if not records.tag.size:
            return
        records, clock, time = self._timed(records, batch)
        start, end = _pairs(records)
        began = time.take(start)
        cycles = time.take(end) - began
        found = {"id": records.scope_id.take(start), "start_clock": clock.take(start), "start_us": began}
        if cost := self._record_cycles:
            shift = cost * (start - records.firsts[records.lane[start]] + 1)
            found["start_us"] -= shift
            found["start_clock"] = (found["start_clock"] - shift) % self._wrap
            cycles -= cost * (end - start)
            cycles[cycles < 0] = cost // 2
        if "gap_cycles" in self._scopes:
            found["gap_cycles"] = np.maximum(_gaps(records, time, end) - cost, 0)

        sampled = len(self._slots.sampled_warps)
        lane_rows = np.diff(np.searchsorted(start, records.firsts), append=start.size)
        lanes = slice(batch.start * sampled, batch.stop * sampled)
        found |= {name: np.repeat(values[lanes], lane_rows) for name, values in self._lanes.items()}
        found |= {"cycles": cycles, "depth": _depths(records, start, lane_rows)}
        rows = slice(self._rows, self._rows + start.size)
        for name, values in found.items():
            self._scopes[name][rows] = values
        self._rows = rows.stop
        self._batches.append((batch, rows))
        self._slot_rows[batch] = lane_rows.reshape(-1, sampled).sum(axis=1)

    def finish(self, calibrate: Callable[[Readings], Rate]) -> Decoded:
        """A program's first record stands for its entry, and its last for its exit."""
        slots = self._slots
        used = slots.kept.any(axis=1)
        whole = used & ~slots.dropped.any(axis=1)
        began = slots.entry_ns.min()
        entry, exit_ = slots.entry_ns - began, slots.exit_ns - began
        readings = Readings(
            sm=np.concatenate([slots.sm[whole], slots.sm[used]]),
            is_exit=np.repeat([False, True], [whole.sum(), used.sum()]),
            clock=np.concatenate(
                [(self._origin + self._earliest)[whole], (self._origin + self._latest)[used]]
            ),
            nanoseconds=np.concatenate([entry[whole], exit_[used]]),
            wrap=self._wrap,
            lifetime_ns=float(np.median(exit_ - entry)),
        )
        rate = calibrate(readings)
        origin_cycles = np.where(whole, entry * rate.ghz - self._earliest, exit_ * rate.ghz - self._latest)

        scopes = {name: values[: self._rows] for name, values in self._scopes.items()}
        for batch, rows in self._batches:
            scopes["start_us"][rows] += np.repeat(origin_cycles[batch], self._slot_rows[batch])
        scopes["start_us"] /= rate.ghz * 1e3
        np.divide(scopes["cycles"], rate.ghz * 1e3, out=scopes["duration_us"])
        warps = pd.DataFrame({**self._lanes, "dropped_records": slots.dropped.ravel()}, copy=False)
        return Decoded(pd.DataFrame(scopes, copy=False), warps, rate)

    def _timed(self, records: Records, batch: slice) -> tuple[Records, Int64s, Int64s]:
        """Gives the records of each lane in order of time, with their clocks and their times."""
        clock = clocks.raw_clocks(records)
        wrap = clocks.period(clock)
        self._wrap = max(self._wrap, wrap)
        step = clocks.steps(records, clock, wrap)
        time = np.cumsum(step)

        lanes = np.flatnonzero(records.counts)
        firsts = records.firsts[lanes]
        used, leading, slot = np.unique(
            lanes // len(self._slots.sampled_warps), return_index=True, return_inverse=True
        )
        origins = clock[firsts[leading]]
        time += np.repeat(
            clocks.signed(clock[firsts] - origins[slot], wrap) - time[firsts], records.counts[lanes]
        )
        self._origin[batch][used] = origins
        self._earliest[batch][used] = np.minimum.reduceat(time, firsts[leading])
        self._latest[batch][used] = np.maximum.reduceat(time, firsts[leading])

        if step.min() >= 0:
            return records, clock, time
        order = np.lexsort((time, records.lane))
        return (
            Records(records.counts, records.tag[order], records.low_clock[order]),
            clock[order],
            time[order],
        )


def _pairs(records: Records) -> tuple[Int64s, Int64s]:
    """Finds each start that its warp follows with an end of the same scope, and that end."""
    order = np.argsort(records.scope_id, kind="stable")
    # In that order, the two are neighbours whose keys differ only in the lowest bit.
    keys = (records.lane << 9 | records.scope_id.astype(np.int32) << 1 | records.is_end).take(order)
    paired = np.flatnonzero((keys[1:] - keys[:-1] == 1) & (keys[1:] & 1).astype(bool))
    end_of = np.zeros(order.size, np.int64)
    end_of[order.take(paired)] = order.take(paired + 1)
    start = np.flatnonzero(end_of > 0)
    return start, end_of.take(start)


def _gaps(records: Records, time: Int64s, end: Int64s) -> Int64s:
    after = np.minimum(end + 1, time.size - 1)
    return np.where(records.lane.take(after) == records.lane.take(end), time.take(after) - time.take(end), 0)


def _depths(records: Records, start: Int64s, lane_rows: Int64s) -> Int64s:
    """Counts depths back from a warp's last record, since a full buffer loses the starts of outer scopes."""
    ends = np.cumsum(records.is_end, dtype=np.int32)
    last = np.maximum(records.firsts + records.counts - 1, 0)
    at_last = np.repeat(last - 2 * ends[last], lane_rows)
    return np.asarray(np.maximum(start - 2 * ends.take(start) - at_last - 1, 0))
