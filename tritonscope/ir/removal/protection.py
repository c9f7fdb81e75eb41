"""Finds the ops that a removal must leave alone: those that decide an address, a branch or a loop's end.

The search starts from every operand that is not known to be plain data, so an op that we have never seen
protects all that feeds it. It goes on through shared memory, and through global memory that the kernel both
writes and reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tritonscope.ir import types
from tritonscope.ir.nodes import Op, Value
from tritonscope.ir.removal import ops
from tritonscope.ir.removal.flow import Flow, closure


def protected_ops(flow: Flow, storages: Mapping[Value, range]) -> set[Op]:
    """`storages` has the addresses that each argument may reach, which shows those that are aliases."""
    writes = [op for op in flow.ops if op.name in ops.WRITES]
    may_wait = [op for op in flow.ops if op.name in ("tt.call", "tt.atomic_poll")]
    dots = {op for op in flow.ops if op.name in ops.DOTS}
    also: set[Op] = set()
    while True:
        found = _deciding(flow, also)
        reads = [op for op in found if op.name in ops.READS] + may_wait
        more = {each for each in writes if any(_may_meet(flow, storages, each, read) for read in reads)}
        # A wait counts the dots in flight, so without one dot it would not wait for another.
        more |= dots if dots & found else set()
        if more <= also:
            return found
        also |= more


def _may_meet(flow: Flow, storages: Mapping[Value, range], write: Op, read: Op) -> bool:
    written, loaded = (flow.arguments_behind(each) for each in (write, read))
    if written is None or loaded is None or read.name == "tt.call" or not storages:
        return True
    pairs = ((storages[one], storages[other]) for one in written for other in loaded)
    return any(one.start < other.stop and other.start < one.stop for one, other in pairs)


def _deciding(flow: Flow, also: set[Op]) -> set[Op]:
    found = set(also)

    def inputs(value: Value) -> Iterator[Value]:
        yield from flow.inputs(value)
        if ops.is_buffer(value):  # What decides is its content, which any op that has it may write.
            yield from flow.passed_to(value)
            for op in flow.users[value]:
                found.add(op)
                yield from (*flow.own_operands(op), *filter(ops.is_buffer, op.results))

    roots = [each for op in flow.ops for each in _steering_operands(flow, op)]
    values = closure([*roots, *(each for op in also for each in op.operands)], inputs)
    return found | {flow.definition[each] for each in values if each in flow.definition}


def _steering_operands(flow: Flow, op: Op) -> list[Value]:
    if op.name == ops.SELECT and not types.is_number(op.results[0].type):
        return op.operands[:1]  # It picks a pointer, a descriptor or a buffer.
    if ops.is_pure(op) or op.name in ops.ONLY_TAKE_DATA:
        return []
    data = ops.DATA_OPERAND.get(op.name)
    operands = [each for i, each in enumerate(flow.own_operands(op)) if i != data]
    return [each for each in operands if types.is_number(each.type) or types.is_pointer(each.type)]
