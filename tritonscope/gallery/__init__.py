"""Profiles recorded on a real GPU, and the kernels that made them."""

from __future__ import annotations

from pathlib import Path

from tritonscope.errors import OptionError
from tritonscope.results import Profile, load

_FOLDER = Path(__file__).parent


def examples() -> list[str]:
    """The names that `example` takes."""
    return sorted(path.stem for path in _FOLDER.glob("*.tscope"))


def example(name: str) -> Profile:
    """A profile from a real GPU. It opens on any machine."""
    if name not in examples():
        raise OptionError(f"there is no example named {name!r}: choose from {', '.join(examples())}")
    return load(_FOLDER / f"{name}.tscope")
