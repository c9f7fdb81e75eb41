"""The columns of each table, with their types. docs/tables.md says what they mean."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.model.columns import COUNT as COUNT
from tritonscope.model.columns import FLAG as FLAG
from tritonscope.model.columns import KERNEL_KEYS as KERNEL_KEYS
from tritonscope.model.columns import LINE
from tritonscope.model.columns import MAYBE as MAYBE
from tritonscope.model.columns import REAL as REAL
from tritonscope.model.columns import SMALL as SMALL
from tritonscope.model.columns import TEXT as TEXT
from tritonscope.model.columns import Schema as Schema
from tritonscope.model.counters import COUNTERS, INSTRUCTIONS, METRICS, STALLS
from tritonscope.model.counts import SUMS
from tritonscope.model.experiments import EXPERIMENTS
from tritonscope.model.operators import ATTRIBUTION, HOST_CALLS, MODULE_CALLS

Column = pd.Series | pd.Categorical | NDArray[Any]

COUNT_COLUMNS = (
    *("dot_flops", "flops", "flops8", "flops16", "flops32", "flops64"),
    *("bytes_loaded", "bytes_stored", "bytes_atomic", "bytes", "declared_flops", "declared_bytes"),
)
RATE_COLUMNS = ("intensity", "tflops", "gbps", "floor_us", "roof_fraction")
TRITON_ORIGINS = ("triton", "inductor")
BUILD_COLUMNS = {
    **dict.fromkeys(("registers", "spills", "shared_bytes"), COUNT),
    **dict.fromkeys(("occupancy", "waves"), REAL),
}
_SHAPE = dict.fromkeys(("grid_x", "grid_y", "grid_z", "num_warps", "num_stages"), COUNT)
_DEFINED_AT = {"kernel_file": TEXT, "kernel_line": SMALL}

LAUNCHES: Schema = {
    "launch": "int64",
    **dict.fromkeys(("kernel", "label", "origin"), TEXT),
    **dict.fromkeys(("rank", "device", "stream"), COUNT),
    "graph": FLAG,
    **dict.fromkeys(("start_us", "duration_us"), REAL),
    **_SHAPE,
    **dict.fromkeys(("config", "signature"), TEXT),
    **BUILD_COLUMNS,
    **dict.fromkeys(COUNT_COLUMNS, COUNT),
    **dict.fromkeys(("count_source", "note"), TEXT),
    **dict.fromkeys(RATE_COLUMNS, REAL),
    "bound": TEXT,
    "traced": FLAG,
    "trace_slowdown": REAL,
    "perturbed": FLAG,
    "idle_before_us": REAL,
    "from_cache": MAYBE,
    "build": COUNT,
    **_DEFINED_AT,
    "caller_file": TEXT,
    "caller_line": SMALL,
    "trace_distortion": TEXT,
    "note_codes": TEXT,
    **dict.fromkeys(("early_us", "own_us"), REAL),
    **ATTRIBUTION,
}
KERNELS: Schema = {
    **dict.fromkeys((*KERNEL_KEYS, "label", "origin"), TEXT),
    "calls": COUNT,
    **dict.fromkeys(("total_us", "median_us", "iqr_us", "share"), REAL),
    **_SHAPE,
    **BUILD_COLUMNS,
    **dict.fromkeys(COUNT_COLUMNS, REAL),
    **dict.fromkeys(("count_source", "note"), TEXT),
    **dict.fromkeys(RATE_COLUMNS, REAL),
    "bound": TEXT,
    "recoverable_us": REAL,
    "from_cache": MAYBE,
    **_DEFINED_AT,
    "note_codes": TEXT,
}
# Wide enough for arithmetic: a narrow integer would overflow in silence in a user's own expression.
_WARP = dict.fromkeys(("launch", "program", "sm", "warp"), "int64")
SCOPES: Schema = {
    **_WARP,
    "scope": TEXT,
    **dict.fromkeys(("depth", "start_clock", "cycles"), "int64"),
    **dict.fromkeys(("start_us", "duration_us"), REAL),
    **dict.fromkeys(("kind", "file"), TEXT),
    "line": SMALL,
    **dict.fromkeys(("source", "lines"), TEXT),
}
WARPS: Schema = {**_WARP, "role": TEXT, "dropped_records": COUNT}
WORK: Schema = {"launch": "int64", "unit": TEXT, "dtype": TEXT, "flops": COUNT}
LINES: Schema = {
    **dict.fromkeys(KERNEL_KEYS, TEXT),
    **LINE,
    **dict.fromkeys((*SUMS, "cycles", "time_share"), REAL),
    "partial": FLAG,
}
PROGRAMS: Schema = {**dict.fromkeys(("program", "x", "y", "z"), "int64"), **dict.fromkeys(SUMS, COUNT)}
COUNTED: Schema = dict.fromkeys(("launch", "counts"), "int64")
LINE_COUNTS: Schema = {"counts": "int64", **LINE, **dict.fromkeys(SUMS, COUNT)}
PROGRAM_RUNS: Schema = dict.fromkeys(("counts", "program", *SUMS), "int64")
AUTOTUNE: Schema = {
    **dict.fromkeys(("kernel", "key", "config"), TEXT),
    "median_us": REAL,
    **dict.fromkeys(("registers", "spills"), COUNT),
    "chosen": FLAG,
    "error": TEXT,
    "rank": COUNT,
}
PREPARATION: Schema = {**dict.fromkeys(("kernel", "activity"), TEXT), "duration_us": REAL, "rank": COUNT}
BUILDS: Schema = {"build": "int64", **dict.fromkeys(("ttgir", "assembly"), TEXT)}
SOURCES: Schema = {"build": "int64", "file": TEXT, "line": SMALL, "text": TEXT}

STORED: Mapping[str, Schema] = {
    "launches": LAUNCHES,
    "work": WORK,
    "scopes": SCOPES,
    "warps": WARPS,
    "counted": COUNTED,
    "line_counts": LINE_COUNTS,
    "program_runs": PROGRAM_RUNS,
    "autotune": AUTOTUNE,
    "preparation": PREPARATION,
    "builds": BUILDS,
    "sources": SOURCES,
    "experiments": EXPERIMENTS,
    "counters": COUNTERS,
    "metrics": METRICS,
    "stalls": STALLS,
    "instructions": INSTRUCTIONS,
    "module_calls": MODULE_CALLS,
    "host_calls": HOST_CALLS,
}


def _empty_unless_given(columns: Schema) -> Any:
    return field(default_factory=lambda: from_rows([], columns))


@dataclass(frozen=True)
class Tables:
    """What a profile stores. Its other tables are derived from these."""

    launches: pd.DataFrame
    work: pd.DataFrame
    """Each launch's flops by unit and operand type, from which a floor follows for any ceilings."""
    scopes: pd.DataFrame
    warps: pd.DataFrame
    counted: pd.DataFrame
    """For each counted launch, the id of its counts in the next two. Repeats share one."""
    line_counts: pd.DataFrame
    program_runs: pd.DataFrame
    """A row holds for its program and for those that follow, up to the next row."""
    autotune: pd.DataFrame
    preparation: pd.DataFrame
    """The host's time in each `compile` and `autotune`. A tuning's own compiles are not in its time."""
    builds: pd.DataFrame
    """Each binary's TTGIR, and its PTX or AMDGCN, with line numbers. Nothing, for the interpreter."""
    sources: pd.DataFrame
    """The text of each build's function, and then of its helpers. `line` is where the text starts."""
    experiments: pd.DataFrame = _empty_unless_given(EXPERIMENTS)
    counters: pd.DataFrame = _empty_unless_given(COUNTERS)
    metrics: pd.DataFrame = _empty_unless_given(METRICS)
    stalls: pd.DataFrame = _empty_unless_given(STALLS)
    instructions: pd.DataFrame = _empty_unless_given(INSTRUCTIONS)
    module_calls: pd.DataFrame = _empty_unless_given(MODULE_CALLS)
    host_calls: pd.DataFrame = _empty_unless_given(HOST_CALLS)
    """With no GPU, these are the calls of operators on CPU tensors, in order and with their counts."""


