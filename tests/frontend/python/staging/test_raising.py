"""An error that ends a trace lets Python take over, unless it is a fault of our own."""

import pytest
from support.scripts import run

import traceonce as to
from traceonce._errors import Raised
from traceonce._frontend.python.staging.raising import as_unsupported
from traceonce._frontend.python.state.budget import UnrollBudget

OURS, USERS = "traceonce.anywhere", "script"


@pytest.mark.parametrize(
    ("module", "statement", "is_our_fault"),
    [
        (OURS, "assert False", True),
        (OURS, "misspelled", True),
        (OURS, "internal.misspelled", True),
        (OURS, "[].misspelled", False),
        (OURS, "variable.misspelled", False),
        (OURS, "getattr(internal, 'misspelled')", False),
        (OURS, "1 / 0", False),
        (USERS, "assert False", False),
        (USERS, "internal.misspelled", False),
    ],
)
def test_whose_fault_an_error_is(module, statement, is_our_fault):
    given = {"__name__": module, "internal": UnrollBudget(), "variable": to.Variable(0.0)}
    with pytest.raises(Exception) as caught:
        run(statement, given)
    found = as_unsupported(caught.value)
    assert found is caught.value if is_our_fault else type(found) is Raised
