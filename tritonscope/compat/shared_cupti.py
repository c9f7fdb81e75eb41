"""The driver serves one copy of CUPTI at a time, and Proton brings its own. So it and we use the same one.

Whoever is first chooses. CUPTI 13.0 keeps its hold on the driver even after `cuptiFinalize`, so taking turns
does not work.
"""

from __future__ import annotations

import ctypes
import functools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tritonscope.compat import runtime
from tritonscope.compat.patches import Patches

_FOLDER, _FILE = "TRITON_CUPTI_LIB_PATH", "libcupti.so"


def protons() -> ctypes.CDLL | None:
    """None unless Proton has loaded it."""
    try:
        return ctypes.CDLL(os.path.join(os.environ[_FOLDER], _FILE), os.RTLD_NOLOAD)
    except (KeyError, OSError):
        return None


@functools.cache
def lend_to_proton(name: str) -> None:
    """Makes Proton load the library of that name. It is never undone, since the driver's choice is not."""
    path = mapped(name)

    @contextmanager
    def lent() -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder, Patches() as undo:
            Path(folder, _FILE).symlink_to(path)
            if (before := os.environ.get(_FOLDER)) is None:
                undo.callback(os.environ.pop, _FOLDER)
            else:
                undo.callback(os.environ.update, {_FOLDER: before})
            os.environ[_FOLDER] = folder
            yield

    runtime.around_protons_start(Patches(), lent)


def mapped(name: str) -> str:
    """The file of a loaded library. The loader does not tell which it chose."""
    paths = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next((path for path in paths if Path(path).name.startswith(name)), name)
