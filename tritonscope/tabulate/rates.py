"""Rates, and the least time that the ceilings allow."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.model import schema
from tritonscope.model.ceilings import Ceilings
from tritonscope.model.device import Device
from tritonscope.model.frames import has_code
from tritonscope.model.notes import Code
from tritonscope.model.overlap import working_us
from tritonscope.tabulate.modelled import counted_us

_SHORTEST_KERNEL_US = 1.0  # about what an empty one takes
_HOST_COPIES = ("Memcpy HtoD", "Memcpy DtoH")


def rated(
    launches: pd.DataFrame,
    work: pd.DataFrame,
    ceilings: Ceilings | None,
    devices: Mapping[int, Device],
    own: Ceilings | None,
    model: Device | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Fills in every column that rests on ceilings, and gives notes on the launches that get no floor.

    `ceilings` are the chosen roofs and `own` the device's. With a `model`, only its like get floors.
    """
    table = with_latency(with_rates(launches, work, ceilings), devices)
    table = with_host_link(table, devices).assign(from_cache=served_from_cache(table, own))
    return only_for_model(table, devices, model) if model else (table, [])


def only_for_model(
    launches: pd.DataFrame, devices: Mapping[int, Device], model: Device
) -> tuple[pd.DataFrame, list[str]]:
    """Takes the floors from launches on another model of GPU, since a profile has one set of roofs."""
    unlike = [index for index, each in devices.items() if (each.name, each.sms) != (model.name, model.sms)]
    elsewhere = launches["device"].isin(unlike).to_numpy(bool) & launches["bytes"].notna()
    if not elsewhere.any():
        return launches, []
    columns = ("floor_us", "roof_fraction", "bound", "from_cache")
    names = ", ".join(sorted({devices[index].name for index in launches.loc[elsewhere, "device"].unique()}))
    note = f"The roofs are those of {model.name}, so the launches on {names} have no floors."
    return launches.assign(**{name: launches[name].mask(elsewhere) for name in columns}), [note]


def with_rates(launches: pd.DataFrame, work: pd.DataFrame, ceilings: Ceilings | None) -> pd.DataFrame:
    flops, moved = launches["flops"].astype(schema.REAL), launches["bytes"].astype(schema.REAL)
    duration = _counted_us(launches).where(lambda time: time > 0)
    table = launches.assign(
        intensity=flops / moved.where(moved > 0), tflops=flops / duration / 1e6, gbps=moved / duration / 1e3
    )
    if ceilings:
        memory_us = moved / ceilings.bandwidth_gbps / 1e3
        compute_us = _compute_us(launches, work, ceilings)
        floor = pd.Series(np.maximum(memory_us, compute_us)).mask(_is_far(launches))
        codes = np.where(floor > 0, compute_us > memory_us, -1)
        table = table.assign(
            floor_us=floor,
            roof_fraction=floor / duration,
            bound=pd.Categorical.from_codes(codes, pd.Index(["memory", "compute"])),
        )
    return schema.conform(table, schema.LAUNCHES)


def _counted_us(launches: pd.DataFrame) -> pd.Series:
    """Gives the time that each row's counts took: no early wait, and all of a modelled operator's call."""
    keys = launches.filter(["count_source", "rank", "call_id"])
    return counted_us(keys.assign(duration_us=working_us(launches)))


def with_latency(launches: pd.DataFrame, devices: Mapping[int, Device]) -> pd.DataFrame:
    """`bound` is `latency` where a launch is far from its roof, and too small to fill its device."""
    programs = launches["grid_x"] * launches["grid_y"] * launches["grid_z"]
    is_small = (launches["floor_us"] < _SHORTEST_KERNEL_US) & (launches["waves"] <= 1)
    for index, device in devices.items():
        is_small |= ((launches["device"] == index) & (programs <= device.sms // 2)).to_numpy(
            bool, na_value=False
        )
    latency = is_small & (launches["roof_fraction"] < 0.5) & launches["bound"].notna()
    bound = launches["bound"].cat.set_categories(["compute", "latency", "memory"]).mask(latency, "latency")
    return schema.assign(launches, schema.LAUNCHES, bound=bound)


def with_host_link(launches: pd.DataFrame, devices: Mapping[int, Device]) -> pd.DataFrame:
    """Holds each counted copy to or from the host against the link of its device."""
    is_copy = (launches["origin"] == "copy") & launches["kernel"].isin(_HOST_COPIES)
    if not is_copy.any():
        return launches
    copies = launches.loc[is_copy, ["device", "bytes", "gbps"]]
    link_gbps = copies["device"].map({index: each.host_link_gbps for index, each in devices.items()})
    link_gbps = link_gbps.astype(schema.REAL)
    floor = (copies["bytes"].astype(schema.REAL) / link_gbps / 1e3).dropna()
    if floor.empty:
        return launches
    has_floor = launches.index.isin(floor.index)
    return schema.assign(
        launches,
        schema.LAUNCHES,
        floor_us=launches["floor_us"].mask(has_floor, floor),
        roof_fraction=launches["roof_fraction"].mask(has_floor, copies["gbps"] / link_gbps),
        bound=launches["bound"].cat.add_categories("link").mask(has_floor, "link"),
    )


def served_from_cache(launches: pd.DataFrame, own: Ceilings | None) -> pd.Series:
    """Tells whether a launch moved more than DRAM can in its time, by no more than the cache holds.

    `own` are the device's ceilings: beating those of another says nothing.
    """
    if own is None or own.l2_bytes is None:
        return pd.Series(index=launches.index, dtype=schema.MAYBE)
    counted = launches["bytes"].astype(schema.REAL).where(launches["count_source"] != "declared")
    excess = counted.where(~_is_far(launches)) - _counted_us(launches) * own.bandwidth_gbps * 1e3
    return ((excess > 0) & (excess <= own.l2_bytes)).astype(schema.MAYBE).where(excess.notna())


def _is_far(launches: pd.DataFrame) -> NDArray[np.bool_]:
    """Marks the launches that reach host or peer memory, of which DRAM's rate says nothing."""
    if "note_codes" not in launches:
        return np.zeros(len(launches), bool)
    return has_code(launches, Code.FAR_MEMORY).to_numpy(bool)


def _compute_us(launches: pd.DataFrame, work: pd.DataFrame, ceilings: Ceilings) -> pd.Series:
    """Gives the slower unit's time, since the two run side by side. It is missing if a peak is."""
    row = pd.Index(launches["launch"]).get_indexer(pd.Index(work["launch"]))
    flops = work["flops"].to_numpy(np.int64, na_value=0)
    slowest, covered = np.zeros(len(launches)), np.zeros(len(launches), np.int64)
    for unit in work["unit"].unique():
        us = np.zeros(len(launches))
        for dtype in work["dtype"].unique():
            if peak := ceilings.peak(unit, dtype):
                chosen = ((work["unit"] == unit) & (work["dtype"] == dtype)).to_numpy() & (row >= 0)
                np.add.at(us, row[chosen], flops[chosen] / peak / 1e6)
                np.add.at(covered, row[chosen], flops[chosen])
        np.maximum(slowest, us, out=slowest)
    complete = (launches["flops"] <= covered).to_numpy(bool, na_value=False)
    return pd.Series(np.where(complete, slowest, np.nan), index=launches.index)
