"""The interpreter's FarmHash, on which hashed crosses and lookup tables rest."""

import numpy as np
import pytest

import traceonce as to
from traceonce._ir.ops.farmhash import fingerprints

DATA = np.random.default_rng(0).bytes(600)
FEW_OF_EACH = [DATA[size : 2 * size] for size in range(300)]
MANY_OF_EACH = [DATA[at : at + size] for at in range(30) for size in range(200)]


@pytest.mark.parametrize("strings", [[], [b"one"], [b""] * 30, FEW_OF_EACH, MANY_OF_EACH], ids=len)
def test_it_agrees_with_native_code(strings):
    native = to.strings.to_hash_bucket_fast(np.array(strings, object), 2**63 - 1).tolist()
    assert (fingerprints(strings) % (2**63 - 1)).tolist() == native
    assert [fingerprints([each])[0] % (2**63 - 1) for each in strings[:300]] == native[:300]


def test_it_agrees_with_the_library():
    farmhash = pytest.importorskip("farmhash")
    assert fingerprints(MANY_OF_EACH).tolist() == list(map(farmhash.fingerprint64, MANY_OF_EACH))
