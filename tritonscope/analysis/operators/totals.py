"""Gives the figures of a whole step: where its time went, and how near it came to the GPU's peak."""

from __future__ import annotations

import math
from typing import NamedTuple

import pandas as pd

from tritonscope.analysis.operators.calls import weight_us
from tritonscope.model.ceilings import Ceilings
from tritonscope.model.frames import has_code
from tritonscope.model.notes import Code


class Totals(NamedTuple):
    """Each figure is NaN where the profile cannot give it."""

    device_us: float
    flops: float
    bytes: float
    """Those that cross a link are left out."""
    counted_share: float
    """The share of the device's time, or else of the calls, that has counts."""
    floor_us: float
    """The sum of the calls' floors."""
    floored_us: float
    """The time of the calls that have a floor."""
    bounded_flops: float
    """The part of `flops` that is only an upper bound, as that of masked attention is."""


class Peak(NamedTuple):
    share: float
    """The time that the flops would take at the GPU's peak, over the device's busy time."""
    dtype: str
    """The operand type that most of that is for."""


def totals(calls: pd.DataFrame) -> Totals:
    time, is_counted = calls["own_us"], calls["count_source"] != "unknown"
    return Totals(
        device_us=float(time.sum(min_count=1)),
        flops=float(calls["flops"].sum(min_count=1)),
        bytes=float(calls["bytes"].mask(has_code(calls, Code.FAR_MEMORY)).sum(min_count=1)),
        counted_share=float(time[is_counted].sum() / time.sum() if time.sum() else is_counted.mean()),
        floor_us=float(calls["floor_us"].sum(min_count=1)),
        floored_us=float(time[calls["floor_us"].notna()].sum(min_count=1)),
        bounded_flops=float(calls.loc[has_code(calls, Code.UPPER_BOUND), "flops"].sum()),
    )


def share_of_peak(work: pd.DataFrame, ceilings: Ceilings | None, device_us: float) -> Peak | None:
    """Takes the busier of the tensor cores and the ordinary ones, each operand type at its own peak."""
    if ceilings is None or work.empty or not device_us > 0:
        return None
    flops = work["flops"].astype(float).groupby([work["unit"], work["dtype"]], observed=True).sum()
    peaks = [ceilings.peak(unit, dtype) or math.nan for unit, dtype in flops.index]
    at_peak_us = flops / peaks / 1e6
    if at_peak_us.isna().any() or not at_peak_us.any():
        return None
    busier = at_peak_us.xs(at_peak_us.groupby(level=0, observed=True).sum().idxmax())
    return Peak(float(busier.sum()) / device_us, str(busier.idxmax()))


def time_by(calls: pd.DataFrame, column: str) -> dict[str, float]:
    """Gives the microseconds of each `category` or `phase`, the most first. With no times they are floors."""
    sums = weight_us(calls).groupby(calls[column], observed=True, dropna=False).sum()
    sums = sums.groupby(sums.index.astype(object).fillna("other")).sum().sort_values(ascending=False)
    return {str(name): float(time) for name, time in sums.items() if time > 0}
