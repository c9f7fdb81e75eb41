"""Emits the few TTIR ops that the counting twin is made of."""

from __future__ import annotations

from collections.abc import Sequence

from tritonscope.ir import types
from tritonscope.ir.nodes import UNKNOWN, Block, Op, Value

PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_RELAXED_ADD = {"atomic_rmw_op": "4 : i32", "scope": "1 : i32", "sem": "1 : i32"}


class Builder:
    """Appends to `ops`. A right operand is broadcast to the left one, and an int takes its type."""

    def __init__(self, location: str = UNKNOWN) -> None:
        self.ops: list[Op] = []
        self._location = location

    def add(self, name: str, operands: Sequence[Value], results: Sequence[str] = (), **properties: str) -> Op:
        values = [Value(type_) for type_ in results]
        self.ops.append(Op(name, list(operands), values, properties, location=self._location))
        return self.ops[-1]

    def emit(self, name: str, operands: Sequence[Value], type_: str, **properties: str) -> Value:
        return self.add(name, operands, [type_], **properties).results[0]

    def hint(self, **by_axis: Sequence[int]) -> None:
        """Tells Triton's analysis of addresses what to believe of the last op's result. It checks nothing."""
        self.ops[-1].attributes = {
            f"tt.{name}": f"dense<{list(each)}> : tensor<{len(each)}xi32>" for name, each in by_axis.items()
        }

    def constant(self, number: int, type_: str = "i64") -> Value:
        value = f"dense<{number}>" if types.shape(type_) else number
        return self.emit("arith.constant", [], type_, value=f"{value} : {type_}")

    def cast(self, name: str, value: Value, scalar: str) -> Value:
        if types.element(value.type) == scalar:
            return value
        return self.emit(name, [value], types.tensor(types.shape(value.type), scalar))

    def broadcast(self, value: Value, shape: tuple[int, ...]) -> Value:
        if shape == types.shape(value.type):
            return value
        name = "tt.broadcast" if types.shape(value.type) else "tt.splat"
        return self.emit(name, [value], types.tensor(shape, types.element(value.type)))

    def positions(self, shape: tuple[int, ...], axis: int) -> Value:
        """Gives each element's index along `axis`, as an i32."""
        sizes = [shape[axis]]
        value = self.emit(
            "tt.make_range", [], f"tensor<{sizes[0]}xi32>", start="0 : i32", end=f"{sizes[0]} : i32"
        )
        for other in (each for each in range(len(shape)) if each != axis):
            sizes.insert(other, 1)
            type_ = types.tensor(tuple(sizes), "i32")
            value = self.emit("tt.expand_dims", [value], type_, axis=f"{other} : i32")
        return self.broadcast(value, shape)

    def arith(self, name: str, left: Value, right: Value | int) -> Value:
        return self.emit(f"arith.{name}", [left, self._like(right, left)], left.type)

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        operands, type_ = [left, self._like(right, left)], types.tensor(types.shape(left.type), "i1")
        return self.emit("arith.cmpi", operands, type_, predicate=f"{PREDICATES.index(predicate)} : i64")

    def both(self, condition: Value, mask: Value | None) -> Value:
        return self.arith("andi", condition, mask) if mask else condition

    def negate(self, condition: Value) -> Value:
        return self.compare("eq", condition, 0)

    def select(self, condition: Value, chosen: Value, otherwise: Value | int) -> Value:
        return self.emit("arith.select", [condition, chosen, self._like(otherwise, chosen)], chosen.type)

    def reduce(self, name: str, value: Value) -> Value:
        """Reduces to a scalar, with this `arith` op."""
        while shape := types.shape(value.type):
            value = self.reduce_along(name, value, shape.index(max(shape)))
        return value

    def reduce_along(self, name: str, value: Value, axis: int) -> Value:
        scalar, shape = types.element(value.type), types.shape(value.type)
        combiner, pair = Builder(self._location), [Value(scalar), Value(scalar)]
        combiner.add("tt.reduce.return", [combiner.arith(name, *pair)])
        type_ = types.tensor(shape[:axis] + shape[axis + 1 :], scalar)
        reduced = self.emit("tt.reduce", [value], type_, axis=f"{axis} : i32")
        self.ops[-1].regions = [[Block(arguments=pair, ops=combiner.ops)]]
        return reduced

    def count_true(self, mask: Value) -> Value:
        return self.reduce("addi", self.cast("arith.extui", mask, "i32"))

    def any(self, mask: Value) -> Value:
        return self.compare("ne", self.count_true(mask), 0)

    def branch(self, condition: Value, then: Builder, otherwise: Builder | None = None) -> None:
        arms = [[*then.ops, Op("scf.yield")], [*(otherwise.ops if otherwise else []), Op("scf.yield")]]
        self.add("scf.if", [condition]).regions = [[Block(ops=ops)] for ops in arms]

    def address(self, pointer: Value) -> Value:
        return self.cast("tt.ptr_to_int", pointer, "i64")

    def pointer(self, address: Value, scalar: str, index: Value) -> Value:
        """Makes a pointer to element `index` of the array at `address`."""
        start = self.cast("tt.int_to_ptr", address, f"!tt.ptr<{scalar}>")
        start = self.broadcast(start, types.shape(index.type))
        return self.emit("tt.addptr", [start, index], start.type)

    def load(self, pointer: Value, mask: Value | None = None, *, volatile: bool = False) -> Value:
        """What is masked off is undefined."""
        segments = f"array<i32: 1, {int(mask is not None)}, 0>"
        type_ = types.tensor(types.shape(pointer.type), types.pointee(pointer.type))
        operands = [pointer, *([mask] if mask else [])]
        return self.emit(
            "tt.load", operands, type_, isVolatile=str(volatile).lower(), operandSegmentSizes=segments
        )

    def mark(self, address: Value, index: Value, mask: Value | None, axis: int = -1) -> None:
        """Sets bytes of the array at `address` to 1. Neighbours along `axis` tend to be near each other."""
        pointer = self.pointer(address, "i8", index)
        if (rank := len(types.shape(index.type))) > 1:
            # This lays a warp's lanes along the axis, so that their stores merge. Nothing is said to be
            # aligned, so nothing is vectorised, and the claim need not be true.
            runs = [2 if each == axis % rank else 1 for each in range(rank)]
            self.hint(contiguity=runs, divisibility=[1] * rank)
        one = self.constant(1, types.tensor(types.shape(pointer.type), "i8"))
        self.add("tt.store", [pointer, one, *([mask] if mask else [])])

    def atomic_add(self, pointer: Value, value: Value) -> None:
        self.emit("tt.atomic_rmw", [pointer, value], value.type, **_RELAXED_ADD)

    def _like(self, value: Value | int, model: Value) -> Value:
        if isinstance(value, int):
            return self.constant(value, model.type)
        return self.broadcast(value, types.shape(model.type))
