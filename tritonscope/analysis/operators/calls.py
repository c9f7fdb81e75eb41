"""Gathers the launches of each operator call into one row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.model import schema
from tritonscope.model.ceilings import Ceilings
from tritonscope.model.operators import ATTRIBUTION, Trait
from tritonscope.model.overlap import own_us, working_us
from tritonscope.model.schema import Tables
from tritonscope.tabulate.modelled import MODELLED, main_kernels
from tritonscope.tabulate.rates import with_rates

_OF_THE_MAIN_KERNEL = (
    *ATTRIBUTION,
    *schema.KERNEL_KEYS,
    *("origin", "rank", "device", "stream", "graph", "perturbed", "caller_file", "caller_line"),
    *("bound", "count_source", "note", "note_codes"),
)
_COUNTS = ("dot_flops", "flops", "bytes", "bytes_stored", "floor_us")
CALLS: schema.Schema = {
    **{name: schema.LAUNCHES[name] for name in _OF_THE_MAIN_KERNEL},
    **dict.fromkeys((*_COUNTS, "own_us", "working_us", "recoverable_us"), schema.REAL),
    "has_operator": schema.FLAG,
}


def operator_calls(tables: Tables, ceilings: Ceilings | None) -> pd.DataFrame:
    """Gives the calls in order of start. A launch outside any operator stands as a call of its kernel.

    `own_us` adds up to the device's busy time, and `working_us` is what rates rest on. A count is missing
    unless all of a call's kernels have their part of it. The calls on CPU tensors come last, with no times.
    """
    parts = [_on_device(tables.launches), _on_host(tables.host_calls, ceilings)]
    return schema.concatenate(parts, CALLS)


def with_trait(calls: pd.DataFrame, trait: Trait) -> pd.DataFrame:
    return calls[calls["trait"] == trait.value]


def weight_us(rows: pd.DataFrame, time: str = "own_us") -> pd.Series:
    """Gives what calls are ranked by: their times, or their floors in a profile that has no times."""
    return rows[time] if rows[time].notna().any() else rows["floor_us"]


def _on_device(launches: pd.DataFrame) -> pd.DataFrame:
    call, working = _call_numbers(launches), working_us(launches)
    mains = main_kernels(call, working.to_numpy())
    rows = launches[list(_OF_THE_MAIN_KERNEL)].take(mains).reset_index(drop=True)

    def total(values: pd.Series) -> NDArray[Any]:
        return np.bincount(call, values.to_numpy(float, na_value=np.nan))

    is_counted_elsewhere = (launches["count_source"] == MODELLED) & launches["bytes"].isna()
    is_partly_unknown = total(launches["count_source"] == "unknown") > 0
    rows = rows.assign(
        **{name: total(launches[name].mask(is_counted_elsewhere, 0)) for name in _COUNTS},
        own_us=total(own_us(launches)),
        working_us=total(working),
        has_operator=rows["operator"].notna(),
        operator=_or_else(rows["operator"], rows["kernel"]),
        operands=_or_else(rows["operands"], rows["signature"]),
        count_source=rows["count_source"].astype(object).mask(is_partly_unknown, "unknown"),
    )
    return rows.assign(recoverable_us=(rows["own_us"] - rows["floor_us"]).clip(lower=0))


def _call_numbers(launches: pd.DataFrame) -> NDArray[Any]:
    """Numbers the calls from 0, in order of their first launch."""
    ids = launches["call_id"].to_numpy(np.int64, na_value=-1)
    rank = launches["rank"].to_numpy(np.int64, na_value=0)
    keys = np.where(ids < 0, -1 - np.arange(len(ids)), rank * (ids.max(initial=0) + 1) + ids)
    return pd.factorize(keys)[0]


def _or_else(texts: pd.Series, others: pd.Series) -> Any:
    """Fills what one categorical lacks from another, and never expands them into strings."""
    rows = np.arange(len(texts))
    both = pd.api.types.union_categoricals([texts, others])
    return both.take(np.where(texts.isna(), rows + len(texts), rows))


def _on_host(calls: pd.DataFrame, ceilings: Ceilings | None) -> pd.DataFrame:
    """Gives each call on CPU tensors the floor that a launch with its counts would have."""
    if calls.empty:
        return calls
    calls = calls.assign(launch=np.arange(len(calls)), kernel=calls["operator"], origin="library")
    dots = calls.assign(unit=calls["dot_unit"], dtype=calls["dot_dtype"], flops=calls["dot_flops"])
    others = calls.assign(
        unit="vector", dtype=calls["vector_dtype"], flops=calls["flops"] - calls["dot_flops"]
    )
    work = schema.concatenate([dots, others], schema.WORK).dropna()
    flags = dict.fromkeys((name for name, dtype in schema.LAUNCHES.items() if dtype == schema.FLAG), False)
    launches = schema.conform(calls.assign(**flags), schema.LAUNCHES)
    return with_rates(launches, work, ceilings).assign(has_operator=True)
