"""Counts other people's kernels, and measures what that costs: `python benchmarks/counts.py`.

Each workload has a process. They compile side by side, and then have the GPU one at a time. The exit status
is 1 if a target is missed. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import counts_worker as worker
import libraries
import pandas as pd
from tables import Targets, announce_device, table

_COUNTED = ("exact", "replayed")
_MOST_CHANGE = 3  # per cent


def compile_ratio(kernels: pd.DataFrame) -> float:
    own, twins = kernels.groupby("workload")[["compile_s", "twin_compile_s"]].first().sum()
    return twins / own


def report_durations(kernels: pd.DataFrame, targets: Targets) -> None:
    change, noise = (
        100 * (kernels[arm] / kernels["uncounted_us"] - 1) for arm in ("counted_us", "control_us")
    )
    dependent = kernels["added_us"].notna()
    spreads = {
        "counting on, static": change[~dependent].abs(),
        "counting on, data-dependent": change[dependent].abs(),
        "counting off again": noise.abs(),
    }
    rows = (
        [
            name,
            *(f"{each.quantile(q):.2f}" for q in (0.5, 0.9, 1)),
            f"{(each >= _MOST_CHANGE).sum()} of {len(each)}",
        ]
        for name, each in spreads.items()
    )
    table("Change in duration, %", ["median", "90th percentile", "worst", f"{_MOST_CHANGE}% or more"], rows)

    moved = kernels.assign(change=change, noise=noise, dependent=dependent)[change.abs() >= _MOST_CHANGE]
    rows = (
        [
            r.kernel,
            "data-dependent" if r.dependent else "static",
            f"{r.uncounted_us:.1f}",
            f"{r.change:+.1f}",
            f"{r.noise:+.1f}",
        ]
        for r in moved.itertuples()
    )
    table("Kernels that moved", ["counts", "µs", "counting on, %", "off again, %"], rows)
    by_themselves = (noise.abs() >= _MOST_CHANGE).sum()
    targets.require(
        len(moved) <= by_themselves, f"no more kernels moved by {_MOST_CHANGE}% than in the control"
    )


def report(kernels: pd.DataFrame, static: pd.DataFrame, targets: Targets) -> None:
    kernels = kernels.assign(
        counted=kernels["count_source"].isin(_COUNTED),
        added=kernels["added_us"] / kernels["uncounted_us"],
    )

    def summary(name: object, rows: pd.DataFrame) -> list[object]:
        distinct = rows.groupby("kernel")["counted"].all()
        added = [f"{rows['added'].agg(how):.2f}" if rows["added"].any() else "" for how in ("median", "max")]
        outputs = "; ".join(rows["outputs"].unique())
        return [
            name,
            f"{distinct.sum()} of {len(distinct)}",
            outputs,
            rows["added"].count(),
            *added,
            f"{compile_ratio(rows):.2f}",
        ]

    groups = [*kernels.groupby("workload", sort=False), ("All", kernels.assign(outputs=""))]
    headings = [
        "kernels counted",
        "outputs",
        "data-dependent",
        "added ÷ own time, median",
        "worst",
        "twins' compile ÷ kernels'",
    ]
    table("Workload", headings, (summary(*group) for group in groups))
    for row in kernels[kernels["note"].notna()].itertuples():
        print(f"{row.kernel}: {row.count_source}, {row.note}")

    report_durations(kernels, targets)

    static = static.assign(ratio=static["added_us"] / static["kernel_us"])
    rows = (
        [r.Index, f"{r.kernel_us:.1f}", f"{r.added_us:.1f}", f"{r.ratio:.2f}", r.extra]
        for r in static.itertuples()
    )
    table("Static counts", ["kernel, µs", "counting, µs", "ratio", "more device work for 20 repeats"], rows)

    targets.require(kernels.groupby("kernel")["counted"].all().mean() >= 0.95, "95% of kernels counted")
    targets.require(not kernels["outputs"].eq("CHANGED").any(), "outputs unchanged")
    targets.require(
        not kernels["added"].median() > 1.5, "data-dependent counts in 1.5 times the kernel's time"
    )
    targets.require(compile_ratio(kernels) <= 1, "twins that compile as fast as their kernels")
    targets.require(not static["extra"].any(), "no device work for a repeat")
    targets.require(
        static.filter(like="matmul", axis=0)["ratio"].max() < 5, "the matmul counted in 5 times its time"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the workloads that match")
    parser.add_argument(
        "--configs", type=int, default=3, help="tried by each autotuner (default: %(default)s)"
    )
    parser.add_argument("--csv", type=Path, help="write a row for each kernel here")
    options = parser.parse_args()
    announce_device()
    names = [name for name in libraries.WORKLOADS if re.search(options.only, name)]

    with ExitStack() as stack:
        # Empty caches, so that every compile is measured.
        caches = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=caches, TORCHINDUCTOR_COMPILE_THREADS="1")
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in [*names, "static"]}
        preparing = {
            name: process.submit(worker.prepare, name, f"{caches}/{index}", options.configs)
            for index, (name, process) in enumerate(processes.items())
        }
        wait(preparing.values())
        targets, measured = Targets(), []
        preparing["static"].result()
        for name in names:
            measuring = (
                None if preparing[name].exception() else processes[name].submit(worker.measure_library, name)
            )
            if error := (measuring or preparing[name]).exception():
                targets.require(False, f"running {name} ({error!r:.500})")
            elif measuring:
                measured.append(measuring.result())
        static = processes["static"].submit(worker.measure_static).result()

    kernels = pd.concat(measured, ignore_index=True)
    if options.csv:
        kernels.to_csv(options.csv, index=False)
    report(kernels, static, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