def conform(table: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Gives the schema's columns, in its order and with its types. One that `table` lacks is all missing."""
    table = table.reset_index(drop=True)
    return _from_columns(table, schema, table.index)


def from_rows(rows: Sequence[Mapping[str, Any]] | Sequence[tuple[Any, ...]], schema: Schema) -> pd.DataFrame:
    """Makes a table from dicts, which may lack columns or have others, or from tuples of every column."""
    if not rows:
        return _empty(*schema.items()).copy()
    # As objects, since a float would round a large count.
    cells = pd.DataFrame(rows, dtype=object)
    names: Iterable[Any] = schema if isinstance(rows[0], tuple) else cells.columns
    return _from_columns(dict(zip(names, cells.to_numpy().T, strict=True)), schema, pd.RangeIndex(len(rows)))


def assign(table: pd.DataFrame, schema: Schema, **columns: Column) -> pd.DataFrame:
    """Sets some columns with the schema's types, which is quicker than to conform them all."""
    return table.assign(**{name: typed(values, schema[name]) for name, values in columns.items()})


def concatenate(parts: Sequence[pd.DataFrame], schema: Schema) -> pd.DataFrame:
    """Unlike a plain concat, this never expands a categorical into strings."""
    parts = [conform(part, schema) for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else from_rows([], schema)
    for name in (name for name, dtype in schema.items() if dtype == TEXT):
        held = [part[name].cat.categories.tolist() for part in parts]
        together = sorted({text for texts in held for text in texts})
        for part, texts in zip(parts, held, strict=True):
            if texts != together:
                part[name] = part[name].cat.set_categories(_categories(together))
    return pd.concat(parts, ignore_index=True)


def typed(values: Column, dtype: str) -> Any:
    """Gives a column one of the schemas' types."""
    if dtype == TEXT:
        return _text(values)
    if isinstance(values, np.ndarray) and dtype in _NULLABLE:
        return _nullable(values, dtype)
    return values if values.dtype == _dtype(dtype) else values.astype(_dtype(dtype))


def missing(dtype: str, rows: int) -> Any:
    """Gives a column with no values. The zeros behind a mask take no memory until they are written."""
    if dtype in _NULLABLE:
        return _NULLABLE[dtype](np.zeros(rows, _dtype(dtype).type), np.ones(rows, bool))
    return _no_rows(dtype).take(np.full(rows, -1), allow_fill=True)


@functools.lru_cache(64)
def _empty(*columns: tuple[str, str]) -> pd.DataFrame:
    """Most of a profile's tables are empty, and to copy one is quicker than to make it."""
    return _from_columns({}, dict(columns), pd.RangeIndex(0))


@functools.cache
def _no_rows(dtype: str) -> Any:
    return pd.Series([], dtype=_NO_TEXT if dtype == TEXT else _dtype(dtype)).array


def _from_columns(given: pd.DataFrame | Mapping[str, Any], schema: Schema, index: pd.Index) -> pd.DataFrame:
    columns = {
        name: typed(given[name], dtype) if name in given else missing(dtype, len(index))
        for name, dtype in schema.items()
    }
    return pd.DataFrame(columns, index, copy=False)


def _nullable(values: NDArray[Any], dtype: str) -> Any:
    """Spares the commonest column, which has Python's integers, the slow checks of pandas."""
    if dtype != COUNT or values.dtype != object or pd.api.types.infer_dtype(values) != "integer":
        return pd.array(values, _dtype(dtype))
    is_missing = pd.isna(values)
    return pd.arrays.IntegerArray(np.where(is_missing, 0, values).astype(np.int64), is_missing)


def _text(column: Column) -> Any:
    """Gives a categorical whose categories are the strings in use, sorted, however the values were made."""
    values: Any = column.array if isinstance(column, pd.Series) else column
    values = pd.arrays.NumpyExtensionArray(values) if isinstance(values, np.ndarray) else values
    is_coded = isinstance(values, pd.Categorical)
    codes, distinct = (values.codes, values.categories) if is_coded else values.factorize()
    given = distinct.tolist()
    texts = [_encodable(each) for each in given]
    # A missing value's code is -1, which marks the spare entry at the end.
    is_used = np.zeros(len(texts) + 1, bool)
    is_used[codes] = True
    in_use = sorted(set(itertools.compress(texts, is_used.tolist())))
    if is_coded and not values.ordered and in_use == given and distinct.dtype == _STRINGS:
        return column
    code_of = {text: code for code, text in enumerate(in_use)}
    recoded = np.array([*(code_of.get(text, -1) for text in texts), -1], np.min_scalar_type(-len(texts) - 1))
    dtype = pd.CategoricalDtype(_categories(in_use)) if in_use else _NO_TEXT
    return pd.Categorical.from_codes(recoded[codes], dtype=dtype, validate=False)


def _categories(texts: Iterable[str]) -> pd.Index:
    return pd.Index(sorted(texts), dtype=str)


_NO_TEXT = pd.CategoricalDtype(_categories([]))
_STRINGS = _NO_TEXT.categories.dtype
_NULLABLE = {COUNT: pd.arrays.IntegerArray, SMALL: pd.arrays.IntegerArray, MAYBE: pd.arrays.BooleanArray}
_dtype: Callable[[str], Any] = functools.cache(pd.api.types.pandas_dtype)


def _encodable(value: object) -> str:
    """Arrow cannot hold a lone surrogate, which a file's name or a declared one may have."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
