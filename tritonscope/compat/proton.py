"""Proton's passes and its in-kernel scopes, switched on for one compile and with no session."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from triton._C.libtriton import passes, proton
from triton.backends import backends
from triton.language import constexpr

from tritonscope.compat.patches import Patches
from tritonscope.errors import Unsupported

PassManager = Any

_LANGUAGE = "triton.profiler.language"
_SLOT_ALIGNMENT = 128
# What this module changes is the whole process's. So one thread changes it at a time, and the changes do
# nothing to what other threads compile meanwhile.
_changing = threading.RLock()


@dataclass(frozen=True)
class Lowering:
    """The settings of Proton's passes."""

    shared: bool
    size: int
    warps: tuple[int, ...] = ()
    """Empty for all."""
    optimizations: tuple[str, ...] = ()


def require_no_session() -> None:
    flags = sys.modules.get("triton.profiler.flags")
    if flags and flags.flags.instrumentation_on:
        raise Unsupported("Proton's own instrumentation is running")


def may_have_scopes() -> bool:
    """Tells whether any kernel can have scopes of its own, which needs Proton's language to be imported."""
    return _LANGUAGE in sys.modules


@contextmanager
def authors_scopes() -> Iterator[None]:
    """Makes `pl.scope`, `pl.enter_scope` and `pl.exit_scope` emit records, in Triton as in Gluon."""
    thread, language = threading.get_ident(), sys.modules[_LANGUAGE]

    def record(is_start: bool, scope_name: Any, semantic: Any) -> None:
        if threading.get_ident() != thread:
            original(is_start, scope_name, semantic)
        else:
            proton.create_proton_record(semantic.builder, is_start, getattr(scope_name, "value", scope_name))

    with _changing, Patches() as patches:
        original = language.record
        patches.set(language, "record", record)
        yield


@contextmanager
def no_static_prints() -> Iterator[None]:
    """Silences `tl.static_print` calls.

    They printed when the kernel was compiled, and must not again when we compile its source.
    """
    thread = threading.get_ident()

    def quiet(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: constexpr(None) if threading.get_ident() == thread else original(*args)

    from triton.compiler.code_generator import CodeGenerator  # Triton too imports it only to compile.

    with _changing, Patches() as patches:
        functions = CodeGenerator.statically_implemented_functions
        prints = {key: quiet(each) for key, each in functions.items() if key.__name__ == "static_print"}
        patches.set(CodeGenerator, "statically_implemented_functions", functions | prints)
        yield


@contextmanager
def lowered_by(lowering: Lowering, target: Any) -> Iterator[None]:
    """Adds Proton's passes to what this thread compiles for `target`."""
    thread, backend = threading.get_ident(), "amd" if target.backend == "hip" else "nvidia"

    def on_this_thread(add: Callable[[PassManager, Lowering, Any], None]) -> Callable[[PassManager], None]:
        return lambda manager: add(manager, lowering, target) if threading.get_ident() == thread else None

    to_buffer, to_llvm = on_this_thread(_add_buffer_passes), on_this_thread(_add_llvm_passes)
    compiler = backends[backend].compiler
    with _changing, Patches() as patches:
        require_no_session()
        if hasattr(compiler, "instrumentation"):  # until 3.8
            stages = {"ttgpuir_to_llvmir": to_buffer, "llvmir_to_llvm": to_llvm}
            instrumentation = SimpleNamespace(
                load_dialects=proton.load_dialects, patch=lambda point, manager, _: stages[point](manager)
            )
            patches.set(compiler, "instrumentation", instrumentation)
        else:
            from triton._instrumentation import register_instrumentation, unregister_instrumentation

            for point, callback in {
                "load-dialects": proton.load_dialects,
                "ttgpuir-to-llvmir": to_buffer,
                "llvmir-to-llvm": to_llvm,
            }.items():
                register_instrumentation(point=point, backend=backend, callback=callback)
                patches.callback(unregister_instrumentation, point=point, backend=backend)
        yield


def _add_buffer_passes(manager: PassManager, lowering: Lowering, target: Any) -> None:
    proton.add_convert_proton_to_protongpu(
        manager,
        proton.METRIC_TYPE.CYCLE,
        proton.SAMPLING_STRATEGY.SELECTIVE if lowering.warps else proton.SAMPLING_STRATEGY.NONE,
        ",".join(map(str, lowering.warps)),
        proton.GRANULARITY.WARP,
        proton.BUFFER_STRATEGY.CIRCULAR,
        proton.BUFFER_TYPE.SHARED if lowering.shared else proton.BUFFER_TYPE.GLOBAL,
        lowering.size,
        1 << 30,  # shared memory: Proton silently caps a buffer at a few percent of this
        1,  # scratch size
        _SLOT_ALIGNMENT,
        "clock32" not in lowering.optimizations,
    )
    passes.common.add_cse(manager)
    if "sched_stores" in lowering.optimizations:
        proton.add_schedule_buffer_store(manager)
    proton.add_allocate_proton_shared_memory(manager)
    if "sched_barriers" in lowering.optimizations and target.backend == "hip":
        proton.add_sched_barriers(manager)


def _add_llvm_passes(manager: PassManager, lowering: Lowering, target: Any) -> None:
    if hasattr(proton, "add_allocate_proton_global_scratch_buffer"):  # until 3.7
        proton.add_allocate_proton_global_scratch_buffer(manager)
    if target.backend == "hip":
        proton.add_convert_proton_amd_gpu_to_llvm(manager, target.arch)
    else:
        proton.add_convert_proton_nvidia_gpu_to_llvm(manager)
