"""Builds and loads sink.c, and reads what it has gathered."""

from __future__ import annotations

import ctypes
import functools
import platform
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tritonscope.capture.cupti import symbols
from tritonscope.compat import native

_ACTIVITIES, _CALL_TAGS, _LAUNCH_TAGS = range(3)  # the sink's lists
_WIDE = ("start", "end", "bytes", "name")
_NARROW = (
    *("correlation", "device", "stream", "graph", "grid_x", "grid_y", "grid_z"),
    *("threads", "registers", "shared", "node"),
)
ACTIVITY = np.dtype([*((name, "i8") for name in _WIDE), *((name, "u4") for name in _NARROW)], align=True)
TAG = np.dtype([("tag", "i8"), ("correlation", "i8")])


@functools.cache
def library() -> ctypes.CDLL:
    sink = ctypes.CDLL(str(native.built(Path(__file__).with_suffix(".c"), "the CUPTI sink")))
    sink.sink_copy.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
    sink.sink_copy.restype = sink.sink_lost.restype = sink.sink_unreadable.restype = ctypes.c_size_t
    sink.sink_use_clock(_clock())
    return sink


def activities() -> pd.DataFrame:
    table = pd.DataFrame(_read(_ACTIVITIES, ACTIVITY))
    correlation = table.pop("correlation")
    for column, which in (("tag", _LAUNCH_TAGS), ("call_tag", _CALL_TAGS)):
        tags = _read(which, TAG)
        by_correlation = pd.Series(tags["tag"], index=tags["correlation"])
        by_correlation = by_correlation[~by_correlation.index.duplicated()]
        table[column] = by_correlation.reindex(correlation, fill_value=0).to_numpy()

    codes, addresses = pd.factorize(table["name"])
    names = [ctypes.string_at(int(each)).decode(errors="replace") if each else "?" for each in addresses]
    table["name"] = pd.Categorical([symbols.demangle(name) for name in names]).take(codes)
    return table


def notes() -> list[str]:
    causes = {
        "CUPTI dropped {:,} records": library().sink_lost(),
        "{:,} of CUPTI's records have an unknown layout": library().sink_unreadable(),
    }
    return [
        f"{cause.format(count)}: some work has no row or no time." for cause, count in causes.items() if count
    ]


def _read(which: int, dtype: np.dtype[np.void]) -> np.ndarray[Any, np.dtype[np.void]]:
    items = np.empty(library().sink_copy(which, None, 0) // dtype.itemsize, dtype)
    library().sink_copy(which, items.ctypes.data, items.nbytes)
    return items


def _clock() -> int:
    """Gives the clock that CUPTI itself would use. Under WSL, the wall clock can jump backwards."""
    return time.CLOCK_MONOTONIC_RAW if "microsoft" in platform.release().lower() else time.CLOCK_REALTIME
