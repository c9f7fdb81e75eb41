"""Finds real headers of CUPTI, and has the C++ compiler check claims about them.

Triton ships those of CUPTI 12. Any `nvidia-cuda-cupti` wheel on the path is found too.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import triton

TRITONS = Path(triton.__file__).parent / "backends" / "nvidia" / "include"


def header_folders(release):
    """Skips the test if that release's headers are not installed."""
    wheels = [each.parent for entry in sys.path for each in Path(entry).glob("nvidia/*/include/cupti.h")]
    found = [folder for folder in dict.fromkeys([TRITONS, *wheels]) if release_of(folder) == release]
    return found or pytest.skip(f"needs the headers of CUPTI {release}: pip install nvidia-cuda-cupti")


def false_claims(folder, headers, claims):
    """Gives the compiler's error for each constant expression that is not true."""
    source = "".join(f"#include <{name}>\n" for name in headers)
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    includes = ["-isystem", folder, "-isystem", TRITONS]  # A wheel has no cuda.h.
    command = ["g++", "-fsyntax-only", "-Wall", "-Werror", *includes, "-xc++", "-"]
    errors = subprocess.run(command, input=source, text=True, capture_output=True).stderr
    return [line for line in errors.splitlines() if "error" in line]


def release_of(folder):
    """The API's version counted up from 1 until CUDA 13, and has been the release's since."""
    version = int(re.search(r"define CUPTI_API_VERSION (\d+)", (folder / "cupti_version.h").read_text())[1])
    return version // 10_000 or 12
