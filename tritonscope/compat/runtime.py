"""Triton's kernels and their arguments, and torch's view of the device."""

from __future__ import annotations

import copy
import ctypes
import gc
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FunctionType
from typing import Any

import torch
from triton.runtime import JITFunction, _allocation
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from tritonscope.compat import torch_tracing
from tritonscope.compat.patches import Patches
from tritonscope.errors import Unsupported
from tritonscope.ir.nodes import unescape

Grid = tuple[int, int, int]
Listener = Callable[[Any, Grid, int, Any, Sequence[Any], Callable[[], None]], None]
"""Gets a kernel, its grid, stream, lazy metadata and arguments, and the call that enqueues it."""

# The second came with 3.7.
DESCRIPTOR_FLAGS = [name for name in ("padding", "round_f32_to_tf32") if hasattr(TensorDescriptor, name)]


def load(kernel: Any) -> None:
    kernel._init_handles()


def launch(kernel: Any, grid: Grid, args: Sequence[Any], stream: int) -> None:
    """Launches a binary without firing a hook."""
    launcher = kernel.run  # This loads the binary, which sets `function`.
    launcher(*grid, stream, kernel.function, kernel.packed_metadata, None, None, None, *args)


@contextmanager
def profile_scratch(buffer: torch.Tensor) -> Iterator[None]:
    """Gives `buffer` to the instrumented kernels that are launched meanwhile."""
    previous = _allocation._profile_allocator.get()
    _allocation._profile_allocator.set(lambda size, alignment, stream: buffer)
    try:
        yield
    finally:
        _allocation._profile_allocator.set(previous)


@contextmanager
def global_scratch(allocate: Callable[[int], torch.Tensor]) -> Iterator[None]:
    """Serves the kernels that make descriptors on the device, in place of the user's own allocator."""
    token = _allocation._allocator.set(lambda size, alignment, stream: allocate(size))
    try:
        yield
    finally:
        _allocation._allocator.reset(token)


def syncs_allowed() -> AbstractContextManager[object]:
    """Keeps our own waits for the device from tripping `torch.cuda.set_sync_debug_mode`."""
    get_mode = vars(torch._C).get("_cuda_get_sync_debug_mode")  # A CPU build has none.
    return _without_sync_checks(mode) if get_mode and (mode := get_mode()) else nullcontext()


@contextmanager
def _without_sync_checks(mode: int) -> Iterator[None]:
    set_mode = vars(torch._C)["_cuda_set_sync_debug_mode"]
    try:
        set_mode(0)
        yield
    finally:
        set_mode(mode)


def jit_function(kernel: Any) -> Any:
    """Gives a binary's JIT function, or None for a kernel that was compiled from IR."""
    return getattr(kernel.src, "fn", None)


def python_function(value: Any) -> FunctionType | None:
    """Gives the Python function inside a JIT function, and None for anything else."""
    function: FunctionType | None = value.fn if isinstance(value, JITFunction | InterpretedFunction) else None
    return function


def recorded_file(kernel: Any) -> str | None:
    """Gives the file that the binary says its function is in. The first location is the function's."""
    match = re.search(r'^#loc\d* = loc\("((?:\\.|[^"\\])*)":', kernel.asm["ttgir"], re.MULTILINE)
    return unescape(match[1]) if match else None


def flatten_descriptor(descriptor: Any) -> list[Any]:
    """Gives the arguments that a host-side tensor descriptor becomes when it is lowered to pointers."""
    layout = [*descriptor.shape, *descriptor.strides]
    flags = [getattr(descriptor, name, False) in ("nan", True) for name in DESCRIPTOR_FLAGS]
    return [descriptor.base, *layout, *flags, *layout]


def storage_of(argument: Any) -> torch.UntypedStorage | None:
    tensor = argument.base if isinstance(argument, TensorWrapper) else argument
    return tensor.untyped_storage() if isinstance(tensor, torch.Tensor) else None


def word_of_tensor_impl() -> int:
    """Finds which word of a tensor's Python object points to its `TensorImpl`. Releases differ in that."""
    sample = torch.Tensor()
    count = torch._C.TensorBase.__basicsize__ // ctypes.sizeof(ctypes.c_size_t)
    words = list((ctypes.c_size_t * count).from_address(id(sample)))
    if sample._cdata not in words:
        raise Unsupported(f"torch {torch.__version__} lays its tensors out in a way that we do not know")
    return words.index(sample._cdata)


def storage_at(addresses: range, device: torch.device) -> Any:
    """Gives a storage that shows these addresses and does not own them."""
    return torch._C._construct_storage_from_data_pointer(addresses.start, device, len(addresses))


