"""Reads TTGIR as Triton prints it, as far as the rules need: operands, shapes, loops and lines.

`ir.parser` takes only the generic form, which needs Triton to make. What is not understood here becomes an op
that no rule knows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tritonscope.ir import types
from tritonscope.ir.nodes import unescape
from tritonscope.model.counts import SourceLine

BINARIES_KEPT = 128
"""A cache of what was read from binaries' texts holds this many."""

_ALIAS = re.compile(r"^(#\w+) = (.*)$", re.MULTILINE)
_VALUE = re.compile(r"%[\w.$-]+")
_OP = re.compile(r'(?:(%[^=]*) = )?"?(\w+\.[\w.]+)"?(.*)')
_ARGUMENT = re.compile(r"(%[\w.$-]+): ([^%]*)")
_CARRIED = re.compile(r"(%[\w.$-]+) = (%[\w.$-]+)")
_PLACE = re.compile(r'"((?:\\.|[^"\\])*)"(?::(\d+):(\d+))?|(#loc\d*)')
_MOST_FRAMES = 200


@dataclass(eq=False)
class PrintedOp:
    """Holds one line of TTGIR. A kernel's `argument` and a loop's `counter` and `carried` are ops too."""

    name: str
    text: str = ""
    operands: list[PrintedOp] = field(default_factory=list)
    """Those of a `carried` value are its first and its next. Those of a `counter`, its start and its step."""
    loop: PrintedOp | None = None
    """This is the innermost loop that holds it."""
    label: str = ""
    """An argument has this name in the source."""

    @property
    def tensor(self) -> str:
        """Gives the last tensor type in its text, which is that of its result or its addresses."""
        return "".join(self.text.rpartition("tensor<")[1:]) if "tensor<" in self.text else ""

    @property
    def shape(self) -> tuple[int, ...]:
        return types.shape(self.tensor)

    def integer(self, attribute: str) -> int | None:
        if attribute not in self.text:
            return None
        match = re.search(rf"\b{re.escape(attribute)} = (?:dense<)?(-?\d{{1,19}})\b", self.text)
        return int(match[1]) if match else None


class Function:
    """Holds the ops of a module's entry function, in the order of its text."""

    def __init__(self, text: str) -> None:
        self._aliases = dict(_ALIAS.findall(text))
        self._values: dict[str, PrintedOp] = {}
        self._open: list[
            tuple[int, PrintedOp, list[PrintedOp]]
        ] = []  # each loop's indentation, op and carried values
        self.ops: list[PrintedOp] = []
        self.header = PrintedOp("tt.func")
        for line in text.partition("tt.func public ")[2].partition("tt.func ")[0].split("\n"):
            self._read(line.strip(), len(line) - len(line.lstrip()))

    def layout(self, op: PrintedOp) -> str:
        alias = re.search(r", (#\w+)>", op.tensor)
        return self._aliases.get(alias[1], "") if alias else ""

    def frames(self, op: PrintedOp) -> Iterator[tuple[SourceLine, int]]:
        """Yields the lines and columns of the calls that it was inlined through, innermost first."""
        pending = _PLACE.findall("".join(op.text.rpartition(" loc(")[1:]))[::-1] if " loc(" in op.text else []
        for _ in range(_MOST_FRAMES):
            if not pending:
                return
            file, line, column, alias = pending.pop()
            pending += _PLACE.findall(self._aliases.get(alias, ""))[::-1]
            if line:
                yield SourceLine(unescape(file), int(line[:9])), int(column[:9])

    def _read(self, line: str, indent: int) -> None:
        if line.startswith("@"):
            self.header.text = line
            for name, text in _ARGUMENT.findall(line):
                label = re.search(r'loc\("([^"]*)"\(', text)
                self._add(PrintedOp("argument", text, label=label[1] if label else name[1:]), name)
        elif line.startswith("^"):
            for name, text in _ARGUMENT.findall(line):
                self._add(PrintedOp("unknown", text), name)
        elif line.startswith("}"):
            if self._open and self._open[-1][0] == indent and not line.endswith("{"):
                self._open.pop()[1].text += f" {line}"
        elif match := _OP.fullmatch(line):
            results, name, text = match.groups("")
            op = PrintedOp(name, text, [self._value(each) for each in _VALUE.findall(text)])
            self._add(op, *_VALUE.findall(results))
            if name in ("scf.for", "scf.while"):
                self._enter(op, indent)
            elif name == "scf.yield" and self._open and self._open[-1][0] + 2 == indent:
                for value, following in zip(self._open[-1][2], op.operands, strict=False):
                    value.operands.append(following)

    def _enter(self, loop: PrintedOp, indent: int) -> None:
        carried: list[PrintedOp] = []
        self._open.append((indent, loop, carried))
        pairs = _CARRIED.findall(loop.text)
        if loop.name == "scf.for" and pairs and len(loop.operands) >= 4:
            self._add(PrintedOp("counter", operands=[loop.operands[1], loop.operands[3]]), pairs.pop(0)[0])
        for name, first in pairs:
            carried.append(PrintedOp("carried", operands=[self._value(first)]))
            self._add(carried[-1], name)

    def _add(self, op: PrintedOp, *names: str) -> None:
        op.loop = self._open[-1][1] if self._open else None
        self.ops.append(op)
        self._values.update(dict.fromkeys(names, op))

    def _value(self, name: str) -> PrintedOp:
        return self._values.get(name) or PrintedOp("unknown")
