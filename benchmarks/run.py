"""Measures tritonscope beside Proton and torch.profiler: `python benchmarks/run.py`.

Each profiler has its own process, and they take turns, in an order that rotates. The exit status is 1 if
a target is missed. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from statistics import mean, median

import worker
from profilers import PROFILERS
from tables import Targets, announce_device, in_turn, table

OURS, PROTON, TORCH, BARE = "tritonscope", "Proton", "torch.profiler", "no profiler"
PEERS = (OURS, PROTON, TORCH)
FOR_HOST_COST = tuple(name for name in PROFILERS if name != BARE)
HOST_LAUNCHES, TIMED_LAUNCHES = 2000, 20
START_TARGET_S, STATIC_HOST_TARGET = 0.3, 0.7
OTHER_HOST_TARGETS = {"launch_metadata": 1, "counts that depend on data": 2.5}
SPAWN = multiprocessing.get_context("spawn")


class Benchmark:
    def __init__(self, processes: Mapping[str, Executor], rounds: int) -> None:
        self._processes, self._rounds = processes, rounds
        self.targets = Targets()

    def run(self) -> None:
        preparing = [process.submit(worker.prepare) for process in self._processes.values()]
        with ProcessPoolExecutor(1, SPAWN) as newcomer:
            build_s = newcomer.submit(worker.build_native_code).result()
        print(f"The first start on a machine, which builds the native code, took {build_s:.1f} s.")
        (for_host_cost, for_durations), *_ = [each.result() for each in preparing]
        self._start_and_stop(for_host_cost[0])
        headings = ["bare launch", *(f"added by {name}" for name in FOR_HOST_COST), "ours ÷ Proton"]
        table("Host time, µs", headings, map(self._host, for_host_cost))
        table("Duration, µs", [*PEERS, "ours ÷ torch.profiler"], map(self._duration, for_durations))
        table("Tracing", ["scopes", "first profile, s", "later, s"], map(self._trace, for_durations))

    def _interleave(
        self, names: Sequence[str], workload: str, launches: int, rounds: int
    ) -> dict[str, list[worker.Round]]:
        results: dict[str, list[worker.Round]] = {name: [] for name in names}
        for turn in range(rounds):
            for name in in_turn(results, turn):
                results[name].append(
                    self._processes[name].submit(worker.measure, name, workload, launches).result()
                )
        return results

    def _start_and_stop(self, workload: str) -> None:
        results = self._interleave(PEERS, workload, 20_000, 4)
        rows = {
            "first start": [results[name][0].start_s for name in PEERS],
            "later starts": [median(each.start_s for each in results[name][1:]) for name in PEERS],
            "first launch after the first start": [results[name][0].first_launch_s for name in PEERS],
            "after later starts": [
                median(each.first_launch_s for each in results[name][1:]) for name in PEERS
            ],
            "first stop, 20,000 launches": [results[name][0].stop_s for name in PEERS],
            "later stops": [median(each.stop_s for each in results[name][1:]) for name in PEERS],
        }
        self.targets.require(rows["first start"][0] < START_TARGET_S, f"a start in under {START_TARGET_S} s")
        table("Seconds", PEERS, ([name, *(f"{each:.3f}" for each in row)] for name, row in rows.items()))

    def _host(self, workload: str) -> list[str]:
        results = self._interleave(list(PROFILERS), workload, HOST_LAUNCHES, self._rounds)
        bare = [each.host_us for each in results[BARE]]
        added = {
            name: median(each.host_us - own for each, own in zip(results[name], bare, strict=True))
            for name in FOR_HOST_COST
        }
        ratio = added[OURS] / added[PROTON]
        target = OTHER_HOST_TARGETS.get(workload, STATIC_HOST_TARGET)
        self.targets.require(ratio <= target, f"{target} of what Proton adds, with {workload}")
        return [workload, f"{median(bare):.1f}", *(f"{each:.1f}" for each in added.values()), f"{ratio:.2f}"]

    def _duration(self, workload: str) -> list[str]:
        results = self._interleave(PEERS, workload, TIMED_LAUNCHES, self._rounds)
        us = {name: median(mean(each.durations_us) for each in results[name]) for name in PEERS}
        self.targets.require(
            abs(us[OURS] - us[TORCH]) <= max(0.02 * us[TORCH], 0.1), f"the duration of {workload}"
        )
        return [workload, *(f"{us[name]:.2f}" for name in PEERS), f"{us[OURS] / us[TORCH]:.3f}"]

    def _trace(self, workload: str) -> list[str]:
        runs = [self._processes[OURS].submit(worker.trace, workload).result() for _ in range(4)]
        seconds, scopes = zip(*runs, strict=True)
        return [workload, f"{scopes[0]:,}", f"{seconds[0]:.2f}", f"{median(seconds[1:]):.2f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="for each figure (default: %(default)s)")
    rounds = parser.parse_args().rounds
    announce_device()

    with ExitStack() as stack:
        # The caches are empty, so that "first" includes everything that is ever compiled.
        for cache in ("TRITON_CACHE_DIR", "XDG_CACHE_HOME"):
            os.environ[cache] = stack.enter_context(tempfile.TemporaryDirectory())
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, SPAWN)) for name in PROFILERS}
        benchmark = Benchmark(processes, rounds)
        benchmark.run()
    return benchmark.targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
