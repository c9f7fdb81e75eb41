"""Describes a compiled kernel, and lines the arguments of its launches up with its IR."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tritonscope.capture.launch import describe
from tritonscope.capture.launch.far_memory import far_arguments
from tritonscope.capture.launch.sources import build_of
from tritonscope.compat import backends, compiler, runtime
from tritonscope.compat.runtime import Grid
from tritonscope.errors import Unsupported
from tritonscope.ir import waits
from tritonscope.ir.counting.marks import ADDRESS_BITS, PAGE_BYTES
from tritonscope.ir.dataflow import Dataflow
from tritonscope.ir.memory import written_arguments
from tritonscope.ir.parser import parse
from tritonscope.model.recording import Build, Call


class Pointer(NamedTuple):
    """An address, and the storage around it. It keeps no tensor alive."""

    address: int
    storage: range
    """This is all of memory where the argument was not a tensor."""
    confined_to: range | None = None
    """If the storage is a copy that lies among other copies, this is how far it reaches."""

    @property
    def readable(self) -> range:
        """Gives what a twin may read, which is where it finds what the kernel would and cannot fault."""
        start, stop = self.storage.start, self.storage.stop
        pages = range(start - start % PAGE_BYTES, stop + -stop % PAGE_BYTES) if self.storage else range(0)
        return self.confined_to or pages

    def moved(self, by: int) -> Pointer:
        return Pointer(self.address + by, range(self.storage.start + by, self.storage.stop + by))


Scalar = int | float
Argument = Pointer | Scalar


class Binary:
    """One compiled kernel on one device. It is cached for the process, so later profiles share it."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self.function = runtime.jit_function(kernel)
        self.name: str = self.function.__name__ if self.function else kernel.name
        self.declares = bool(self.function and self.function.launch_metadata)
        self.device = torch.cuda.current_device()
        self._names = [str(name) for name in kernel.src.signature]
        self.types = list(kernel.src.signature.values())
        self._roles = list(_roles(self.types))
        self.pointers = [position for position, role in enumerate(self._roles) if role == "pointer"]
        self.unit_strides = [position for position, role in enumerate(self._roles) if role == "unit stride"]
        # Tuples and descriptors become several arguments of the IR.
        self.is_flat = not any(
            isinstance(each, tuple) or each.startswith("tensordesc") for each in self.types
        )
        self.passed = [position for position, type_ in enumerate(self.types) if type_ != "constexpr"]

    @functools.cached_property
    def ttir(self) -> str:
        return compiler.countable_ttir(self.kernel)

    @functools.cached_property
    def loops_on_memory(self) -> bool:
        return waits.loops_on_memory(Dataflow(parse(self.ttir).kernel))

    @functools.cached_property
    def written(self) -> frozenset[int]:
        """Gives the IR's arguments that a rerun needs copies of. Raises `Unsupported` if none is safe."""
        return written_arguments(self.ttir)

    def why_no_twins(self) -> str | None:
        """Gives the reason, if no twin of any kind may run for this binary."""
        if self.kernel.metadata.target.backend == "hip" and not backends.amd_twins_allowed():
            return f"twins have not run on AMD hardware: set {backends.AMD_TWINS}=1 to try them"
        return None

    def call(self, grid: Grid, args: Sequence[Any]) -> Call:
        pairs = zip(self._names, args, strict=False)
        named = {name: value for name, value in pairs if not isinstance(value, Scalar)}
        metadata, far = self.kernel.metadata, far_arguments(named, self.device)
        return Call(
            kernel=self.name,
            symbol=self.kernel.name,
            grid=grid,
            config=self._config,
            signature=describe.signature(named, grid) + "".join(f" {each.name}@{each.place}" for each in far),
            device=self.device,
            num_warps=metadata.num_warps,
            num_stages=metadata.num_stages,
            num_ctas=metadata.num_ctas,
            registers=self.kernel.n_regs,
            spills=self.kernel.n_spills,
            shared_bytes=metadata.shared,
            build=self._build,
            far=far,
        )

    def flatten(self, args: Sequence[Any]) -> list[Any]:
        """Gives a value for each argument of `ttir`."""
        if len(args) != len(self.types):
            raise Unsupported("it was launched with other arguments than its signature lists")
        return [args[i] for i in self.passed] if self.is_flat else list(_flatten(self.types, args))

    def arguments(self, args: Sequence[Any]) -> list[Argument]:
        return [
            _CONVERSIONS[role](value) for role, value in zip(self._roles, self.flatten(args), strict=True)
        ]

    @functools.cached_property
    def _build(self) -> Build:
        return build_of(self.kernel)

    @functools.cached_property
    def _config(self) -> str:
        # `constants` also holds the integers that Triton specialised because they were 1.
        parameters = self.function.params if self.function else []
        constexprs = {
            ".".join([parameters[index].name, *map(str, path)]): value
            for (index, *path), value in sorted(getattr(self.kernel.src, "constants", {}).items())
            if parameters[index].is_constexpr
        }
        return describe.config(constexprs, self.kernel.metadata._asdict())


@functools.lru_cache(compiler.KERNELS_KEPT)
def binary_of(kernel: Any) -> Binary:
    return Binary(kernel)


def _roles(types: Sequence[Any]) -> Iterator[str]:
    for type_ in types:
        if isinstance(type_, tuple):
            yield from _roles(type_)
        elif type_.startswith("tensordesc"):
            rank = type_[: type_.index("]")].count(",") + 1
            yield from ("pointer", *["integer"] * (2 * rank - 1), "unit stride")
            yield from ["integer"] * (len(runtime.DESCRIPTOR_FLAGS) + 2 * rank)
        elif type_ != "constexpr":
            yield (
                "pointer"
                if type_.startswith("*")
                else "float"
                if type_.startswith(("f", "bf"))
                else "integer"
            )


def _flatten(types: Sequence[Any], values: Sequence[Any]) -> Iterator[Any]:
    for type_, value in zip(types, values, strict=True):
        if isinstance(type_, tuple):
            yield from _flatten(type_, value)
        elif type_.startswith("tensordesc"):
            yield from runtime.flatten_descriptor(value)
        elif type_ != "constexpr":
            yield value


def _pointer(value: Any) -> Pointer:
    address = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
    if (storage := runtime.storage_of(value)) is None:
        return Pointer(address, range(1 << ADDRESS_BITS if address else 0))
    start = storage.data_ptr()
    return Pointer(address, range(start, start + storage.nbytes()))


_CONVERSIONS: dict[str, Callable[[Any], Argument]] = {
    "pointer": _pointer,
    "float": float,
    "integer": int,
    "unit stride": int,
}
