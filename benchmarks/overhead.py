"""What a profile costs a whole step, and how soon it answers: `python benchmarks/overhead.py`.

Each profiler has its own process, and they take turns. The exit status is 1 if a target is missed.
docs/performance.md has the method.
"""

from __future__ import annotations

import functools
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager
from statistics import median
from typing import NamedTuple

import torch
import torch._inductor.config
import triton
import workloads
from tables import Targets, announce_device, in_turn, table

import tritonscope as ts
from tritonscope.analysis import spending

ROUNDS, SHAPES, BLOCK = 7, 5000, 1024
STEP_TARGET, IDLE_TARGET, SUMMARY_TARGET_S, SHAPES_TARGET_S = 1.10, 0.03, 0.3, 1.0


class Round(NamedTuple):
    slowdown: float
    """The only step of a profile, over the same process's step with no profiler."""
    second_slowdown: float
    """The second step of another profile, in which every launch is known."""
    answer_s: float
    """From the end of the step to the profiler's printed table."""
    idle: float = math.nan
    plain_idle: float = math.nan


Side = Callable[[], Round]


@functools.cache
def warm_step() -> Callable[[], object]:
    import model_steps

    return model_steps.warm("Llama, training, compiled").step


def as_in_a_notebook() -> None:
    """Loading the extension has us watch a compile, which ties each of its kernels to a module."""
    torch._inductor.config.fx_graph_cache = False
    ts.watch_graphs()


def step_s() -> float:
    """Times one step, from an idle device to an idle device."""
    step, began = warm_step(), time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def plain_s() -> float:
    return median(step_s() for _ in range(3))


def second_step_s(profile: AbstractContextManager[object]) -> float:
    with profile:
        step_s()
        return step_s()


def ours() -> Round:
    plain = plain_s()
    with ts.profile() as profile:
        profiled, ended = step_s(), time.perf_counter()
    repr(profile)
    answer_s = time.perf_counter() - ended
    us = spending.on_device(profile.launches)
    idle_us, busy_us = us.pop("idle", 0), sum(us.values())
    second = second_step_s(ts.profile()) / plain
    return Round(profiled / plain, second, answer_s, idle_us / (idle_us + busy_us), 1 - busy_us / 1e6 / plain)


def theirs() -> Round:
    plain = plain_s()
    with torch.profiler.profile(record_shapes=True) as profile:
        profiled, ended = step_s(), time.perf_counter()
    profile.key_averages().table()
    answer_s = time.perf_counter() - ended
    return Round(
        profiled / plain, second_step_s(torch.profiler.profile(record_shapes=True)) / plain, answer_s
    )


def stop_s(shapes: int, device: str = "cuda") -> float:
    """Times the stop of a profile in which no two launches have the same shape."""
    x, out = torch.ones(2, 16 * shapes, device=device)
    with ts.profile() as profile:
        for n in range(16, 16 * shapes + 1, 16):
            workloads.scale[(triton.cdiv(n, BLOCK),)](x[:n], out[:n], 2.0, n, BLOCK=BLOCK)
        torch.cuda.synchronize()
        ended = time.perf_counter()
    seconds = time.perf_counter() - ended
    if profile.launches["bytes"].nunique() != shapes:
        raise RuntimeError(f"some launches were not counted:\n{profile}")
    return seconds


def report_step(once: dict[Side, Round], rounds: Sequence[dict[Side, Round]], targets: Targets) -> None:
    own, peer = (
        Round(*map(median, zip(*(each[side] for each in rounds), strict=True))) for side in (ours, theirs)
    )
    figures = {
        "the step ÷ its plain time": (own.slowdown, peer.slowdown),
        "in the first profile": (once[ours].slowdown, once[theirs].slowdown),
        "a second step in one profile": (own.second_slowdown, peer.second_slowdown),
        "from its end to the summary, s": (own.answer_s, peer.answer_s),
        "after the first profile": (once[ours].answer_s, once[theirs].answer_s),
    }
    rows = ([name, *(f"{each:.2f}" for each in pair)] for name, pair in figures.items())
    table("A compiled Llama step", ["tritonscope", "torch.profiler, with shapes"], rows)
    print(f"\nThe summary calls {own.idle:.1%} of the step idle. With no profiler, {own.plain_idle:.1%} is.")
    targets.require(own.slowdown <= STEP_TARGET, f"a step within {STEP_TARGET} of its plain time")
    targets.require(own.slowdown <= peer.slowdown, "a step no slower than under torch.profiler")
    targets.require(abs(own.idle - own.plain_idle) <= IDLE_TARGET, "an idle share like a plain run's")
    targets.require(own.answer_s <= SUMMARY_TARGET_S, f"the summary within {SUMMARY_TARGET_S} s")


def report_shapes(process: Executor, targets: Targets) -> None:
    first_s, *later_s = (process.submit(stop_s, SHAPES).result() for _ in range(4))
    print(f"A stop after {SHAPES:,} shapes takes {median(later_s):.2f} s, and the first {first_s:.2f} s.")
    targets.require(
        median(later_s) <= SHAPES_TARGET_S, f"a stop after many shapes within {SHAPES_TARGET_S} s"
    )


def main() -> int:
    announce_device()
    spawn, targets = multiprocessing.get_context("spawn"), Targets()
    with ProcessPoolExecutor(1, spawn, as_in_a_notebook) as first, ProcessPoolExecutor(1, spawn) as second:
        processes: dict[Side, Executor] = {ours: first, theirs: second}
        for compiling in [each.submit(step_s) for each in processes.values()]:
            compiling.result()
        # The first round compiles the twins, and is shown apart.
        once, *rounds = (
            {side: processes[side].submit(side).result() for side in in_turn(processes, turn)}
            for turn in range(1 + ROUNDS)
        )
        report_step(once, rounds, targets)
        report_shapes(first, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
