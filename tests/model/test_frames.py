"""Our ways to make and read rows, beside pandas' own."""

import itertools

import numpy as np
import pandas as pd
import pytest

from tritonscope.model import schema
from tritonscope.model.frames import distinct_rows, group_numbers, records

COLUMNS = {"text": schema.TEXT, "count": schema.COUNT, "real": schema.REAL, "maybe": schema.MAYBE}
ROWS = [*itertools.product(["b", None, "a"], [2**60 + 1, None], [0.5, None], [None, True])] * 2


@pytest.mark.parametrize("rows", [ROWS, [(None,) * 4], []])
def test_records_are_those_of_pandas(rows):
    table = schema.from_rows(rows, COLUMNS).assign(flag=True, number=1)
    assert repr(records(table)) == repr(table.to_dict("records"))


@pytest.mark.parametrize("rows", [ROWS, []])
def test_distinct_rows_give_back_every_row(rows):
    distinct, places = distinct_rows(schema.from_rows(rows, COLUMNS))
    assert len(distinct) == len(rows) // 2
    assert [tuple(distinct[place].values()) for place in places] == rows


def test_groups_stay_apart_where_their_combinations_would_overflow():
    first, rest = np.random.default_rng(0).integers(2, size=(2, 50))
    table = pd.DataFrame({0: first, **dict.fromkeys(range(1, 100), np.where(rest, 1, np.nan))})
    expected = table.groupby(list(table), dropna=False, sort=False).ngroup()
    assert group_numbers(table, table.columns).tolist() == expected.tolist()


def test_dicts_and_tuples_make_the_same_table():
    dicts = [{name: each for name, each in zip(COLUMNS, row, strict=True) if each} for row in ROWS]
    table = schema.from_rows([each | {"other": 1} for each in dicts], COLUMNS)
    pd.testing.assert_frame_equal(table, schema.from_rows(ROWS, COLUMNS))
    assert table.dtypes.astype(str).to_dict() == COLUMNS


def test_a_missing_column_can_be_written_without_a_change_to_others():
    table = schema.from_rows([{}, {}], {**COLUMNS, "more": schema.COUNT})
    table.loc[0, ["count", "real"]] = 1
    assert table.notna().sum().to_dict() == {"text": 0, "count": 1, "real": 1, "maybe": 0, "more": 0}


def test_an_empty_table_can_be_changed_without_a_change_to_the_next():
    table = schema.from_rows([], COLUMNS)
    table["more"], table.columns.name, table.index.name = 1, "columns", "rows"
    table = schema.from_rows([], COLUMNS)
    assert table.dtypes.astype(str).to_dict() == COLUMNS
    assert (table.columns.name, table.index.name) == (None, None)
