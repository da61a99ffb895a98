import pytest

from traceonce._frontend.tracer.recording import new_recording


@pytest.fixture(autouse=True)
def record():
    """Each test runs inside a trace, with no source conversion."""
    with new_recording() as started:
        yield started
