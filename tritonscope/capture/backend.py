"""Chooses between the GPU and the interpreter. torch and Triton are first imported here."""

from __future__ import annotations

import importlib
import sys
from contextlib import AbstractContextManager
from typing import Protocol

from tritonscope.compat import backends
from tritonscope.compat.backends import interprets as interprets
from tritonscope.compat.releases import TESTED, release_of
from tritonscope.errors import GaveUp, TritonscopeError
from tritonscope.model.recording import Recording
from tritonscope.model.schema import Tables
from tritonscope.options import Options

OLDEST_TRITON = TESTED["triton"][0]


class Recorder(Protocol):
    """Records one profile, from its construction until `stop`."""

    recording: Recording

    def hidden(self) -> AbstractContextManager[object]:
        """Keeps what this thread runs meanwhile out of the profile."""

    def stop(self) -> None:
        """Removes every hook, waits for the device, and completes `recording`."""

    def follow_up(self, tables: Tables) -> Tables:
        """Adds the measurements that rerun launches after the cell."""

    def close(self) -> None:
        """Stops at once if it has not stopped, and lets go of all that it holds. It may be called again."""


def prepare() -> str | None:
    """Switches the interpreter on where it is needed. Returns what to tell the user, if this call did.

    Raises where nothing can be recorded.
    """
    versions()
    if name() != "interpreter":
        release()  # TRITON_INTERPRET may have been unset.
        return None
    import triton

    from tritonscope.capture.interpreter.switch import switch

    if not switch.turn_on():
        return None
    cause = "TRITON_INTERPRET is set" if triton.knobs.runtime.interpret else "no GPU was found"
    return (
        f"tritonscope: {cause}, so Triton kernels now run in the interpreter. They get counts, but no times."
    )


def prepare_aloud() -> None:
    """`prepare`, with its notice on stderr."""
    if notice := prepare():
        print(notice, file=sys.stderr)


def release() -> None:
    """Switches the interpreter off, if `prepare` switched it on."""
    if module := sys.modules.get("tritonscope.capture.interpreter.switch"):
        module.switch.turn_off()


def name() -> str:
    """`cuda`, `hip` or `interpreter`. Raises for any other: its kernels must go on running as they do."""
    found = None if interprets() else backends.device_backend()
    if found and found not in backends.SUPPORTED:
        raise TritonscopeError(
            f"this machine runs kernels on {backends.title(found)}, which is not supported. "
            "Set TRITON_INTERPRET=1 to get counts without times."
        )
    return found or "interpreter"


def devices() -> list[int]:
    """Gives the GPUs that this process has used so far, or else the first. The interpreter has none."""
    if interprets():
        return []
    from tritonscope.compat.runtime import devices_in_use

    return devices_in_use() or [0]


def is_idle_soon() -> bool:
    """Waits a few seconds at most for the GPUs. Their kernels may be waiting for a rank that has died."""
    from tritonscope.compat import runtime
    from tritonscope.hardware.waiting import require_idle

    try:
        for index in [] if interprets() else runtime.devices_in_use():
            require_idle(runtime.device_of(index))
    except GaveUp:
        return False
    return True


def start_recorder(options: Options) -> Recorder:
    if name() == "interpreter":
        from tritonscope.capture.interpreter.recorder import InterpreterRecorder

        return InterpreterRecorder(options)
    if options.counters:
        from tritonscope.capture.collectors.counters.reader import require_metrics

        require_metrics(options.counters)  # This resets CUPTI, so it comes before the timer starts.
    from tritonscope.capture.recorder import GpuRecorder

    return GpuRecorder(options)


def versions() -> dict[str, str]:
    """Raises if torch or Triton is missing or too old."""
    found = {}
    for name in ("torch", "triton"):
        try:
            found[name] = str(importlib.import_module(name).__version__)
        except ImportError as error:
            hint = 'A CPU build of torch brings none: pip install "triton>=3.6,<3.10". ' * (name == "triton")
            raise TritonscopeError(
                f"recording a profile needs {name}, which could not be imported ({error}). {hint}"
                "tritonscope.load() and tritonscope.example() work without it."
            ) from error
    if release_of(found["triton"]) < OLDEST_TRITON:
        raise TritonscopeError(f"recording a profile needs Triton 3.6 or later, not {found['triton']}")
    return found
