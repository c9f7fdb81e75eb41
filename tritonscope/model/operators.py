"""The columns that say which part of a model some work belongs to. docs/models.md says what they mean."""

from __future__ import annotations

import functools
from enum import Enum
from typing import Literal, get_args

from tritonscope.model.columns import COUNT, REAL, SMALL, TEXT, Schema

Category = Literal[
    "matmul",
    "attention",
    "convolution",
    "norm",
    "reduction",
    "elementwise",
    "indexing",
    "optimizer",
    "communication",
    "copy",
    "other",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
PHASES = ("forward", "backward", "optimizer")
_SHORT_DTYPES = {"bfloat": "bf", "float": "fp", "uint": "u", "int": "i"}


class Trait(Enum):
    """What a finding needs to know of a call, beyond its counts. It is the `trait` column."""

    DENSE_MASK = "dense_mask"
    MATH_ATTENTION = "math_attention"
    FULL_FP32 = "full_fp32"
    MISALIGNED = "misaligned"
    CAST = "cast"
    RELAYOUT = "relayout"
    SYNC = "sync"


_NAMES = dict.fromkeys(("operator", "operands", "category", "module", "phase", "range", "trait"), TEXT)
CALLER = {"caller_file": TEXT, "caller_line": SMALL}

ATTRIBUTION: Schema = {**_NAMES, "call_id": COUNT}
"""The columns that `launches` has for this."""
MODULE_CALLS: Schema = {**dict.fromkeys(("module", "type", "root"), TEXT), "calls": COUNT, "rank": COUNT}
HOST_CALLS: Schema = {
    **_NAMES,
    **CALLER,
    **dict.fromkeys(("dot_flops", "flops", "bytes", "bytes_stored"), COUNT),
    **dict.fromkeys(("dot_unit", "dot_dtype", "vector_dtype", "count_source", "note"), TEXT),
    "rank": COUNT,
}

OPERATOR_KEYS = ("operator", "operands", "phase")
OPERATORS: Schema = {
    **dict.fromkeys((*OPERATOR_KEYS, "category"), TEXT),
    "calls": COUNT,
    **dict.fromkeys(("total_us", "share", "median_us", "dot_flops", "flops", "bytes"), REAL),
    **dict.fromkeys(("intensity", "tflops", "gbps", "floor_us", "roof_fraction"), REAL),
    "bound": TEXT,
    "recoverable_us": REAL,
    **dict.fromkeys(("label", "modules", "origin", "kernel", "count_source", "note", "note_codes"), TEXT),
    **CALLER,
}
MODULES: Schema = {
    **dict.fromkeys(("module", "phase", "pattern", "type"), TEXT),
    **dict.fromkeys(("depth", "calls"), COUNT),
    **dict.fromkeys(("total_us", "self_us", "share", "flops", "bytes", "floor_us", "recoverable_us"), REAL),
}


@functools.lru_cache(64)
def short_dtype(dtype: str) -> str:
    """Gives the short form of torch's name for a dtype, such as `bf16` for `bfloat16`."""
    long = next((each for each in _SHORT_DTYPES if dtype.startswith(each)), None)
    return dtype.replace(long, _SHORT_DTYPES[long], 1) if long else dtype
