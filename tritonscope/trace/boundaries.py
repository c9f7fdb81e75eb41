"""Fills in the scopes that `share_boundaries` gave no records, and takes the records' cost off the runs."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.trace import clock as clocks
from tritonscope.trace.slots import Int64s


def with_unrecorded(scopes: pd.DataFrame, followers: Int64s) -> pd.DataFrame:
    """`followers` has, for each id, that of the scope which lasts from its end to the next start, or -1."""
    follower = followers[scopes["id"].to_numpy()]
    in_one_warp = (scopes[["program", "warp"]].diff(-1) == 0).all(axis=1).to_numpy()
    rows = np.flatnonzero((follower >= 0) & in_one_warp)
    before, after = scopes.take(rows), scopes.take(rows + 1)

    wrap = clocks.period(scopes["start_clock"].to_numpy())
    clock, time = before["start_clock"] + before["cycles"], before["start_us"] + before["duration_us"]
    between = before.assign(
        id=follower[rows],
        start_clock=clock % wrap,
        cycles=np.maximum(clocks.signed(after["start_clock"].to_numpy() - clock.to_numpy(), wrap), 0),
        start_us=time,
        duration_us=np.maximum(after["start_us"].to_numpy() - time.to_numpy(), 0),
    )
    return pd.concat([scopes, between]).sort_index(kind="stable", ignore_index=True)


def shorten_by_a_record(scopes: pd.DataFrame, is_run: NDArray[np.bool_], record_cycles: int) -> None:
    """Each run holds one record. Its start stays, so that warps which wait for each other stay in step."""
    cycles = scopes["cycles"].to_numpy()
    left = np.maximum(cycles - record_cycles * is_run, 0)
    scopes["duration_us"] *= left / np.maximum(cycles, 1)
    scopes["cycles"] = left
