"""The benchmarks that need a GPU reach into the package, and CI cannot run them. These keep them in step."""

import importlib
from pathlib import Path

import pytest
import torch

from tests.support import cases
from tests.support.standin import fresh

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

pytestmark = pytest.mark.no_gpu


def test_the_counts_benchmark_finds_our_own_device_work(device, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    gather, (table, out) = fresh(cases.gather), torch.zeros(2, 64)
    rows = importlib.import_module("counts_worker")._record(
        lambda: [gather[(1,)](table, torch.arange(64), out, BLOCK=64) for _ in range(2)]
    )
    assert rows["added_us"].tolist() == [1, 1]  # a tick for the copy of the indices


def test_the_overhead_benchmark_reads_a_profiles_time_and_checks_its_counts(device, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    overhead = importlib.import_module("overhead")
    monkeypatch.setattr(overhead, "warm_step", lambda: lambda: [device.enqueue("gemm") for _ in range(3)])
    monkeypatch.setattr(overhead.workloads, "scale", fresh(overhead.workloads.scale))
    measured = overhead.ours()
    assert measured.idle == pytest.approx(2 / 5)  # Each launch takes a tick, and so does each gap.
    rounds = dict.fromkeys((overhead.ours, overhead.theirs), measured)
    overhead.report_step(rounds, [rounds], overhead.Targets())
    assert "calls 40.0% of the step idle" in capsys.readouterr().out
    assert overhead.stop_s(3, "cpu") > 0
