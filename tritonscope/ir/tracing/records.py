"""Proton's record ops, and the scopes that pairs of them stand for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tritonscope.ir.nodes import Op
from tritonscope.model.counts import SourceLine

RECORD = "proton.record"
ANCHOR = "anchor"
"""The kind of an empty scope that only ties a program's clock to its entry or exit."""


@dataclass(frozen=True)
class Scope:
    name: str
    kind: str
    depth: int
    source: SourceLine | None
    lines: frozenset[int] = frozenset()
    """A run's work comes from these lines of its source's file."""
    then: Scope | None = None
    """One with no records of its own, which lasts from the end of this one to the next record."""


@dataclass(eq=False)
class Mark:
    """A scope in the making."""

    name: str
    kind: str
    source: SourceLine | None
    loops: int
    """How many loops hold it."""
    start: Op = field(default_factory=lambda: Op(RECORD, properties={"isStart": ""}))
    end: Op = field(default_factory=lambda: Op(RECORD))
    is_recorded: bool = True
    ends_a_pass: bool = False
    """Whether it is a loop's last run, and only index arithmetic lies between it and the next record."""
    then: Mark | None = None
    lines: frozenset[int] = frozenset()

    def around(self, ops: list[Op]) -> list[Op]:
        return [self.start, *ops, self.end]

    def scope(self, depth: int) -> Scope:
        then = self.then.scope(depth) if self.then else None
        return Scope(self.name, self.kind, depth, self.source, self.lines, then)


def number(kernel: Op, marks: Iterable[Mark]) -> tuple[Scope, ...]:
    """Takes out all records but those of `marks`. Proton gives ids in the textual order of the starts."""
    mark_of = {record: mark for mark in marks for record in (mark.start, mark.end)}
    kernel.replace_ops(lambda op: [op] if op.name != RECORD or op in mark_of else [])

    scopes: list[Scope] = []
    open_depths: dict[Mark, int] = {}
    for op in kernel.walk():
        if (mark := mark_of.get(op)) and op is mark.start:
            mark.start.properties["name"] = mark.end.properties["name"] = f'"{len(scopes)}"'
            open_depths[mark] = max(open_depths.values(), default=-1) + 1
            scopes.append(mark.scope(open_depths[mark]))
        elif mark:
            del open_depths[mark]
    return tuple(scopes)
