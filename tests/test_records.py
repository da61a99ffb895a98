import dataclasses

from traceonce._records import record


@record
class Pair:
    first: float
    second: int = 2
    note: list = dataclasses.field(default_factory=list, compare=False, repr=False)


@record
class Other(Pair):
    pass


def test_a_record_compares_hashes_and_prints_as_a_frozen_dataclass():
    nan = float("nan")
    assert {Pair(1), Pair(1.0, 2, [0]), Pair(nan), Pair(nan)} == {Pair(1, 2), Pair(nan)}
    assert Pair(1) != Pair(1, 3) and Pair(1) != Other(1) and Pair(1) != (1, 2)
    assert repr(dataclasses.replace(Other(1), second=3)) == "Other(first=1, second=3)"
