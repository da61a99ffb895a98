import os
import sys

import pytest

# Tests neither fill the user's cache nor depend on what it holds.
os.environ["TRACEONCE_CACHE_DIR"] = ""

# The fuzzers' sandbox needs Linux's resource limits and signals.
collect_ignore = [] if sys.platform == "linux" else ["fuzz"]


NO_DEVICE = "no OpenCL device was found"


@pytest.fixture(scope="module")
def device():
    """The device under test: `TRACEONCE_TEST_DEVICE`, which must exist, or else OpenCL's first.

    NVIDIA's compiler then gets every kernel that the module's tests have run.
    """
    from support.devices import also_compiled_for_cuda, poisoned_memory

    import traceonce as to

    name = os.environ.get("TRACEONCE_TEST_DEVICE")
    if not name and "opencl" not in to.devices():
        pytest.skip(NO_DEVICE)
    with also_compiled_for_cuda(is_required=bool(name)), poisoned_memory():
        yield name or "opencl"


@pytest.hookimpl(tryfirst=True)  # Ahead of the selection by `-m`.
def pytest_collection_modifyitems(items):
    for item in items:
        if "device" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    if count := sum(NO_DEVICE in str(each.longrepr) for each in skipped):
        terminalreporter.write_line(f"{count} GPU tests were skipped: {NO_DEVICE}. PoCL is one.")
