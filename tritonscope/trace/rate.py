"""The clock rate. No record has a global time: a program has one only at its entry and at its exit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.trace.clock import signed
from tritonscope.trace.slots import Int64s

_SHORTEST_BASELINE_NS = 500
_SLOWEST_GHZ, _FASTEST_GHZ = 0.5, 4  # of a GPU at work


class Rate(NamedTuple):
    ghz: float
    source: str | None


@dataclass(frozen=True)
class Readings:
    """Each program's first record with the time of its entry, and its last with that of its exit."""

    sm: Int64s
    is_exit: NDArray[np.bool_]
    clock: Int64s
    nanoseconds: Int64s
    """Since the run began."""
    wrap: int
    lifetime_ns: float
    """Of a typical program."""


def of_our_twin(readings: Readings, top_ghz: float) -> Rate:
    """Its records reach from a program's entry to its exit."""
    ghz = _slope(readings, readings.sm, _SHORTEST_BASELINE_NS)
    return Rate(ghz, "span") if ghz else Rate(top_ghz, None)


def of_any_scopes(readings: Readings) -> Rate:
    """Work that lies outside all scopes cancels between programs that follow each other on an SM."""
    alike = 2 * readings.sm + readings.is_exit
    if ghz := _slope(readings, alike, max(readings.lifetime_ns, _SHORTEST_BASELINE_NS)):
        return Rate(ghz, "waves")
    ghz = _slope(readings, readings.sm, _SHORTEST_BASELINE_NS)
    return Rate(ghz, "span") if ghz and ghz >= _SLOWEST_GHZ else Rate(math.nan, None)


def _slope(readings: Readings, group: Int64s, shortest_ns: float) -> float | None:
    """Each SM has its own counter, so each group gives its longest baseline. None if those are too short."""
    clock, nanoseconds, wrap = readings.clock, readings.nanoseconds, readings.wrap
    early = np.flatnonzero(nanoseconds < wrap // 2 // _FASTEST_GHZ)  # Later, the counter may have wrapped.
    groups = pd.Series(nanoseconds[early], early).groupby(group[early])
    first, last = groups.idxmin().to_numpy(np.int64), groups.idxmax().to_numpy(np.int64)
    cycles = signed(clock[last] - clock[first], wrap).sum()
    elapsed = (nanoseconds[last] - nanoseconds[first]).sum()
    return float(cycles / elapsed) if cycles > 0 and elapsed >= shortest_ns * first.size else None
