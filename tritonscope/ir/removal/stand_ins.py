"""Code that takes the place of removed work, and that neither LLVM nor ptxas can see through.

An empty `asm` would stop only LLVM, since ptxas optimises the PTX again. So these are real instructions, as
few as will do, which lean on a zero that is known only at run time.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence

from tritonscope.ir import types
from tritonscope.ir.builder import Builder
from tritonscope.ir.effects import ASM
from tritonscope.ir.nodes import Op, Value

# No launch has 16 MiB of shared memory, but the compilers do not know that.
_ZERO = "mov.u32 {0}, %dynamic_smem_size; shr.u32 {0}, {0}, 24;"
_GOLDEN = 0x9E3779B1  # Multiplying by this scatters neighbouring numbers over all the bits.
_MOST_PACKED = 32
_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52, "f8E5M2": 2, "f8E5M2FNUZ": 2}
_OTHER_MANTISSA_BITS = 3


class StandIns(Builder):
    """Emits the code for one place in a kernel.

    A float that it makes lies between 0.5 and 1, and has a varying mantissa. Zeros and NaNs would draw less
    power than real data, and huge values would take the slow paths of libdevice.
    """

    def __init__(self, location: str, threads: int, loop: Op | None) -> None:
        super().__init__(location)
        self._threads, self._loop = threads, loop

    def keep(self, value: Value) -> None:
        """Forces every element to be computed, for about half an instruction per 32 bits.

        The elements are folded into one word, which decides whether shared memory is written. It never is.
        ptxas still moves loads past such a store, as it would not past a barrier or an event.
        """
        value = self._in_words(value)
        bits = types.bits(value.type)
        packed = min(max(types.size(value.type) // self._threads, 32 // bits), _MOST_PACKED)
        words = packed * bits // 32
        # Some layouts hold an element twice, and it would cancel itself out in an xor.
        fold = " ".join(f"or.b32 all, all, ${words + i};" for i in range(1, words))
        text = (
            f"{{ .reg .b32 all, zero; .reg .pred never; {_ZERO.format('zero')} mov.b32 all, ${words}; {fold} "
            "and.b32 all, all, zero; setp.ne.b32 never, all, 0; @never st.shared.b32 [zero], all; }"
        )
        self._asm(text, ["=r"] * words + ["r"] * words, [value], value.type, packed)

    def blend(self, values: Sequence[Value], type_: str) -> Value:
        """Gives a value that depends on each of these, which have its shape and layout."""
        whole = f"i{max(types.bits(type_), 8)}"
        mixed = functools.reduce(
            functools.partial(self.arith, "xori"), (self._resized(each, whole) for each in values)
        )
        varying, fixed = _bit_patterns(types.element(type_))
        mask = self.arith("xori", self._resized(self._zero(), whole), _signed(varying, types.bits(whole)))
        mixed = self.arith("andi", mixed, self._spread(mask, mixed.type))
        return self._typed(self.arith("ori", mixed, fixed) if fixed else mixed, type_)

    def made_up(self, type_: str) -> Value:
        """Gives a value that differs by element, by thread and by pass, for one instruction per 32 bits."""
        bits = types.bits(type_)
        if bits == 64:
            return self.blend([self.made_up(retyped(type_, "i32"))], type_)
        packed = 32 // bits if bits >= 8 and types.size(type_) % (32 // bits) == 0 else 1
        varying, fixed = (
            sum(each << (bits * i) for i in range(packed)) for each in _bit_patterns(types.element(type_))
        )
        seed = self.arith("ori", self.arith("andi", self._noise(), _signed(varying, 32)), fixed)
        # LLVM gives each copy of an asm its own `uid`, so no two elements can be shown to be equal.
        text = f"xor.b32 $0, $1, (((${{:uid}} + 1) * {_GOLDEN}) >> 7) & {varying};"
        words = retyped(type_, f"i{32 // packed}")
        made = self._asm(text, ["=r"] + ["r"] * packed, [self._spread(seed, words)], words, packed)
        return self._typed(self._resized(made, f"i{max(bits, 8)}"), type_)

    def always(self) -> Value:
        """Gives a condition that is true, though no compiler knows it."""
        return self.compare("eq", self._zero(), 0)

    def _zero(self) -> Value:
        return self._asm(_ZERO.format("$0"), ["=r"], [], "i32")

    def _noise(self) -> Value:
        """Gives a word that changes with each pass, so that what uses it cannot be hoisted out of a loop."""
        is_counted = self._loop is not None and self._loop.name == "scf.for"
        register = "%clock" if self._loop and not is_counted else "%tid.x"
        noise = self.arith("addi", self._asm(f"mov.u32 $0, {register};", ["=r"], [], "i32"), self._zero())
        if self._loop and is_counted:
            noise = self.arith("addi", noise, self._resized(self._loop.blocks[0].arguments[0], "i32"))
        # Through an asm, so that LLVM learns nothing of its bits.
        return self._asm(f"mad.lo.u32 $0, $1, {_GOLDEN}, {_GOLDEN};", ["=r", "r"], [noise], "i32")

    def _asm(
        self, text: str, constraints: list[str], operands: list[Value], type_: str, packed: int = 1
    ) -> Value:
        return self.emit(
            ASM,
            operands,
            type_,
            asm_string=json.dumps(text),
            constraints=json.dumps(",".join(constraints)),
            packed_element=f"{packed} : i32",
            pure="false",
        )

    def _in_words(self, value: Value) -> Value:
        """Gives integers that fill whole 32-bit registers, and that depend on all of a value's bits."""
        bits = types.bits(value.type)
        if bits == 64:
            whole = self._resized(value, "i64")
            return self._resized(self.arith("xori", whole, self.arith("shrui", whole, 32)), "i32")
        fills = bits >= 8 and types.size(value.type) * bits >= 32 * self._threads
        return self._resized(value, f"i{bits}" if fills else "i32")

    def _resized(self, value: Value, integer: str) -> Value:
        bits = types.bits(value.type)
        if types.is_float(value.type):
            value = self.emit("tt.bitcast", [value], retyped(value.type, f"i{bits}"))
        if bits == types.bits(integer):
            return value
        name = "arith.extui" if bits < types.bits(integer) else "arith.trunci"
        return self.emit(name, [value], retyped(value.type, integer))

    def _typed(self, integers: Value, type_: str) -> Value:
        if types.is_float(type_):
            return self.emit("tt.bitcast", [integers], type_)
        return self._resized(integers, types.element(type_))

    def _spread(self, scalar: Value, like: str) -> Value:
        return self.emit("tt.splat", [scalar], retyped(like, scalar.type)) if types.shape(like) else scalar


def retyped(type_: str, scalar: str) -> str:
    """Gives the type with this shape and layout, and another element."""
    return type_.replace(f"x{types.element(type_)}", f"x{scalar}", 1) if types.shape(type_) else scalar


def _bit_patterns(scalar: str) -> tuple[int, int]:
    """Gives the bits that may vary in a stand-in of this type, and those that are always set."""
    bits = types.bits(scalar)
    if not types.is_float(scalar):
        # A 64-bit division takes a short cut for values that fit in 32 bits, which real ones may not.
        return (1 << min(bits, 32)) - 1, 1 << 32 if bits == 64 else 0
    mantissa = _MANTISSA_BITS.get(scalar, _OTHER_MANTISSA_BITS)
    bias = (1 << (bits - mantissa - 2)) - 1
    return (1 << mantissa) - 1, (bias - 1) << mantissa


def _signed(pattern: int, bits: int) -> int:
    return pattern - (1 << bits) if pattern >> (bits - 1) else pattern
