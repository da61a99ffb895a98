"""Each trace has its own state, which ends with it."""

import concurrent.futures
import weakref

import pytest

import traceonce as to
from traceonce._frontend.python import entry
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.tracer.recording import new_recording

members = trace_local(set)


def test_a_nested_trace_and_another_thread_have_their_own():
    with new_recording(), entry.tracing(autograph=True):
        members().add("outer")
        with new_recording(), entry.tracing(autograph=True):
            assert not members()
            members().add("inner")
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(active_conversion).result() is None
        assert members() == {"outer"}


def test_nothing_outlives_the_trace():
    with new_recording(), entry.tracing(autograph=True):
        watched = weakref.ref(members())
    assert watched() is None
    with pytest.raises(to.TraceError, match="after its function returned"):
        members()
