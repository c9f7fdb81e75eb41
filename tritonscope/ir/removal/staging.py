"""Finds which moves and buffers of a tile go with some removed work, and keeps the others safe without it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from tritonscope.ir.nodes import Op, Value
from tritonscope.ir.removal import ops
from tritonscope.ir.removal.flow import Flow, closure

_DEALLOC = "ttg.local_dealloc"


def only_serves(flow: Flow, conversion: Op, accesses: Collection[Op]) -> bool:
    """Tells whether a layout conversion only takes a tile from these accesses, or only brings one to them."""
    source, result = conversion.operands[0], conversion.results[0]
    comes_from = flow.definition.get(source) in accesses and flow.users[source] == [conversion]
    return comes_from or all(user in accesses for user in flow.users[result])


def pipelines_into_registers(flow: Flow, removed: Collection[Op]) -> Iterator[Op]:
    """Gives the ops of each buffer that only removed copies fill, and that is only read into registers.

    The buffer goes too, so that more programs may fit on an SM. A dot's buffer stays, with real data in it.
    """
    for buffer in (op for op in flow.ops if op.name == ops.LOCAL_ALLOC and not op.operands):
        views = closure(buffer.results, lambda each: _views_of(flow, each))
        users = [op for each in views for op in flow.users[each] if not ops.is_view(op)]
        copies = [op for op in users if op.name == ops.COPY and op in removed]
        reads = [op for op in users if op.name == ops.LOCAL_LOAD and "dot_op" not in op.results[0].type]
        if copies and all(op in copies or op in reads or op.name == _DEALLOC for op in users):
            yield from (buffer, *users)


def _views_of(flow: Flow, buffer: Value) -> list[Value]:
    return [each for op in flow.users[buffer] if ops.is_view(op) for each in op.results]


def mark_ends_of_buffers(flow: Flow, location: str) -> None:
    """Frees each buffer that copies fill just after its last use, unless the kernel frees it itself.

    Triton ends a buffer's life at its last use. Were that removed, a copy in flight could land in memory
    that holds something else by then.
    """
    ends: defaultdict[Op, list[Op]] = defaultdict(list)
    for buffer in (op for op in flow.ops if op.name == ops.LOCAL_ALLOC):
        users = {
            op for each in flow.downstream(buffer.results) if ops.is_buffer(each) for op in flow.users[each]
        }
        names = {op.name for op in users}
        if names & ops.LOADS and _DEALLOC not in names:
            holders = {each for op in users for each in (op, *flow.ancestors(op))}
            last = next((op for op in reversed(flow.block[buffer].ops[:-1]) if op in holders), buffer)
            ends[last].append(Op(_DEALLOC, list(buffer.results), location=location))
    flow.kernel.replace_ops(lambda op: [op, *ends.get(op, ())])
