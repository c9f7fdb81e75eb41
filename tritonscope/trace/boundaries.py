"""Fills in the scopes that `share_boundaries` gave no records, and takes the records' cost off the runs."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.trace import clock as clocks
from tritonscope.trace.slots import Int64s


def with_unrecorded(scopes: pd.DataFrame, gaps: Int64s, followers: Int64s, ghz: float) -> pd.DataFrame:
    """`followers` has, for each id, that of the scope which fills the gap after it, or -1."""
    follower = followers[scopes["id"].to_numpy()]
    rows = np.flatnonzero(follower >= 0)
    before = scopes.take(rows)
    between = before.assign(
        id=follower[rows],
        start_clock=(before["start_clock"] + before["cycles"])
        % clocks.period(scopes["start_clock"].to_numpy()),
        cycles=gaps[rows],
        start_us=before["start_us"] + before["duration_us"],
        duration_us=gaps[rows] / (ghz * 1e3),
    )
    return pd.concat([scopes, between]).sort_index(kind="stable", ignore_index=True)


def shorten_by_a_record(scopes: pd.DataFrame, is_run: NDArray[np.bool_], record_cycles: int) -> None:
    """Each run holds one record. Its start stays, so that warps which wait for each other stay in step."""
    cycles = scopes["cycles"].to_numpy()
    left = np.maximum(cycles - record_cycles * is_run, 0)
    scopes["duration_us"] *= left / np.maximum(cycles, 1)
    scopes["cycles"] = left
