"""One workload's process. It reads the profiler's own records, in which the twins' device work shows."""

from __future__ import annotations

import functools
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import libraries
import pandas as pd
import torch
import triton
import workloads
from tables import in_turn

from tritonscope.capture.collectors.counting import late, twins
from tritonscope.capture.launch.launch_key import keys_of
from tritonscope.model.recording import Recording
from tritonscope.model.schema import Tables
from tritonscope.model.tags import Owner
from tritonscope.options import DEFAULT_SCRATCH_MB, Options
from tritonscope.session import Session
from tritonscope.tabulate.tables import tabulate

ROUNDS, STEPS = 6, 3
# The control repeats "off", and so shows how far a kernel's time moves by itself.
ARMS = ("off", "on", "control")

step_of = functools.cache(libraries.step_of)
static_workloads = functools.cache(workloads.for_static_counts)
_compile_s: Counter[str] = Counter()
_compile_by_hash: dict[str, float] = {}


def prepare(name: str, cache: str, configs: int) -> None:
    """Compiles the kernels, and then their twins."""
    os.environ["TRITON_CACHE_DIR"] = cache
    libraries.try_at_most(configs)
    _time_compiles()
    for step in static_workloads().values() if name == "static" else [step_of(name)]:
        step()
        _record(step)
    torch.cuda.empty_cache()


def measure_library(name: str) -> pd.DataFrame:
    """Gives a row for each kernel, config and signature."""
    step = step_of(name)
    before, again = step(), step()
    profiled: list[torch.Tensor] = []
    _record(lambda: profiled.extend(step()))
    outputs = _compare(before, again, profiled)
    del before, again, profiled[:]

    def steps() -> None:
        for _ in range(STEPS):
            step()

    rounds = [
        _record(steps, count=arm == "on").assign(arm=arm)
        for turn in range(ROUNDS)
        for arm in in_turn(ARMS, turn)
    ]
    rows = pd.concat(rounds).query("origin in ('triton', 'inductor')")
    rows = rows.astype(dict.fromkeys(("kernel", "config", "signature", "count_source", "note"), object))
    uncounted, counted, control = (
        rows[rows["arm"] == arm].groupby(["kernel", "config", "signature"], dropna=False) for arm in ARMS
    )
    kernels = pd.DataFrame(
        {
            "count_source": counted["count_source"].max(),  # "unknown" comes last
            "note": counted["note"].first(),
            "uncounted_us": uncounted["duration_us"].median(),
            "counted_us": counted["duration_us"].median(),
            "control_us": control["duration_us"].median(),
            "added_us": counted["added_us"].median(),
        }
    ).reset_index()
    if kernels.empty:
        raise RuntimeError("it launched no Triton kernel")
    torch.cuda.empty_cache()
    return kernels.assign(workload=name, outputs=outputs, **_compile_s)


def measure_static() -> pd.DataFrame:
    rows = {}
    for name, launch in static_workloads().items():
        once = [_record(launch) for _ in range(5)]
        repeated = _record(lambda launch=launch: [launch() for _ in range(21)])
        rows[name] = {
            "kernel_us": repeated["duration_us"].median(),
            "added_us": pd.Series([sum(each.attrs["ours"]) for each in once]).median(),
            "extra": len(repeated.attrs["ours"]) - len(once[0].attrs["ours"]),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _record(run: Callable[[], object], *, count: bool = True) -> pd.DataFrame:
    """Gives the launches, with `added_us`: all of our device work since the launch before."""
    keys_of.cache_clear()  # An earlier profile's static counts would spare this one its twins.
    session = Session(
        Options.parse(trace=False, kernel=None, count=count, ceilings=None, scratch_mb=DEFAULT_SCRATCH_MB)
    )
    taken = []

    def keep_records(recording: Recording, rank: int) -> Tables:
        records = recording.activities.sort_values("start", kind="stable")
        taken.append(records.assign(is_ours=records["tag"].isin(recording.tags.of(Owner.OURS))))
        return tabulate(recording, rank)

    session.start()
    try:
        run()
        # Static twins would otherwise run only when the timer has stopped.
        with session.hidden():
            session._recorder._collectors[0].finish()
    finally:
        with mock.patch("tritonscope.session.tabulate", keep_records):
            session.stop()
    (records,) = taken
    is_ours, us = records["is_ours"], (records["end"] - records["start"]) / 1e3
    next_row = (~is_ours).cumsum()
    launches = session.profile.launches
    added = us[is_ours].groupby(next_row[is_ours]).sum().reindex(launches.index)
    launches = launches.assign(added_us=added)
    launches.attrs["ours"] = us[is_ours].tolist()
    return launches


def _compare(before: list[torch.Tensor], again: list[torch.Tensor], profiled: list[torch.Tensor]) -> str:
    """Float atomics add in any order. An output that they make vary may vary no more under the profiler."""
    verdict = "identical"
    for first, second, ours in zip(before, again, profiled, strict=True):
        if not torch.equal(first, ours):
            noise = (first.float() - second.float()).norm()
            if not (first.float() - ours.float()).norm() <= 4 * noise:
                return "CHANGED"
            verdict = "as between two plain runs"
    return verdict


def _time_compiles() -> None:
    """Adds up how long the user waits for the kernels, and for their twins: analysis and compile."""

    def listen(*, metadata: dict[str, Any], times: Any, cache_hit: bool, **_: Any) -> None:
        if not cache_hit and not metadata["name"].startswith("tritonscope"):
            _compile_by_hash[metadata["hash"]] = times.total / 1e6

    def timed(function: Callable[..., None]) -> Callable[..., None]:
        def wrapper(*args: Any) -> None:
            began = time.perf_counter()
            function(*args)
            _compile_s["twin_compile_s"] += time.perf_counter() - began

        return wrapper

    def analyse(self: twins.Twins, binary: Any) -> None:
        # Only the configs that won their autotuning get a twin, so only theirs is the time to match.
        _compile_s["compile_s"] += _compile_by_hash.get(binary.kernel.hash, 0)
        timed(construct)(self, binary)

    triton.runtime.cache.triton_key()  # It takes a second, which the first kernel would be charged.
    triton.knobs.compilation.listener = listen
    construct, twins.Twins.__init__ = twins.Twins.__init__, analyse
    twins.Twin.__init__ = timed(twins.Twin.__init__)
    twins.compile_twins = late.compile_twins = timed(twins.compile_twins)