def map_tensors(argument: Any, convert: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """Copies a launch's argument, and converts each tensor or other `kind` of leaf in it."""
    if isinstance(argument, kind):
        return convert(argument)
    if isinstance(argument, tuple):
        items = [map_tensors(each, convert, kind) for each in argument]
        return type(argument)(*items) if hasattr(argument, "_fields") else tuple(items)
    if isinstance(argument, TensorWrapper) or hasattr(argument, "block_shape"):  # or a tensor descriptor
        argument = copy.copy(argument)
        argument.base = map_tensors(argument.base, convert, kind)
        vars(argument).pop("data", None)  # A `TensorWrapper` holds its tensor under this name too.
        # An autotuner's `pre_hook` may change a descriptor's block shape in place.
        vars(argument).update({name: each[:] for name, each in vars(argument).items() if type(each) is list})
    return argument


def read_metadata(kernel: Any, lazy: Any, grid: Grid, args: Sequence[Any]) -> Any:
    """Gives what `launch_metadata` returns. The user's own hooks then get the same, with no second call."""
    if lazy is None:  # Triton makes none when its launch hook is None.
        function = jit_function(kernel)
        named = dict(zip(function.arg_names, args, strict=False))
        return function.launch_metadata(grid, kernel.metadata, named)
    try:
        values = lazy.get()
    except Exception as error:
        keep_failure(lazy, error)
        raise
    # Triton fills in the symbol where the function gives no name.
    return {**values, "name": None} if values.get("name") == kernel.name else values


def keep_failure(lazy: Any, error: BaseException) -> None:
    """Makes lazy metadata raise again what its function raised, with no second call."""
    lazy.extras[:] = [(_raise, (error,))]


def _raise(error: BaseException) -> None:
    raise error


def device_of(index: int) -> torch.device:
    return torch.device("cuda", index)


def current_stream() -> int:
    handle: int = vars(torch._C)["_cuda_getCurrentRawStream"](torch.cuda.current_device())
    return handle


def on_stream(handle: int) -> AbstractContextManager[Any]:
    return nullcontext() if handle == current_stream() else torch.cuda.stream(stream_object(handle))


def stream_object(handle: int) -> torch.cuda.Stream:
    return torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()


def devices_in_use() -> list[int]:
    """Gives the devices that have a context, without creating one."""
    has_context = vars(torch._C)["_cuda_hasPrimaryContext"]
    return [index for index in range(torch.cuda.device_count()) if has_context(index)]


def before_other_profilers(patches: Patches, give_way: Callable[[str], None]) -> None:
    """`give_way` gets the name of a profiler that is about to take CUPTI."""
    prepare: Callable[..., Any] = torch.autograd.profiler.profile._prepare_trace

    def announced(*args: Any, **kwargs: Any) -> Any:
        give_way("torch.profiler")
        return prepare(*args, **kwargs)

    @contextmanager
    def before_proton() -> Iterator[None]:
        give_way("Proton")
        yield

    patches.set(torch.autograd.profiler.profile, "_prepare_trace", announced)
    around_protons_start(patches, before_proton)
    torch_tracing.before_the_monitor(patches, give_way)


def around_protons_start(patches: Patches, context: Callable[[], AbstractContextManager[None]]) -> None:
    try:
        library = importlib.import_module("triton._C.libproton").proton
    except ImportError:  # Triton can be built without Proton.
        return
    start = library.start

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with nullcontext() if "instrumentation" in args else context():  # That backend leaves CUPTI alone.
            return start(*args, **kwargs)

    patches.set(library, "start", wrapped)


def other_profiler() -> str | None:
    if getattr(torch.autograd.profiler, "_is_profiler_enabled", False) or _torch_profiler_warms_up():
        return "torch.profiler"
    if torch_tracing.monitor_is_running():
        return torch_tracing.MONITOR
    proton = sys.modules.get("triton.profiler.flags")
    return "Proton" if proton and proton.flags.profiling_on and not proton.flags.instrumentation_on else None


def _torch_profiler_warms_up() -> bool:
    """In a schedule's warm-up steps it holds CUPTI, and only the profiler object knows."""
    profiler = torch.autograd.profiler
    if "ProfilerStep" not in profiler.KinetoStepTracker._step_dict:
        return False
    found = (each for each in gc.get_referrers(profiler.profile) if type(each) is profiler.profile)
    return any(getattr(each, "entered", False) and each.kineto_results is None for each in found)
