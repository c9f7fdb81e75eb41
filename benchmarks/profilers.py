"""The profilers behind one interface: start, and stop with every kernel's duration in hand."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
import triton.profiler as proton

import tritonscope as ts

Stop = Callable[[], list[float]]
"""Returns the durations in µs."""


def start_nothing() -> Stop:
    return list


def start_tritonscope() -> Stop:
    stack = ExitStack()
    profile = stack.enter_context(ts.profile())

    def stop() -> list[float]:
        stack.close()
        if not profile.launches["count_source"].eq("exact").all():
            raise RuntimeError(f"some launches were not counted:\n{profile}")
        return profile.launches["duration_us"].tolist()

    return stop


def start_after_torch() -> Stop:
    """torch.profiler keeps CUPTI's callback once it has run, so ours has to tag work in a slower way."""
    _run_torch_once()
    return start_tritonscope()


def start_proton(hook: str | None = "triton") -> Stop:
    """The hook is what gives it flops and bytes. It keeps only totals, so each launch gets the mean."""
    folder = tempfile.TemporaryDirectory()
    proton.start(f"{folder.name}/profile", hook=hook)

    def stop() -> list[float]:
        proton.finalize()
        with folder:
            nodes = json.loads(Path(folder.name, "profile.hatchet").read_text())[0]["children"]
        totals = [node["metrics"] for node in nodes]
        return [each["time (ns)"] / each["count"] / 1e3 for each in totals for _ in range(each["count"])]

    return stop


def start_torch() -> Stop:
    """Records only the device's activity, and reads it by the quickest route."""
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    profiler.start()

    def stop() -> list[float]:
        profiler.stop()
        events = profiler.profiler.kineto_results.events()
        return [event.duration_ns() / 1e3 for event in events if event.device_type().name == "CUDA"]

    return stop


@functools.cache
def _run_torch_once() -> None:
    start_torch()()


PROFILERS: dict[str, Callable[[], Stop]] = {
    "no profiler": start_nothing,
    "tritonscope": start_tritonscope,
    "ours, after torch.profiler": start_after_torch,
    "Proton": start_proton,
    "Proton, no hook": lambda: start_proton(hook=None),
    "torch.profiler": start_torch,
}
