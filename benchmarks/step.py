"""A compiled transformer's training step, beside torch.profiler: `python benchmarks/step.py`.

Each profiler has its own process, and they take turns. The exit status is 1 if the kernels differ in number,
or their total time by over 2%.
"""

from __future__ import annotations

import functools
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

import libraries
import torch
from tables import Targets, announce_device, table

import tritonscope as ts

ROUNDS, TOLERANCE = 9, 0.02


@functools.cache
def warm_step() -> libraries.Step:
    step = libraries.step_of("Inductor transformer")
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    return step


class Round(NamedTuple):
    kernels: float
    device_us: float
    plain_ms: float
    profiled_ms: float
    later_ms: float
    uncounted: float = 0
    """Inductor's kernels that have no counts."""


def wall_ms() -> float:
    """Of one step, from an idle device to an idle device."""
    step, began = warm_step(), time.perf_counter()
    step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def ours() -> Round:
    plain_ms = min(wall_ms(), wall_ms())
    with ts.profile() as profile:
        profiled_ms = wall_ms()
    with ts.profile():
        later_ms = min(wall_ms() for _ in range(3))
    rows = profile.launches.query("origin != 'copy'")
    uncounted = rows.query("origin == 'inductor'")["bytes"].isna().sum()
    return Round(len(rows), rows["duration_us"].sum(), plain_ms, profiled_ms, later_ms, uncounted)


def theirs() -> Round:
    plain_ms = min(wall_ms(), wall_ms())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        profiled_ms = wall_ms()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        later_ms = min(wall_ms() for _ in range(3))
    events = profiler.profiler.kineto_results.events()
    on_device = [
        each for each in events if each.device_type().name == "CUDA" and not each.is_user_annotation()
    ]
    kernels = [each for each in on_device if not each.name().startswith(("Memcpy", "Memset"))]
    device_us = sum(each.duration_ns() for each in kernels) / 1e3
    return Round(len(kernels), device_us, plain_ms, profiled_ms, later_ms)


def main() -> int:
    announce_device()
    spawn = multiprocessing.get_context("spawn")
    # The second process takes the first's compiled and tuned kernels from the disk cache.
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        rounds = [(first.submit(theirs).result(), second.submit(ours).result()) for _ in range(ROUNDS)]
    peer, own = (Round(*map(median, zip(*results, strict=True))) for results in zip(*rounds, strict=True))
    titles = {
        "kernels": ",.0f",
        "their time, µs": ",.0f",
        "the step with no profiler, ms": ".1f",
        "the first step of a profile, ms": ".1f",
        "a later step, ms": ".1f",
    }
    rows = [
        [title, f"{mine:{form}}", f"{other:{form}}", f"{mine / other:.3f}"]
        for (title, form), mine, other in zip(titles.items(), own, peer, strict=False)
    ]
    table("A training step", ["tritonscope", "torch.profiler", "ratio"], rows)

    targets = Targets()
    targets.require(own.kernels == peer.kernels, "the same number of kernels")
    targets.require(abs(own.device_us / peer.device_us - 1) <= TOLERANCE, "the same total time")
    targets.require(not own.uncounted, f"counts for all of Inductor's kernels ({own.uncounted} have none)")
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
