"""Where every launch of a Triton kernel passes: Triton's launchers, and Inductor's static one."""

from __future__ import annotations

import functools
import gc
import importlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import index
from typing import Any, Protocol

from triton.compiler import CompiledKernel

from tritonscope.compat import inductor
from tritonscope.compat.dynamo import never_compiled
from tritonscope.compat.patches import Patches
from tritonscope.compat.runtime import Listener


class NativeMethods(Protocol):
    """Gives native stand-ins for the methods that `intercept_launches` would write in Python."""

    def noting_method(self, original: Any, kernels: Any) -> Any: ...

    def noting_getter(self, original: Any, kernels: Any) -> Any: ...

    def launcher_method(self, in_python: Any, original: Any, kernels: Any, listener_for: Any) -> Any: ...


class _KernelsByLauncher(dict[Any, Any]):
    """A launcher does not know its kernel, so one that was kept from before the profile is looked up here."""

    def __missing__(self, launcher: Any) -> Any:
        holders = gc.get_referrers(launcher)
        # Before Python 3.11, and often since, the holder is the kernel's `__dict__` and not the kernel.
        holders += gc.get_referrers(*(each for each in holders if type(each) is dict and "_run" in each))
        found = (each for each in holders if type(each) is CompiledKernel and each._run is launcher)
        return self.setdefault(launcher, next(found, None))


def intercept_launches(
    patches: Patches, listener_for: Callable[[int], Listener | None], native: NativeMethods | None = None
) -> None:
    """Hands each launch to the listener for its stream.

    Classes are patched, and no launcher is wrapped: Inductor keeps what `kernel.run` returns, and would keep
    a wrapper after the profile has ended.
    """
    kernels = _KernelsByLauncher()

    def intercepted(original: Callable[..., None]) -> Any:
        # The hot path: what it needs is bound here, once.
        kernel_of, partial = kernels.__getitem__, functools.partial

        @never_compiled
        def call(launcher: Any, x: int, y: int, z: int, stream: int, /, *rest: Any) -> None:
            x, y, z = index(x), index(y), index(z)  # The launcher would take a tensor too.
            kernel, enqueue = kernel_of(launcher), partial(original, launcher, x, y, z, stream, *rest)
            if kernel is not None and x > 0 and y > 0 and z > 0 and (listener := listener_for(stream)):
                # `rest` is the function, its packed and its lazy metadata, two hooks, and the arguments.
                listener(kernel, (x, y, z), stream, rest[2], rest[5:], enqueue)
            else:
                enqueue()

        return native.launcher_method(call, original, kernels, listener_for) if native else call

    getter, method = (native.noting_getter, native.noting_method) if native else (_noting, _noting)
    patches.set(CompiledKernel, "run", property(getter(CompiledKernel.run.fget, kernels)))
    # Inductor calls this for each launch, even with a launcher that it kept before the profile.
    patches.set(CompiledKernel, "launch_metadata", method(CompiledKernel.launch_metadata, kernels))
    for launcher_class in launcher_classes():
        patches.set(launcher_class, "__call__", intercepted(launcher_class.__call__))
    inductor.intercept_static_launches(patches, listener_for)


def _noting(original: Callable[..., Any], kernels: _KernelsByLauncher) -> Any:
    @never_compiled
    def method(kernel: Any, /, *args: Any) -> Any:
        result = original(kernel, *args)
        kernels[kernel._run] = kernel
        return result

    return method


def launcher_classes() -> Iterator[Any]:
    for backend, name in (("nvidia", "CudaLauncher"), ("amd", "HIPLauncher")):
        with suppress(ImportError):  # Triton can be built with one backend.
            yield getattr(importlib.import_module(f"triton.backends.{backend}.driver"), name)
