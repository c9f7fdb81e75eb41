"""Rules about how a kernel reads and writes memory."""

from __future__ import annotations

import math
import re

from tritonscope import units
from tritonscope.analysis.findings.addresses import ALIGNED, merged
from tritonscope.analysis.findings.compiled import Access
from tritonscope.analysis.findings.evidence import Kernel
from tritonscope.analysis.findings.finding import Finding
from tritonscope.analysis.findings.wording import names
from tritonscope.ir.ttgir import PrintedOp
from tritonscope.model.counts import SECTOR_BYTES

_AT_THE_ROOF = 0.85  # The best copies reach about 0.92.
_LEAST_LINE_SHARE = 0.1
_LEAST_WASTED_SHARE, _LEAST_WASTED_BYTES = 0.3, 1 << 16
_CONTIGUOUS = "Let the tile run along the tensor's contiguous axis, or store the data that way."


def narrow_access(kernel: Kernel) -> Finding | None:
    if not kernel.has_room(_AT_THE_ROOF):
        return None
    narrow = [(each, causes) for each in _heavy_accesses(kernel) if (causes := misaligned_by(each))]
    if not narrow:
        return None
    access, causes = narrow[0]
    moved = units.plural(access.instruction_bytes or 0, "byte", "bytes")
    message = f"{_subject(access)} moves {moved} at a time, where {_widest(access)} are possible"
    others = sum(each.op.text != access.op.text for each, _ in narrow[1:] if each.op.loop is access.op.loop)
    message += (
        f" ({units.plural(others, 'other access is', 'other accesses are')} narrow too). " if others else ". "
    )
    return Finding(message + _alignment_advice(kernel, causes), location=access.location)


def strided_access(kernel: Kernel) -> Finding | None:
    # An atomic's sectors count as read and as written.
    moved, asked = kernel.row["bytes"], kernel.requested_bytes + kernel.row["bytes_atomic"]
    ceilings = kernel.evidence.ceilings
    wasted_us = (moved - asked) / ceilings.bandwidth_gbps / 1e3 if ceilings else math.nan
    is_wasteful = (
        moved - asked >= max(moved * _LEAST_WASTED_SHARE, _LEAST_WASTED_BYTES)
        and kernel.has_room(math.inf)
        and not wasted_us < kernel.row["median_us"] / 10
    )
    if not (is_wasteful or kernel.has_room(_AT_THE_ROOF)):
        return None

    strided = [(each, stride) for each in _heavy_accesses(kernel) if (stride := _stride(kernel, each))]
    access, stride = strided[0] if strided else (None, "")
    why = (
        f"{_subject(access)} steps by {stride}, so it uses {access.element_bytes} bytes "
        f"of each {SECTOR_BYTES}-byte sector that it touches. "
        if access
        else ""
    )
    location = access.location if access else None
    if is_wasteful:
        # Here the floor itself is too high, so the time above it is no limit.
        most = kernel.row["total_us"] * (1 - asked / moved)
        return Finding(
            f"{why}The kernel asks for {units.size(asked)}, but in whole sectors that moves "
            f"{units.size(moved)}. {_CONTIGUOUS if access else 'Keep together the elements that are used.'}",
            min(wasted_us * kernel.row["calls"], most) if kernel.is_timed else math.nan,
            location,
        )
    return Finding(why + _CONTIGUOUS, location=location) if access else None


def misaligned_by(access: Access) -> list[str]:
    """Gives the arguments that keep a contiguous access narrow. "" stands for any other value."""
    width = access.instruction_bytes
    if width is None or width >= _widest(access):
        return []
    for size, addresses, mask in zip(access.shape, access.addresses, access.mask, strict=False):
        if addresses.step == 1 and mask.step in (0, 1) and size * access.element_bytes > width:
            multiples = merged(addresses.multiples, mask.multiples if mask.step else {})
            return [name for name, multiple in multiples.items() if multiple * access.element_bytes <= width]
    return []


def _widest(access: Access) -> int:
    return min(ALIGNED, access.thread_bytes)


def _heavy_accesses(kernel: Kernel) -> list[Access]:
    """Gives the accesses that matter: first those on the lines that move most, and loads before stores."""
    accesses = [each for each in kernel.code.accesses if each.thread_bytes]
    if kernel.lines:
        weights = [kernel.requested_on(each.location) for each in accesses]
        least = kernel.requested_bytes * _LEAST_LINE_SHARE
    else:  # With no counts, only the largest tiles surely matter, and those in loops more.
        weights = [each.tile_bytes * (4 if each.op.loop else 1) for each in accesses]
        least = max(weights, default=0) / 2
    ranked = sorted(zip(weights, accesses, strict=True), key=lambda pair: (-pair[0], pair[1].verb))
    return [access for weight, access in ranked if weight >= least]


def _subject(access: Access) -> str:
    preposition = "from" if access.verb == "load" else "to"
    return (
        f"The {access.verb} {preposition} {names([access.argument])}"
        if access.argument
        else f"A {access.verb}"
    )


def _alignment_advice(kernel: Kernel, causes: list[str]) -> str:
    arguments = [each for each in kernel.code.arguments if each.label in causes]
    pointers = [each.label for each in arguments if each.text.startswith("!tt.ptr")]
    integers = [each.label for each in arguments if each.label not in pointers]
    advice = []
    if pointers:
        advice.append(
            f"The address of {names(pointers)} is not a multiple of {ALIGNED} bytes: "
            "start the slice at one, or clone it."
        )
    if integers:
        advice.append(
            f"Triton does not know {names(integers)} to be a multiple of {ALIGNED}: pad to one, "
            "or make it a tl.constexpr if it is a multiple of 2, 4 or 8."
        )
    if "" in causes:
        advice.append(
            "Triton cannot prove that an offset or a bound is aligned: pad it, "
            "or use tl.multiple_of if it already is."
        )
    return " ".join(advice)


def _stride(kernel: Kernel, access: Access) -> str | None:
    """Words the step between a tile's elements, if no two of them can share a sector."""
    steps = [run.step for size, run in zip(access.shape, access.addresses, strict=False) if size > 1]
    sized = [(_least_elements(kernel, access, step), step) for step in steps if step != 0]
    least, step = min(sized, key=lambda pair: pair[0], default=(0, None))
    if least * access.element_bytes < SECTOR_BYTES:
        return None
    return names([step.label]) if isinstance(step, PrintedOp) else f"{least:,} elements"


def _least_elements(kernel: Kernel, access: Access, step: int | PrintedOp | None) -> int:
    """Bounds a step from below. No scalar's value is known, so an argument is taken to be a stride."""
    if not isinstance(step, PrintedOp):
        return abs(step or 0)
    name = re.escape(access.argument or "")
    tensor = re.search(rf"(?:^| ){name}=\w+\[[\d,]*\]:\[(\d+(?:,\d+)*)\]", kernel.row["signature"] or "")
    strides = [int(each[:19]) for each in tensor[1].split(",")] if tensor else [0]
    if 0 in strides:
        return 0
    if step.integer("tt.divisibility") == ALIGNED:
        return ALIGNED
    # Unless told not to, Triton makes a constant of an argument that is 1.
    may_be_one = "do_not_specialize" in kernel.code.text or kernel.row["origin"] != "triton"
    return min((each for each in strides if each != 1 or may_be_one), default=0)
