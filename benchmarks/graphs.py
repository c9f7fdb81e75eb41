"""A decode step inside a CUDA graph, its counts and their cost: `python benchmarks/graphs.py`.

The exit status is 1 if a target is missed. docs/performance.md has the method.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from statistics import median

import pandas as pd
import serving
import torch
from tables import Targets, announce_device, in_turn, table

import tritonscope as ts

ROUNDS, STEPS, SLOWDOWN_TARGET, AFTERWARDS_TARGET = 7, 20, 1.15, 1.01
COUNTS = ["kernel", "flops", "bytes_loaded", "bytes_stored", "bytes"]
WAYS = {"no profile": None, "timed only": False, "counted": True}


def steps_ms(step: Callable[[], object], steps: int) -> float:
    """Gives the time of each, from an idle device to an idle device."""
    began = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / steps * 1e3


def measure(decoder: serving.Decoder, graph: torch.cuda.CUDAGraph, count: bool | None) -> list[float]:
    """Gives the milliseconds of the first step, of each later one, and of the profile's stop."""
    decoder.restart()
    torch.cuda.synchronize()
    if count is None:
        return [steps_ms(graph.replay, 1), steps_ms(graph.replay, STEPS - 1), 0]
    with ts.profile(count=count):
        times, ended = [steps_ms(graph.replay, 1), steps_ms(graph.replay, STEPS - 1)], time.perf_counter()
    return [*times, (time.perf_counter() - ended) * 1e3]


def counted(decoder: serving.Decoder, step: Callable[[], object]) -> tuple[pd.DataFrame, torch.Tensor]:
    decoder.restart()
    with ts.profile() as profile:
        steps_ms(step, STEPS)
    return profile.launches.query("origin == 'triton'").reset_index(), decoder.x.clone()


def check_counts(decoder: serving.Decoder, graph: torch.cuda.CUDAGraph, targets: Targets) -> None:
    """Holds each launch against the same launch outside a graph, and attention against its closed form."""
    (eager, expected), (rows, result) = counted(decoder, decoder.step), counted(decoder, graph.replay)
    exact = rows["count_source"].eq("exact")
    same = rows[COUNTS].astype(str).eq(eager[COUNTS].astype(str)).all(axis=1)
    if not exact.all():
        print(rows.loc[~exact, ["kernel", "note"]].value_counts(dropna=False).to_string())
    print(
        f"\nOf {len(rows):,} Triton launches in {STEPS} replays, {exact.sum():,} are exact, "
        f"{same.sum():,} have the counts that they have outside a graph, and {rows['perturbed'].sum()} are "
        f"perturbed. They have {len(rows[COUNTS].drop_duplicates())} distinct counts."
    )
    lengths = decoder.lengths.cpu()
    pages, queries = (-(-lengths // serving.PAGE)).sum(), serving.BATCH * (2 * serving.HIDDEN + 4)
    loaded = rows.loc[rows["kernel"] == "paged_attention", "bytes_loaded"].iloc[-1]
    targets.require(loaded == queries + 4 * pages + 4 * serving.DIM * lengths.sum(), "attention's bytes")
    targets.require(len(rows) == len(eager) and (exact & same).all(), "exact counts for every launch")
    targets.require(torch.equal(result, expected), "the same outputs")


def main() -> int:
    announce_device()
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    decoder, targets = serving.Decoder(), Targets()
    decoder.step()
    ts.watch_graphs()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        decoder.step()
    before = median(measure(decoder, graph, None)[1] for _ in range(ROUNDS))
    check_counts(decoder, graph, targets)

    rounds: dict[str, list[list[float]]] = {way: [] for way in WAYS}
    for turn in range(ROUNDS):
        for way in in_turn(WAYS, turn):
            rounds[way].append(measure(decoder, graph, WAYS[way]))
    ms = {way: list(map(median, zip(*each, strict=True))) for way, each in rounds.items()}
    rows = (
        [way, f"{later:.3f}", f"{later / before:.3f}", f"{first:.1f}", f"{stop:.0f}" if stop else ""]
        for way, (first, later, stop) in ms.items()
    )
    table("A step", ["ms", "÷ before any profile", "the first, ms", "the stop, ms"], rows)
    targets.require(ms["counted"][1] <= SLOWDOWN_TARGET * before, f"a step within {SLOWDOWN_TARGET}")
    targets.require(ms["no profile"][1] <= AFTERWARDS_TARGET * before, "a graph as fast as before")
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
