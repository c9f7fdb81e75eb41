"""Removal twins: a kernel's final TTGIR without some of its work, and with everything else kept.

The work goes after pipelining and layout choices, so a twin keeps the kernel's schedule. Its outputs are
wrong, but it goes to the same addresses or to fewer, and takes the same branches.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tritonscope.errors import Unsupported
from tritonscope.ir.nodes import Op
from tritonscope.ir.parser import parse
from tritonscope.ir.printer import to_text
from tritonscope.ir.removal import ops, staging, survival
from tritonscope.ir.removal.cached import serve_from_cache
from tritonscope.ir.removal.flow import Flow
from tritonscope.ir.removal.pieces import COMPUTING, Piece, pieces_of
from tritonscope.ir.removal.protection import protected_ops
from tritonscope.ir.removal.rewrite import Rewrite, require_removable
from tritonscope.model.counts import SourceLine
from tritonscope.model.experiments import WorkKind

_GROUPS = {
    WorkKind.ALL_MEMORY: (WorkKind.LOAD, WorkKind.STORE, WorkKind.ATOMIC),
    WorkKind.ALL_DOTS: (WorkKind.DOT,),
    WorkKind.ALL_MATH: (*COMPUTING, WorkKind.MASK),
}
# Pieces are numbered from here. The line before is that of the ops that belong to no piece.
_FIRST_PIECE = 2
_DECIDES = "it decides an address, a branch or a loop's end"


@dataclass(frozen=True)
class Removal:
    """One experiment. It names pieces by their numbers, so it holds for every parse of the kernel."""

    work: WorkKind
    what: str
    line: SourceLine | None = None
    left_out: frozenset[int] = frozenset()
    cached: frozenset[int] = frozenset()
    note: str | None = None
    """What it leaves in, or else why it cannot be made."""

    @property
    def is_possible(self) -> bool:
        return bool(self.left_out or self.cached) or self.work is WorkKind.CONTROL


@dataclass(frozen=True)
class Subject:
    """A kernel, and what must be known of its launch to remove work from it safely."""

    ttgir: str
    pointers: Sequence[tuple[int, range]]
    """For each pointer and descriptor among the arguments, its address and the addresses of its storage."""

    def removals(self) -> list[Removal]:
        """Gives the control, the groups, and then each line's work, with the likely costliest first."""
        return list(_Parsed(self).removals())

    def twin(self, removal: Removal) -> tuple[str, survival.Survivors]:
        """Gives the twin's TTGIR, and what must survive when that is compiled."""
        return _Parsed(self).twin(removal)


class _Parsed:
    """A kernel's IR, for one use."""

    def __init__(self, subject: Subject) -> None:
        self._flow = flow = Flow(parse(subject.ttgir))
        arguments = list(filter(ops.leads_to_memory, flow.kernel.blocks[0].arguments))
        is_matched = len(arguments) == len(subject.pointers)
        pointers = dict(zip(arguments, subject.pointers, strict=True)) if is_matched else {}
        self._extents = {each: storage.stop - address for each, (address, storage) in pointers.items()}
        self._protected = protected_ops(flow, {each: storage for each, (_, storage) in pointers.items()})
        self._pieces = dict(enumerate(pieces_of(flow, self._protected), _FIRST_PIECE))

    def removals(self) -> Iterator[Removal]:
        yield Removal(WorkKind.CONTROL, WorkKind.CONTROL.phrase)
        lines = list(self._of_lines())
        for group, members in _GROUPS.items():
            numbers = {number for number, piece in self._pieces.items() if piece.work in members}
            left_out = frozenset(n for each in lines if each.work in members for n in each.left_out)
            cached = frozenset(n for each in lines for n in each.cached & numbers) - left_out
            if left_out or cached:
                notes = ["some of its loads are only served from the cache"] if cached else []
                notes += ["some of it cannot be removed, and stays"] if numbers - left_out - cached else []
                yield Removal(group, group.phrase, None, left_out, cached, "; ".join(notes) or None)
        yield from lines

    def _of_lines(self) -> Iterator[Removal]:
        for number, piece in self._pieces.items():
            only = frozenset({number})
            if self._protected.issuperset(piece.ops):
                yield Removal(piece.work, piece.what, piece.line, note=f"not removed: {_DECIDES}")
                continue
            try:
                self._require_removable(piece.ops)
                yield Removal(piece.work, piece.what, piece.line, left_out=only | self._layouts_for(piece))
            except Unsupported as error:
                yield Removal(piece.work, piece.what, piece.line, note=f"not removed: {error}")
            if piece.work is WorkKind.LOAD:
                with suppress(Unsupported):  # The row above stands for this load.
                    for op in piece.ops:
                        serve_from_cache(self._flow, op, self._extents)
                    yield Removal(WorkKind.MISSES, WorkKind.MISSES.phrase, piece.line, cached=only)

    def _layouts_for(self, piece: Piece) -> set[int]:
        """Gives the layout conversions that exist only for an access, and so are part of its cost."""
        return {
            number
            for number, other in self._pieces.items()
            if other.work is WorkKind.LAYOUT
            and piece.work in _GROUPS[WorkKind.ALL_MEMORY]
            and all(staging.only_serves(self._flow, op, piece.ops) for op in other.ops)
        }

    def _require_removable(self, members: Collection[Op]) -> None:
        for op in members:
            require_removable(self._flow, op)
        if all(op.name == ops.COPY and not self._flow.loops(op) for op in members):
            raise Unsupported("nothing else would fill its shared memory with real data")

    def twin(self, removal: Removal) -> tuple[str, survival.Survivors]:
        flow, nobodys = self._flow, survival.location(_FIRST_PIECE - 1)
        flow.module.forget_locations()
        numbers = {op: number for number, piece in self._pieces.items() for op in piece.ops}
        flow.module.root.location = flow.kernel.location = nobodys
        for op in flow.ops:
            for inner in [op] if op.name in ops.CONTROL else op.walk():
                inner.location = survival.location(numbers[op]) if op in numbers else nobodys

        loads = [op for op, number in numbers.items() if number in removal.cached]
        served = {op: serve_from_cache(flow, op, self._extents) for op in loads}
        flow.kernel.replace_ops(lambda op: served.get(op, [op]))
        if removal.left_out:
            work = {op: kind for piece in self._pieces.values() for op, kind in piece.ops.items()}
            work |= {each[-1]: WorkKind.LOAD for each in served.values()}
            removed = {op for op, number in numbers.items() if number in removal.left_out}
            staging.mark_ends_of_buffers(Flow(flow.module), nobodys)
            Rewrite(Flow(flow.module), work, removed, self._protected, nobodys).apply()
        return to_text(flow.module), self._survivors(removal)

    def _survivors(self, removal: Removal) -> survival.Survivors:
        # An access may take the arithmetic of its addresses along.
        kept = frozenset(
            number
            for number, piece in self._pieces.items()
            if number not in removal.left_out
            and not (piece.work is WorkKind.INTEGER and self._protected.issuperset(piece.ops))
        )
        looped = frozenset(each for each in kept if any(map(self._flow.loops, self._pieces[each].ops)))
        dots = {number for number, piece in self._pieces.items() if piece.work is WorkKind.DOT}
        return survival.Survivors(kept, looped, bool(dots & kept), dots <= kept)
