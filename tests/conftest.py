"""Most tests run wherever they are: on the GPU if there is one, and else in the interpreter."""

import gc
import signal

import hypothesis
import matplotlib
import pytest
import torch
from matplotlib import pyplot
from triton import _utils as triton_utils

from tritonscope.capture import backend
from tritonscope.capture.launch import launch_key

HAS_GPU = torch.cuda.is_available()
matplotlib.use("agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run each Nth of the `many_cases`")


def pytest_collection_modifyitems(config, items):
    cases = [item for item in items if item.get_closest_marker("many_cases")]
    left_out = set(cases) - set(cases[:: config.getoption("every")])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    # Triton 3.9 warns once, and `pytest.warns` would catch that in whichever test compiles first.
    getattr(triton_utils, "prewarm_deprecation_warnings", lambda: None)()
    gc.freeze()  # The garbage collector would walk all of torch's and pandas's objects again and again.


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings would report the frozen objects as leaks.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU, and this machine has none")
    if item.get_closest_marker("no_gpu") and HAS_GPU:
        pytest.skip("checks what happens with no GPU, and this machine has one")


@pytest.fixture(autouse=True)
def clean_slate():
    torch.manual_seed(0)
    launch_key.keys_of.cache_clear()  # Else a test could get its counts from an earlier one.
    with torch.device("cuda" if HAS_GPU else "cpu"):
        yield
    backend.release()
    pyplot.close("all")


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A process that was started in the background ignores it. No test may leave a handler behind."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.fixture
def counted():
    """What `count_source` says of a counted launch on this machine."""
    return "exact" if HAS_GPU else "interpreted"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython with the extension loaded, and torch, triton and the gallery's kernels imported."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"colors": "nocolor"})
    shell = InteractiveShell.instance(config=config)
    shell.run_cell(
        "%load_ext tritonscope\n"
        "import torch, triton, triton.language as tl, tritonscope as ts\n"
        "from tritonscope.gallery import kernels\n"
        "x = torch.ones(2000)"
    ).raise_error()
    yield shell
    shell.extension_manager.unload_extension("tritonscope")
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture
def device(monkeypatch):
    """A stand-in for an NVIDIA GPU."""
    from tests.support.standin import StandIn

    standin = StandIn(monkeypatch)
    yield standin
    standin.forget()


@pytest.fixture(params=["native", pytest.param("python", marks=pytest.mark.many_cases)])
def launch_path(request, monkeypatch):
    """Runs a test on the native launch path, and again as on a machine where that cannot be built."""
    from tritonscope.capture.hooks.repeats import native

    if request.param == "python":
        monkeypatch.setattr(native, "launch_path", lambda: None)
    else:
        native.extension()  # A profile would go on without it in silence.
