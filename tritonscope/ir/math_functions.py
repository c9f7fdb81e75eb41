"""Estimates the instructions that a binary spends in functions such as `sin`, each counted as one flop."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from tritonscope.ir import types
from tritonscope.ir.ttgir import BINARIES_KEPT, Function, PrintedOp
from tritonscope.model.ceilings import Ceilings

# NVIDIA's libdevice takes at least this many instructions for one fp32 value. Each is somewhat under what a
# loop of nothing else takes on an H100, since calls on one value can share work.
_INSTRUCTIONS = {
    **dict.fromkeys(("sin", "cos", "tan", "log", "log1p", "expm1", "erf"), 24),
    "tanh": 16,
    "atan": 32,
    "atan2": 48,
    "pow": 80,
}
# The start of the word is checked afterwards, since a search for a literal is many times as fast.
_CALL = re.compile(rf'(?:math\.(?<=\bmath\.)|"__nv_)({"|".join(_INSTRUCTIONS)})f?\b')


class MathCall(NamedTuple):
    """One program applies this function to a tile, each time that it comes to the op."""

    op: PrintedOp
    name: str
    values: int

    @property
    def instructions(self) -> int:
        return self.values * _INSTRUCTIONS[self.name]


@functools.lru_cache(BINARIES_KEPT)
def instructions_in(ttgir: str) -> int | None:
    """Adds up one run of each call. Most binaries have none, and are not parsed."""
    return sum(each.instructions for each in calls(Function(ttgir))) if _CALL.search(ttgir) else None


def calls(function: Function) -> list[MathCall]:
    found = ((op, _CALL.search(op.name + op.text)) for op in function.ops)
    return [MathCall(op, call[1], types.size(op.tensor)) for op, call in found if call]


def instructions_per_us(ceilings: Ceilings) -> float:
    """Gives the device's peak, or NaN. The peak in flops counts each multiply-add twice."""
    return (ceilings.peak("vector", "fp32") or float("nan")) * 1e6 / 2
