"""What removals need to know of TTGIR's ops. An op that is in none of these groups is never touched."""

from __future__ import annotations

from tritonscope.ir import effects, types
from tritonscope.ir.nodes import Op, Value


def _named(prefix: str, names: str) -> frozenset[str]:
    return frozenset(prefix + name for name in names.split())


LOAD, COPY, TMA_LOAD = "tt.load", "ttg.async_copy_global_to_local", "ttng.async_tma_copy_global_to_local"
CONSTANT, SELECT, CONVERT = "arith.constant", "arith.select", "ttg.convert_layout"
DOT_WAIT, LOCAL_LOAD, LOCAL_ALLOC = "ttng.warp_group_dot_wait", "ttg.local_load", "ttg.local_alloc"

LOADS = frozenset({LOAD, COPY, TMA_LOAD, "ttng.async_tma_gather"})
STORES = frozenset({"tt.store"}) | _named("ttng.async_tma_", "copy_local_to_global scatter")
ATOMICS = _named("tt.atomic_", "rmw cas store") | {"ttng.async_tma_reduce"}
WRITES = STORES | ATOMICS
READS = LOADS | ATOMICS | _named("tt.atomic_", "load poll")
REGISTER_DOTS = frozenset({"tt.dot", "tt.dot_scaled", "ttng.warp_group_dot"})
"""These take their accumulator as the third operand, and return it."""
DOTS = REGISTER_DOTS | _named("ttng.tc_gen5_", "mma mma_scaled")
REDUCTIONS = _named("tt.", "reduce scan histogram gather")

CONTROL = (
    effects.STRUCTURED
    | effects.TERMINATORS
    | _named("ttg.warp_", "specialize specialize.partitions yield return")
)
RESHAPING = _named("tt.", "trans reshape broadcast expand_dims splat unsplat cat join split bitcast") | {
    "arith.bitcast"
}
INDEXING = _named("arith.", "addi subi muli extsi extui trunci cmpi andi ori minsi maxsi select")
"""Integer ops so cheap and so usual in indices that they count as work only when they are applied to data."""
CONVERSIONS = _named("arith.", "extf truncf sitofp uitofp fptosi fptoui") | {"tt.fp_to_fp", "ttg.fp4_to_fp"}
DIVISIONS = _named("arith.", "divf remf") | _named("tt.", "precise_divf approx_divf")
INTEGER_DIVISIONS = _named("arith.", "divsi divui remsi remui")

ONLY_TAKE_DATA = _named("ttg.local_", "alloc store") | _named("ttng.tmem_", "alloc store") | REGISTER_DOTS
DATA_OPERAND = {"tt.store": 1, "tt.atomic_rmw": 1, "tt.gather": 0}
"""The one operand of each that says nothing of where the op goes."""

_OTHER_ARITHMETIC = _named("tt.", "clampf precise_sqrt mulhiui map_elementwise") | CONVERSIONS | DIVISIONS
# These loop as many times as an operand says.
_LOOPING_FUNCTIONS = {f'"__nv_{name}"' for name in ("jn", "jnf", "yn", "ynf")}
_ADDRESSING = _named("tt.", "addptr int_to_ptr ptr_to_int make_range get_program_id get_num_programs")
_OTHER_PURE = _named("tt.", "reduce scan") | RESHAPING | _ADDRESSING | {CONVERT, CONSTANT, "ub.poison"}
_IN_COMBINERS = _named("tt.", "reduce.return scan.return map_elementwise.return") | {"scf.if", "scf.yield"}


def is_arithmetic(op: Op) -> bool:
    """Tells whether an op computes each element from its operands' own, and does nothing else."""
    if op.name in (effects.ASM, effects.EXTERN):
        is_pure = op.properties.get("pure") == "true" and "bra" not in op.properties.get("asm_string", "")
        if op.properties.get("symbol") in _LOOPING_FUNCTIONS:
            return False
        return is_pure and effects.only_computes(op) and effects.is_repeatable(op)
    is_known = op.name.startswith(("arith.", "math.")) or op.name in _OTHER_ARITHMETIC
    return is_known and op.name != CONSTANT and op.name not in RESHAPING


def is_pure(op: Op) -> bool:
    """Tells whether an op ends, and touches no memory, whatever values it is given."""
    inside = (each for each in op.walk() if each is op or each.name not in _IN_COMBINERS)
    return all(is_arithmetic(each) or each.name in _OTHER_PURE for each in inside)


def is_function(op: Op) -> bool:
    """Tells whether an op is a function such as `exp`, as against plain arithmetic."""
    is_math = op.name.startswith("math.") and op.name not in _named("math.", "absf absi fma floor ceil")
    return is_math or op.name in (effects.ASM, effects.EXTERN, "tt.precise_sqrt", "tt.map_elementwise")


def is_buffer(value: Value) -> bool:
    """Tells whether a value is a view of shared or tensor memory."""
    return value.type.startswith("!ttg.memdesc")


def is_view(op: Op) -> bool:
    """Tells whether an op only gives another view of a buffer."""
    return op.name.startswith("ttg.memdesc_")


def leads_to_memory(value: Value) -> bool:
    """Tells whether a value is a pointer or a descriptor."""
    return types.is_pointer(value.type) or "tensordesc" in value.type


def is_tile(value: Value) -> bool:
    return bool(types.shape(value.type))


def as_tile(type_: str) -> str:
    """Gives a type from which `types` can read a buffer's shape."""
    return type_.replace("!ttg.memdesc<", "tensor<", 1)
