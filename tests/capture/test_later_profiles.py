"""A later profile reuses what an earlier one found of a launch, but only where that must still hold."""

import pandas as pd
import pytest
import torch

import tritonscope as ts
from tests.support import cases
from tests.support.standin import column, fresh
from tests.support.tracing_machine import TracingStandIn
from tritonscope.capture.collectors.counting.run import LaunchCounter
from tritonscope.capture.hooks import callers
from tritonscope.capture.launch import far_memory, launch_key

pytestmark = pytest.mark.no_gpu


@pytest.fixture
def twins_run(monkeypatch):
    runs, run = [], LaunchCounter._run
    monkeypatch.setattr(LaunchCounter, "_run", lambda *args: runs.append(1) or run(*args))
    return runs


def profiled(kernel, /, *lives, size=512, **options):
    with ts.profile(**options) as profile:
        for live in lives:
            kernel[(4,)](torch.zeros(512)[:size], torch.zeros(512), live, BLOCK=128)
    return profile


def test_the_same_cell_again_has_the_same_tables_and_runs_no_twin(device, launch_path, twins_run):
    kernel = fresh(cases.early_return)
    first, again = (profiled(kernel, 2, 3, 2) for _ in range(2))
    assert (column(again, "bytes"), len(twins_run)) == ([2048, 3072, 2048], 2)
    for table in ("launches", "lines"):
        tables = (getattr(each, table) for each in (first, again))
        pd.testing.assert_frame_equal(*(each.drop(columns="start_us", errors="ignore") for each in tables))


def test_another_scalar_or_shape_is_looked_at_afresh(device):
    kernel = fresh(cases.early_return)
    profiled(kernel, 2)
    assert column(profiled(kernel, 3), "bytes") == [3072]
    assert "source=float32[256]" in column(profiled(kernel, 2, size=256), "signature")[0]


@pytest.mark.parametrize("options", [{"count": False}, {"kernel": "another"}])
@pytest.mark.filterwarnings("ignore::tritonscope.TritonscopeWarning")
def test_a_profile_that_does_not_count_a_kernel_neither_takes_nor_leaves_counts(device, options):
    kernel = fresh(cases.early_return)
    profiled(kernel, 2, 3, **options)
    assert column(profiled(kernel, 3, 2), "bytes") == [3072, 2048]
    assert column(profiled(kernel, 2, **options), "bytes") == [None]


def test_a_tensor_of_the_same_layout_may_be_in_other_memory(device, monkeypatch):
    kernel = fresh(cases.early_return)
    for place in (None, "host", None):
        monkeypatch.setattr(far_memory, "far_place", lambda *_, place=place: place)
        assert ("@host" in column(profiled(kernel, 2), "signature")[0]) == bool(place)


def test_a_launch_that_leaves_its_tensors_is_counted_each_time(device, twins_run):
    kernel, runs = fresh(cases.strided_copy), []
    for _ in range(2):
        with ts.profile():
            kernel[(1,)](torch.from_dlpack(torch.zeros(1 << 16)[:16]), torch.zeros(16), 1024, BLOCK=16)
        runs.append(len(twins_run))
    assert 0 < runs[0] < runs[1]


def test_calling_lines_are_remembered_up_to_a_limit(device, monkeypatch):
    kernel, learnt = fresh(cases.early_return), callers.remembering_callers()
    lines = [column(profiled(kernel, 2), "caller_line") for _ in range(2)]
    assert callers.remembering_callers() is learnt
    monkeypatch.setattr(callers, "_MOST_LEARNT", 0)
    lines.append(column(profiled(kernel, 2), "caller_line"))
    assert callers.remembering_callers() is not learnt
    assert lines == [[profiled.__code__.co_firstlineno + 3]] * 3


def test_only_the_latest_keys_are_kept(device, monkeypatch, twins_run):
    monkeypatch.setattr(launch_key, "_KEYS_KEPT", 2)
    kernel = fresh(cases.early_return)
    for _ in range(2):
        profiled(kernel, 2, 3, 4)
    assert len(twins_run) == 3 + 1


def test_a_larger_budget_gives_the_programs_that_a_smaller_one_could_not(device):
    kernel, x = fresh(cases.early_return), torch.zeros(256)

    def programs(scratch_mb):
        with ts.profile(scratch_mb=scratch_mb) as profile:
            kernel[(9000,)](x, x, 2, BLOCK=128)
        return profile.programs(0)

    with pytest.raises(ts.TritonscopeError, match="raise scratch_mb"):
        programs(1)
    assert len(programs(256)) == 9000


def test_a_launch_with_known_counts_is_still_surveyed_before_it_is_traced(monkeypatch, twins_run):
    device, kernel = TracingStandIn(monkeypatch), fresh(cases.early_return)
    try:
        profiled(kernel, 2)
        profile = profiled(kernel, 2, trace=True)
    finally:
        device.forget()
    assert (column(profile, "traced"), column(profile, "bytes"), len(twins_run)) == ([True], [2048], 2)
