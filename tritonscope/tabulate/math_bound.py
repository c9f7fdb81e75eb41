"""Corrects `bound` for kernels whose few flops are costly ones, such as sines."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd

from tritonscope.ir import math_functions
from tritonscope.model import schema
from tritonscope.model.ceilings import Ceilings
from tritonscope.model.device import Device
from tritonscope.model.overlap import working_us


def with_math_bounds(
    launches: pd.DataFrame, builds: pd.DataFrame, ceilings: Ceilings | None, devices: Mapping[int, Device]
) -> pd.DataFrame:
    """Calls a launch compute-bound if its math functions take longer than its bytes. Its floor stays.

    Each call is taken to run once in each program. A launch that beat that estimate has branched round some.
    """
    if ceilings is None or any(each.is_amd for each in devices.values()):
        return launches
    instructions = {
        build: count
        for build, text in zip(builds["build"].tolist(), builds["ttgir"].tolist(), strict=True)
        if isinstance(text, str) and (count := math_functions.instructions_in(text)) is not None
    }
    if not instructions:
        return launches
    programs = launches[["grid_x", "grid_y", "grid_z"]].astype(schema.REAL).prod(axis=1)
    in_all = launches["build"].astype(schema.REAL).map(instructions) * programs
    math_us = in_all / math_functions.instructions_per_us(ceilings)
    is_bound = (launches["bound"] == "memory") & math_us.between(launches["floor_us"], working_us(launches))
    bound = launches["bound"].cat.set_categories(launches["bound"].cat.categories.union(["compute"]))
    return launches.assign(bound=bound.mask(is_bound, "compute").cat.remove_unused_categories())
