import os
import sys

import pytest

# Tests neither fill the user's cache nor depend on what it holds.
os.environ["TRACEONCE_CACHE_DIR"] = ""

# The fuzzers' sandbox needs Linux's resource limits and signals.
collect_ignore = [] if sys.platform == "linux" else ["fuzz"]


@pytest.fixture(scope="session")
def device():
    """The device under test: `TRACEONCE_TEST_DEVICE`, which must exist, or else OpenCL's first."""
    import traceonce as to

    if name := os.environ.get("TRACEONCE_TEST_DEVICE"):
        return name
    if "opencl" not in to.devices():
        pytest.skip("no OpenCL device was found, so the GPU tests did not run")
    return "opencl"
