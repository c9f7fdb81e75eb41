"""Serves loads from the cache, by folding their addresses into a small part of the same tensor.

The data stays real, and the pattern within a warp stays as it is. Only the trips to DRAM go.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tritonscope.errors import Unsupported
from tritonscope.ir import types
from tritonscope.ir.builder import Builder
from tritonscope.ir.nodes import Op, Value
from tritonscope.ir.removal import ops
from tritonscope.ir.removal.flow import Flow
from tritonscope.ir.removal.stand_ins import StandIns, retyped

# A smaller window would crowd every program onto a few slices of the L2 cache.
_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES = 128 << 10, 2 << 20
_LEAST_WINDOWS = 8
_TILES_PER_AXIS = 4
_RAGGED = 1 << 30


def serve_from_cache(flow: Flow, load: Op, extents: Mapping[Value, int]) -> list[Op]:
    """Gives the ops that take the load's place. `extents` has the bytes that lie behind each argument."""
    build = StandIns(load.location, flow.most_threads(), None)
    served = replace(load, operands=list(load.operands))
    if load.name == ops.TMA_LOAD:
        _fold_coordinates(build, flow, served)
    elif load.name in (ops.LOAD, ops.COPY):
        base = _base(flow, load)
        served.operands[0] = _folded(build, load.operands[0], base, _window(extents.get(base, 0)))
    else:
        raise Unsupported("a gather's rows cannot be moved")
    return [*build.ops, served]


def _fold_coordinates(build: Builder, flow: Flow, load: Op) -> None:
    """Moves a TMA load to one of the first tiles. Its barrier gets as many bytes wherever the tile lies."""
    coordinates = [i for i, each in enumerate(load.operands) if each.type == "i32"]
    if any(_is_ragged(flow.definition.get(load.operands[i])) for i in coordinates):
        raise Unsupported("its descriptor claims more than its tensor has, so it would not stop a moved tile")
    tile = max(
        (types.shape(ops.as_tile(each.type)) for each in load.operands), key=lambda each: (len(each), each)
    )
    sizes = (1,) * (len(coordinates) - len(tile)) + tile
    for position, size in zip(coordinates, sizes, strict=True):
        load.operands[position] = build.arith("andi", load.operands[position], _TILES_PER_AXIS * size - 1)


def _is_ragged(coordinate: Op | None) -> bool:
    """Tells whether a coordinate is the huge constant by which `ragged_tma` makes an address wrap around."""
    return (
        coordinate is not None and coordinate.name == ops.CONSTANT and coordinate.integer("value") >= _RAGGED
    )


def _base(flow: Flow, load: Op) -> Value:
    bases = flow.arguments_behind(load) or set()
    if len(bases) != 1 or flow.is_in_partition(load):
        raise Unsupported("it is not known which tensor it reads")
    return bases.pop()


def _window(extent: int) -> int:
    window = min(1 << (extent // _LEAST_WINDOWS).bit_length() >> 1, _MOST_WINDOW_BYTES)
    if window < _LEAST_WINDOW_BYTES:
        raise Unsupported("its tensor is small enough to stay in the cache as it is")
    return window


def _folded(build: StandIns, pointer: Value, base: Value, window: int) -> Value:
    """Moves each address to its like in the first aligned window behind `base`, which is in the tensor."""
    start = build.arith("andi", build.arith("addi", build.address(base), window - 1), -window)
    address = build.emit("tt.ptr_to_int", [pointer], retyped(pointer.type, "i64"))
    if shape := types.shape(pointer.type):
        start = build.emit("tt.splat", [start], address.type)
    within = build.arith("ori", start, build.arith("andi", address, window - 1))
    folded = build.emit("tt.int_to_ptr", [within], pointer.type)
    if not shape:
        return folded
    # No aligned vector crosses a window's edge, so the load can keep its vectors. These hints claim any
    # width, and of a choice between two pointers Triton believes only what holds for both. No hint may
    # claim equal values, since Triton would then use one row's address for another.
    build.hint(contiguity=shape, divisibility=[window] * len(shape), constancy=[1] * len(shape))
    return build.select(build.always(), folded, pointer)
