"""The line that launched a kernel."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from types import CodeType, FrameType

_PACKAGES = ("triton", "torch", "tritonscope")
_GALLERY = os.path.join("tritonscope", "gallery")
_MOST_LEARNT = 20_000

Place = tuple[str, int]


class Callers:
    """It remembers, since Python finds a frame's line by a scan, and Inductor's functions are very long."""

    def __init__(self) -> None:
        self.places: dict[int, dict[int, Place] | None] = {}
        """By the code's id, and then by instruction. Code that only passes a launch on has None."""
        self._codes: list[CodeType] = []  # so that their ids stay theirs

    def nearest(self, skip: int = 1) -> Place | None:
        """Outside Triton, torch and us. The first `skip` frames are known to be ours."""
        frame: FrameType | None = sys._getframe(skip)
        while frame is not None:
            try:
                if (places := self.places[id(frame.f_code)]) is not None:
                    return places[frame.f_lasti]
            except KeyError:
                self._learn(frame)
            else:
                frame = frame.f_back
        return None

    def _learn(self, frame: FrameType) -> None:
        code = frame.f_code
        self._codes.append(code)
        places = self.places.setdefault(id(code), None if _passes_it_on(code.co_filename) else {})
        if places is not None:
            places[frame.f_lasti] = (code.co_filename, frame.f_lineno)


def remembering_callers() -> Callers:
    """Gives those of the earlier profiles, until they hold too much code alive."""
    if len(_callers()._codes) > _MOST_LEARNT:
        _callers.cache_clear()
    return _callers()


_callers = functools.cache(Callers)


@functools.lru_cache(1024)
def _passes_it_on(file: str) -> bool:
    roots = tuple(sys.modules[name].__path__[0] + os.sep for name in _PACKAGES if name in sys.modules)
    # Inductor's launchers are made by `exec`.
    return file in ("<string>", contextlib.__file__) or (file.startswith(roots) and _GALLERY not in file)
