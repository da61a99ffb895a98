"""What a program's cache key includes, and how a failure's number becomes an exception."""

import numpy as np
import pytest
from support.node_programs import prepared

from traceonce._backends.manifest import EXHAUSTED, OVERFLOWED, Manifest


def scaled(factor):
    return Manifest(prepared(lambda x: (x * factor, x.astype(int) + int(np.max(factor))), (40,)))


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [(2.25, 2.5, True), (np.linspace(0, 2, 40), np.linspace(1, 2, 40), True), (2.5, 3.5, False)],
)
def test_floats_and_arrays_are_data_but_integers_are_code(first, second, is_shared):
    assert (scaled(first).text == scaled(second).text) == is_shared


@pytest.mark.parametrize(
    ("reason", "error"), [(EXHAUSTED, MemoryError), (OVERFLOWED, OverflowError)]
)
def test_a_site_names_its_node_and_its_reason(reason, error):
    manifest = scaled(2.5)
    for node in manifest.graph.nodes:
        site = manifest.site(node, reason)
        assert manifest.node(site) is node
        assert isinstance(manifest.exception(site, []), error)
