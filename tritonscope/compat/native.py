"""Builds the package's C and C++ on the user's machine, once, and keeps the result."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from tritonscope.compat.compiler import cached_file
from tritonscope.errors import TritonscopeError, Unsupported, reason
from tritonscope.model import atomic

_COMPILERS = {".c": ("C", "CC", ("gcc", "clang")), ".cpp": ("C++", "CXX", ("g++", "clang++"))}
_ERROR_IN_A_SOURCE = re.compile(r"^.*:\d+:\d+: error: .*", re.MULTILINE)
# What a compiler has said of a source it will say again. Any other failure, such as a full disk, may pass.
_rejected: dict[tuple[str, ...], str] = {}


def built(source: Path, title: str, flags: Sequence[str] = (), *, takes_long: bool = False) -> Path:
    """Gives the shared library made from `source` and the headers beside it. Raises if it cannot be made."""

    def build() -> bytes:
        command = (_compiler(source, title), "-O1", "-shared", "-fPIC", "-pthread", str(source), *flags)
        if command in _rejected:
            raise Unsupported(f"{command[0]} could not build {title}: {_rejected[command]}")
        if takes_long:
            print(f"tritonscope: building {title}, which is done once and then cached.", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            library, in_english = Path(folder, "built.so"), os.environ | {"LC_ALL": "C"}
            result = subprocess.run([*command, "-o", library], capture_output=True, env=in_english)
            if not result.returncode:
                return library.read_bytes()
        said = result.stderr.decode(errors="replace")
        first = next((line[-200:] for line in said.splitlines() if "error" in line), "it gave no reason")
        if _ERROR_IN_A_SOURCE.search(said):
            _rejected[command] = first
        raise Unsupported(f"{command[0]} could not build {title}: {first}")

    texts = [each.read_text() for each in (source, *sorted(source.parent.glob("*.h")))]
    return _cached(f"{source.stem}.so", "\n".join([*texts, *flags, platform.machine()]), build)


def extension(source: Path, name: str, title: str, flags: Sequence[str] = ()) -> Any:
    """Gives the Python module that `source` defines with torch's C++. Raises `Unsupported` if it cannot."""
    try:
        library = built(source, title, [*flags, *torch_extension_flags()], takes_long=True)
        spec: Any = importlib.util.spec_from_file_location(name, library)
        return importlib.util.module_from_spec(spec)
    except (OSError, ImportError) as error:
        raise Unsupported(reason(error)) from error


def _cached(name: str, key: str, build: Callable[[], bytes]) -> Path:
    """Triton's cache is only the second choice, since Inductor moves it to a temporary folder."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tritonscope")
    path = folder / hashlib.sha256(key.encode()).hexdigest()[:32] / name
    if os.path.exists(path):
        return path
    try:
        atomic.writable_path(path)
    except TritonscopeError:
        return cached_file(name, key, build)
    library = build()
    with atomic.replacing(path) as file:
        file.write(library)
    return path


def _compiler(source: Path, title: str) -> str:
    language, variable, names = _COMPILERS[source.suffix]
    named = os.environ.get(variable)
    if compiler := next(filter(shutil.which, [named] if named else names), None):
        return compiler
    raise Unsupported(f"no {language} compiler was found to build {title}: set {variable}")


def address_of(function: Any) -> int:
    """Gives the address of a function from `ctypes`, for native code to call."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def torch_extension_flags() -> list[str]:
    """Gives the flags for a Python extension that calls torch's C++. They differ where the binary must."""
    root = Path(torch.__file__).parent
    return [
        *("-std=c++20", "-fvisibility=hidden"),
        "-DNDEBUG",  # torch's own build has this, and `RecordFunction` has another layout without it.
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-DBUILT_FOR={torch.__version__}.{torch.version.git_version}.{sys.implementation.cache_tag}",
        *(f"-I{root / 'include'}", f"-I{sysconfig.get_path('include')}"),
        *(f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"),
    ]
