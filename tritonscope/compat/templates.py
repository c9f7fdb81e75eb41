"""`max-autotune`'s choice among whole kernels, such as cuBLAS and the configs of a matmul template."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

SELECTOR = "torch._inductor.select_algorithm"


class Choice(NamedTuple):
    config: str
    ms: float | None
    registers: int | None
    spills: int | None
    error: str | None


def operands(nodes: Sequence[Any]) -> str:
    """Like `float16[512,64], float16[64,512]`."""
    shapes = (f"{node.get_dtype()}[{','.join(map(str, node.get_size()))}]" for node in nodes)
    return ", ".join(shape.removeprefix("torch.") for shape in shapes)


def outcomes(choices: Sequence[Any], timings: Mapping[Any, float]) -> Iterator[Choice]:
    for choice in choices:
        ms, error = timings.get(choice), None
        if choice.failed:
            ms, error = None, "it did not compile, or does not fit the device"
        elif ms is None or not math.isfinite(ms):
            ms, error = None, "Inductor passed it over"
        yield Choice(choice.description or choice.name, ms, *_build(choice), error)


def _build(choice: Any) -> tuple[int | None, int | None]:
    """The registers and spills of a Triton template that this process has loaded."""
    with suppress(Exception):
        request, loaded = choice.bmreq, sys.modules["torch._inductor.codecache"].PyCodeCache.modules_no_attr
        (launcher,) = getattr(loaded[request.module_path], request.kernel_name).launchers
        return launcher.n_regs, launcher.n_spills
    return None, None
