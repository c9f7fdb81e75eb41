"""The last resort: a CUDA event before and after each launch. It sees no other work."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
import torch

from tritonscope.capture.timers.base import Timer, activity_table
from tritonscope.compat import runtime
from tritonscope.errors import Unsupported

MOST_LAUNCHES = 100_000
_SHORT_US = 100


class _Pair(NamedTuple):
    tag: int
    symbol: str
    device: int
    stream: int
    before: Any
    after: Any


class EventTimer(Timer):
    """Times launches between CUDA events, for a profile that cannot have the device's own records."""

    name = "cuda_events"

    def __init__(self) -> None:
        self.push, self.pop = lambda tag: None, lambda: None
        self._pairs: list[_Pair] = []

    def run(self, tag: int, symbol: str, stream: int, enqueue: Callable[..., None], *args: Any) -> None:
        if len(self._pairs) >= MOST_LAUNCHES:
            enqueue(*args)
            return
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        on = runtime.stream_object(stream)
        before.record(on)
        enqueue(*args)
        after.record(on)
        self._pairs.append(_Pair(tag, symbol, torch.cuda.current_device(), stream, before, after))

    def stop(self) -> tuple[pd.DataFrame, list[str]]:
        pairs, self._pairs = self._pairs, []
        if pairs and torch.cuda.is_current_stream_capturing():
            raise Unsupported("asking for them would break the CUDA graph capture that is open")
        finished = [pair for pair in pairs if pair.after.query()]
        anchors = {device: _anchor(device) for device in {pair.device for pair in finished}}
        table = activity_table([_activity(pair, *anchors[pair.device]) for pair in finished])

        notes = []
        if short := int((table["end"] - table["start"] < _SHORT_US * 1000).sum()):
            notes.append(
                f"CUDA events can add tens of µs to a time, and {short:,} of these times are under "
                f"{_SHORT_US} µs: read them as upper bounds."
            )
        if len(pairs) >= MOST_LAUNCHES:
            notes.append(f"CUDA events time only the first {MOST_LAUNCHES:,} launches.")
        return table.assign(by_events=True), notes


def _anchor(device: int) -> tuple[Any, int]:
    """Gives an event, and the time of day at which it happened. Events know only their distances."""
    with torch.cuda.device(device):
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        event.synchronize()
    return event, time.time_ns()


def _activity(pair: _Pair, anchor: Any, anchor_ns: int) -> dict[str, Any]:
    start = anchor_ns - round(pair.before.elapsed_time(anchor) * 1e6)
    end = start + round(pair.before.elapsed_time(pair.after) * 1e6)
    place = {"device": pair.device, "stream": pair.stream}
    return {"name": pair.symbol, "tag": pair.tag, "start": start, "end": end, **place}
