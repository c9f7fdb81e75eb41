"""Reads what a binary's TTGIR and PTX say of its accesses, loops and dots."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from tritonscope.analysis.findings.addresses import Addresses, Run, base_argument, pointer_and_mask
from tritonscope.analysis.findings.finding import Location
from tritonscope.analysis.places import function_holding
from tritonscope.ir import math_functions, types
from tritonscope.ir.locations import is_tritons_own
from tritonscope.ir.ttgir import BINARIES_KEPT, Function, PrintedOp
from tritonscope.model import recording

_DESCRIPTOR_LOAD = "ttng.async_tma_copy_global_to_local"
_DESCRIPTOR_VERBS = {_DESCRIPTOR_LOAD: "load", "ttng.async_tma_copy_local_to_global": "store"}
_VERBS = {"tt.load": "load", "ttg.async_copy_global_to_local": "load", "tt.store": "store"}
_DOTS = ("tt.dot", "tt.dot_scaled", "ttng.warp_group_dot", "ttng.tc_gen5_mma", "ttng.tc_gen5_mma_scaled")
# Each branch starts with a literal and looks back from there, since the search can then skip ahead.
_INSTRUCTION = re.compile(
    r"// (begin|end) inline asm"
    r"|\.loc\s+\d+ (\d{1,9}) (\d{1,9})"
    r"|\.global(?<=\b(ld|st)\.global)[\w.:]*?(?:\.v(\d))?\.[bfsu](\d{1,3})\s"
    r"|\.async(?<=\bcp\.async)\.c[ag]\.shared\.global[^,\n]*,[^,\n]*, (0x[\da-f]{1,2}|\d{1,2})\b"
)


class Access(NamedTuple):
    """A load or a store of a tile. One through a descriptor has only the fields with no default."""

    op: PrintedOp
    verb: str
    location: Location | None
    argument: str | None
    """Its addresses start from this argument of the kernel."""
    shape: tuple[int, ...]
    element_bytes: int
    addresses: Sequence[Run] = ()
    mask: Sequence[Run] = ()
    """This has a run for each axis, as `addresses` has."""
    instruction_bytes: int | None = None
    """A thread moves this much at once, by the PTX."""
    thread_bytes: int = 0
    """A thread has this much to move in all."""

    @property
    def tile_bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


@lru_cache(BINARIES_KEPT)
def compiled_code(ttgir: str, assembly: str, functions: tuple[recording.Function, ...]) -> CompiledCode:
    """Reads a binary once for all the profiles that have it, so no rule may change what it is given."""
    return CompiledCode(ttgir, assembly, functions)


class CompiledCode:
    """Answers the rules' questions about one binary, from its texts alone. They may be empty."""

    def __init__(self, ttgir: str, assembly: str, functions: Sequence[recording.Function]) -> None:
        self._ttgir, self._assembly, self._functions = ttgir, assembly, functions

    @property
    def text(self) -> str:
        """Gives the source of the kernel's function, with its decorators."""
        return self._functions[0].text if self._functions else ""

    @property
    def arguments(self) -> list[PrintedOp]:
        return [op for op in self._function.ops if op.name == "argument"]

    @property
    def declared_local_bytes(self) -> int:
        """Sums the arrays of such functions as `sin` and `printf`, which Triton counts among the spills."""
        return sum(map(int, re.findall(r"__local_depot\d+\[(\d{1,9})\]", self._assembly)))

    @cached_property
    def accesses(self) -> list[Access]:
        readers = dict.fromkeys(_VERBS, self._access) | dict.fromkeys(_DESCRIPTOR_VERBS, self._by_descriptor)
        return [each for op in self._function.ops if op.name in readers and (each := readers[op.name](op))]

    @property
    def stores_in_loops(self) -> list[Access]:
        return [each for each in self.accesses if each.verb == "store" and each.op.loop]

    @cached_property
    def math_calls(self) -> list[math_functions.MathCall]:
        return math_functions.calls(self._function)

    @cached_property
    def vector_dots(self) -> list[PrintedOp]:
        """Gives the dots that became ordinary multiplies and adds."""
        dots = [op for op in self._function.ops if op.name == "tt.dot"]
        return [op for op in dots if self._function.layout(op).startswith("#ttg.blocked")]

    @cached_property
    def blocking_loads(self) -> list[Access]:
        """Gives the loads of matrices that a dot needs in the very pass that loads them."""
        needed = {each for dot in self._innermost_dots for each in _inputs_in_pass(dot)}
        loads = [each for each in self.accesses if _blocking_result(each.op) in needed]
        return [each for each in loads if sum(size > 1 for size in each.shape) > 1]

    @cached_property
    def loads_ahead_of_dots(self) -> list[Access]:
        """Gives the pipelined loads of the loops that have dots."""
        loops = {dot.loop for dot in self._innermost_dots}
        loads = [each for each in self.accesses if each.verb == "load" and each.op.loop in loops]
        return [each for each in loads if not _blocking_result(each.op)]

    @cached_property
    def waits_for_loads(self) -> set[Location]:
        """Gives the lines that wait for pipelined loads. In a flattened loop, that is the loop's own line."""
        # Blackwell's dots signal the same kind of barrier as a descriptor's loads.
        filled = {
            _allocation(each)
            for op in self._function.ops
            if op.name == _DESCRIPTOR_LOAD
            for each in op.operands
        }
        waits = [
            op
            for op in self._function.ops
            if op.name == "ttg.async_wait"
            or (op.name == "ttng.wait_barrier" and op.operands and _allocation(op.operands[0]) in filled)
        ]
        return set(filter(None, map(self.location, waits)))

    def is_pipelined(self, loop: PrintedOp) -> bool:
        """Tells whether any of a loop's loads run ahead."""
        return any(
            each.op.loop is loop and each.verb == "load" and not _blocking_result(each.op)
            for each in self.accesses
        )

    def location(self, op: PrintedOp) -> Location | None:
        """Gives an op's line in today's files. A cached binary names the files that first compiled it."""
        lines = (line for line, _ in self._function.frames(op))
        if not (line := next((each for each in lines if not is_tritons_own(each.file)), None)):
            return None
        entry = next((each.file for each, _ in self._function.frames(self._function.header)), None)
        index = function_holding(line, entry, self._sources)
        if index is None:
            return Location(*line, None)
        file, rows = self._sources[index]
        return Location(file, line.line, rows[line.line].strip())

    @cached_property
    def _innermost_dots(self) -> list[PrintedOp]:
        outer = {op.loop for op in self._function.ops if op.name in ("scf.for", "scf.while")}
        return [op for op in self._function.ops if op.name in _DOTS and op.loop and op.loop not in outer]

    @cached_property
    def _sources(self) -> list[tuple[str, dict[int, str]]]:
        return [(file, dict(enumerate(text.split("\n")[:-1], line))) for file, line, text in self._functions]

    def _by_descriptor(self, op: PrintedOp) -> Access | None:
        if not (tile := re.match(r".*!ttg\.memdesc<((?:\d{1,9}x)+)(?:bf|f|i)([1-9]\d?)", op.text)):
            return None
        shape = tuple(map(int, tile[1].split("x")[:-1]))
        return Access(
            op, _DESCRIPTOR_VERBS[op.name], self.location(op), None, shape, math.ceil(int(tile[2]) / 8)
        )

    def _access(self, op: PrintedOp) -> Access | None:
        pointers = re.search(r"tensor<(?:\d{1,9}x)+!tt\.ptr<(?:bf|f|i)([1-9]\d?)\w*", op.text)
        if not pointers or not op.operands or not op.shape:
            return None
        rank, verb, element_bytes = len(op.shape), _VERBS[op.name], math.ceil(int(pointers[1]) / 8)
        pointer, *masks = pointer_and_mask(op)
        argument = base_argument(pointer)
        where = next(((line.line, column) for line, column in self._function.frames(op)), (0, 0))
        return Access(
            op,
            verb,
            self.location(op),
            argument.label if argument else None,
            op.shape,
            element_bytes,
            addresses=self._addresses.runs(pointer, rank)[:-1],
            mask=self._addresses.runs(masks[0], rank)[:-1] if masks else [Run(0)] * rank,
            instruction_bytes=self._instruction_bytes.get((verb, *where)),
            thread_bytes=types.size(op.tensor) * element_bytes // self._threads,
        )

    @cached_property
    def _function(self) -> Function:
        return Function(self._ttgir)

    @cached_property
    def _addresses(self) -> Addresses:
        return Addresses(self._function, [op for op in self._function.ops if op.name in _VERBS])

    @cached_property
    def _threads(self) -> int:
        sizes = re.findall(r'"ttg\.(?:num-warps|threads-per-warp)" = ([1-9]\d?) ', self._ttgir)
        return math.prod(map(int, sizes[:2]))

    @cached_property
    def _instruction_bytes(self) -> dict[tuple[str, int, int], int]:
        """Gives the bytes of the widest instruction, by verb, line and column."""
        widths: dict[tuple[str, int, int], int] = {}
        where, is_inline, is_placed = None, False, False
        for edge, line, column, opcode, count, bits, copied in _INSTRUCTION.findall(self._assembly):
            if edge:
                is_inline, is_placed = edge == "begin", False
            elif line:  # From Triton 3.8, inline asm starts at its statement's line, and counts on from it.
                where = where if is_placed else (int(line), int(column))
                is_placed = is_inline
            elif where:
                key = ("store" if opcode == "st" else "load", *where)
                size = (
                    int(copied, 16 if "x" in copied else 10) if copied else int(count or 1) * int(bits) // 8
                )
                widths[key] = max(widths.get(key, 0), size)
        return widths


def _inputs_in_pass(dot: PrintedOp) -> Iterator[PrintedOp]:
    pending, seen = dot.operands[:2], set()
    while pending:
        op = pending.pop()
        if op not in seen and op.loop is dot.loop and op.name != "carried":
            seen.add(op)
            yield op
            pending += op.operands


def _allocation(view: PrintedOp) -> PrintedOp:
    """Gives the buffer of which a pipeline's stage is a slice."""
    return view.operands[0] if view.name == "ttg.memdesc_index" and view.operands else view


def _blocking_result(op: PrintedOp) -> PrintedOp | None:
    """Gives what a load fills, unless it runs ahead. A pipeline's buffers are allocated outside its loop."""
    if op.name == _DESCRIPTOR_LOAD:
        buffers = [each for each in op.operands if each.name == "ttg.local_alloc" and each.loop is op.loop]
        return buffers[0] if buffers else None
    return op if op.name == "tt.load" else None
