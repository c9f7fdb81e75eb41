"""Reads the rows of a table. pandas has its own ways, which take several times as long on our columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from tritonscope.model.notes import Code

Record = dict[Any, Any]

_FEW_CATEGORIES = 1000


def records(table: pd.DataFrame) -> list[Record]:
    """Gives the rows as dicts of plain values. A missing integer or flag is None, and all else is NaN."""
    return zipped({name: _plain(column) for name, column in table.items()}) if len(table) else []


def zipped(columns: Mapping[Any, Iterable[Any]]) -> list[Record]:
    """Turns columns of one length into rows."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def has_code(table: pd.DataFrame, code: Code) -> pd.Series:
    """Marks the rows that have a note with this code."""
    codes = table["note_codes"]
    return codes.isin([each for each in codes.cat.categories if code.is_in(each)])


def group_numbers(table: pd.DataFrame, columns: Iterable[str]) -> NDArray[np.intp]:
    """Numbers the rows by their values in `columns`, in order of first appearance. Missing ones are alike."""
    key = np.zeros(len(table), np.int64)
    for name in columns:
        column = table[name].array
        codes = column.codes if isinstance(column, pd.Categorical) else column.factorize()[0]
        radix = int(codes.max(initial=0)) + 2
        if int(key.max(initial=0)) * radix >= 1 << 62:
            key = pd.factorize(key)[0]
        key *= radix
        key += codes
        key += 1  # A missing value's code is -1.
    # Without a hint, the hash table would have room for every row.
    return pd.factorize(key, size_hint=1024)[0]


def distinct_rows(table: pd.DataFrame) -> tuple[list[Record], NDArray[np.intp]]:
    """Gives the distinct rows, with None for what is missing, and the place of each row among them."""
    places = group_numbers(table, table.columns)
    # The numbers rise with each new row, so their running maximum is sorted.
    firsts = np.searchsorted(np.maximum.accumulate(places), np.arange(places.max(initial=-1) + 1))
    return zipped({name: objects(table[name].array.take(firsts), None) for name in table}), places


def _plain(column: pd.Series) -> Iterable[Any]:
    if isinstance(column.dtype, np.dtype):
        return column.tolist()
    return objects(column.array, None if column.dtype.na_value is pd.NA else math.nan)


def objects(values: ExtensionArray, missing: Any) -> NDArray[Any]:
    """Gives the values as Python's own objects, with `missing` in the place of those that are."""
    if isinstance(values, pd.Categorical) and len(values.categories) <= _FEW_CATEGORIES:
        return np.array([*values.categories.tolist(), missing], object).take(values.codes)
    return np.where(values.isna(), missing, values.to_numpy(object))
