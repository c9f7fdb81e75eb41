"""Puts records around a kernel's phases, and around the runs of like work in them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from tritonscope.ir.locations import source_line
from tritonscope.ir.nodes import Block, Module, Op, Region
from tritonscope.ir.tracing.kinds import LOOPS, SPECIALISE, has_phases, integer_math_in, kinds_of
from tritonscope.ir.tracing.records import ANCHOR, RECORD, Mark
from tritonscope.ir.tracing.roles import partitions

PHASE = "phase"
_STEPPING = ("arith.", "tt.addptr", "tt.splat", "tt.broadcast", "ttg.memdesc_", "ttg.async_commit_group")


class ScopeMarker:
    """Its scopes nest with the author's: one that would straddle a record of theirs is cut there."""

    def __init__(self, module: Module, authored: list[Mark], *, runs: bool) -> None:
        self._module, self._marks_runs = module, runs
        self._partner = {each.start: each.end for each in authored} | {
            each.end: each.start for each in authored
        }
        self._integer_math = integer_math_in(module.kernel) if runs else set()
        self.marks = list(authored)
        self.stretches: list[list[Mark]] = []
        """The runs of each follow one another, with no other record among them."""

    def mark_phases(self) -> None:
        self._mark_body(self._module.kernel.regions[0], loops=0)

    def mark_entry_and_exits(self) -> None:
        blocks = self._module.kernel.blocks
        blocks[0].ops[:0] = self._mark("entry", ANCHOR, None, 0).around([])
        for block in blocks:
            if block.ops[-1].name == "tt.return":
                block.ops[-1:-1] = self._mark("exit", ANCHOR, None, 0).around([])

    def _mark_body(self, blocks: Region, loops: int) -> None:
        """Marks the body of the kernel, or of a partition.

        An early return makes blocks, and no scope spans two.
        """
        later = _reachable(blocks)
        looping = {block for block in blocks if any(map(has_phases, block.ops))}
        for block in blocks:
            before = any(block in later[each] for each in looping)
            self._mark_block(block, loops, loop_before=before, loop_after=bool(later[block] & looping))

    def _mark_block(self, block: Block, loops: int, *, loop_before: bool, loop_after: bool) -> None:
        *body, terminator = block.ops
        ahead = sum(map(has_phases, body)) + loop_after
        block.ops = []
        for is_nested, group in itertools.groupby(body, has_phases):
            if not is_nested:
                block.ops += self._phase(_phase_name(loop_before, ahead > 0), list(group), loops)
                continue
            for op in group:
                ahead -= 1
                if op.name == "scf.if":
                    block.ops += self._control_flow(op, loops).around([op])
                    for each in op.blocks:
                        self._mark_block(each, loops, loop_before=loop_before, loop_after=ahead > 0)
                else:
                    block.ops += self._nested(op, loops)
                loop_before = True
        block.ops.append(terminator)

    def _phase(self, name: str, ops: list[Op], loops: int) -> list[Op]:
        inside = set(ops)
        leaving = {op for op in ops if op in self._partner and self._partner[op] not in inside}
        return _between(
            ops,
            leaving,
            lambda each: self._mark(name, PHASE, None, loops).around(self._straight(each, loops)),
        )

    def _parts(self, ops: list[Op], loops: int) -> list[Op]:
        marked: list[Op] = []
        for is_nested, group in itertools.groupby(ops, has_phases):
            if is_nested:
                marked += [each for op in group for each in self._nested(op, loops)]
            else:
                marked += self._straight(list(group), loops)
        return marked

    def _nested(self, op: Op, loops: int) -> list[Op]:
        """Marks a loop, a branch that holds one, or the partitions of a warp-specialised kernel."""
        if op.name == SPECIALISE:
            for region in (op.regions[0], *partitions(op)):
                self._mark_body(region, loops)
            return [op]
        mark = self._control_flow(op, loops)
        for block in op.blocks:
            block.ops[:-1] = self._parts(block.ops[:-1], loops + (op.name in LOOPS))
        if op.name == "scf.for":
            self._note_the_last_run(op.blocks[0].ops[:-1])
        return mark.around([op])

    def _note_the_last_run(self, body: list[Op]) -> None:
        rest = [op for op in body if not op.name.startswith(_STEPPING)]
        if rest and rest[0].name == RECORD:
            for stretch in filter(None, self.stretches):
                stretch[-1].ends_a_pass |= stretch[-1].end is rest[-1]

    def _control_flow(self, op: Op, loops: int) -> Mark:
        return self._mark("loop" if op.name in LOOPS else "branch", PHASE, op, loops)

    def _straight(self, ops: list[Op], loops: int) -> list[Op]:
        if not self._marks_runs:
            return ops
        cuts = [op for op in ops if not self._fits_in_a_run(op)]
        for block in (block for op in cuts if op.name == "scf.if" for block in op.blocks):
            block.ops[:-1] = self._straight(block.ops[:-1], loops)
        return _between(ops, set(cuts), lambda each: list(self._runs(each, loops)))

    def _fits_in_a_run(self, op: Op) -> bool:
        """Tells whether an op can be in a run.

        The author's records cannot, nor can an `if` with unlike work.
        """
        is_authors = any(inner in self._partner for inner in op.walk())
        return not is_authors and len(kinds_of(op, self._integer_math)) <= 1

    def _runs(self, ops: list[Op], loops: int) -> Iterator[Op]:
        """An op with no kind, such as address arithmetic, joins the work that follows it."""
        self.stretches.append(stretch := [])
        done = 0
        kinds = [
            (position, kind) for position, op in enumerate(ops) for kind in kinds_of(op, self._integer_math)
        ]
        for kind, group in itertools.groupby(kinds, lambda pair: pair[1]):
            positions = [position for position, _ in group]
            run, done = ops[done : positions[-1] + 1], positions[-1] + 1
            stretch.append(mark := self._mark(kind, kind, ops[positions[0]], loops))
            mark.lines = self._lines_of_work(run, mark)
            yield from mark.around(run)
        yield from ops[done:]

    def _lines_of_work(self, run: list[Op], mark: Mark) -> frozenset[int]:
        """Gives the lines that a run's work is on, in the file where the run starts."""
        work = (inner for op in run for inner in op.walk() if kinds_of(inner, self._integer_math))
        lines = filter(None, (source_line(self._module, op) for op in work))
        return frozenset(each.line for each in lines if mark.source and each.file == mark.source.file)

    def _mark(self, name: str, kind: str, first: Op | None, loops: int) -> Mark:
        source = source_line(self._module, first) if first else None
        self.marks.append(Mark(f"{name}:{source.line}" if source else name, kind, source, loops))
        return self.marks[-1]


def _between(ops: list[Op], cuts: set[Op], mark: Callable[[list[Op]], list[Op]]) -> list[Op]:
    groups = itertools.groupby(ops, cuts.__contains__)
    return [op for is_cut, group in groups for op in (group if is_cut else mark(list(group)))]


def _reachable(blocks: Region) -> dict[Block, set[Block]]:
    """Finds the blocks that can follow each block. Only returns make blocks, so none leads back."""
    by_label = {block.label: block for block in blocks}

    @functools.cache
    def after(block: Block) -> set[Block]:
        successors = {by_label[label] for label in block.ops[-1].successors}
        return successors.union(*map(after, successors))

    return {block: after(block) for block in blocks}


def _phase_name(loop_before: bool, loop_after: bool) -> str:
    if loop_before:
        return "between loops" if loop_after else "epilogue"
    return "prologue" if loop_after else "body"
