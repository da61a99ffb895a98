"""Other people's models, where `TRACEONCE_SAVED_MODELS` names a folder of them."""

import pytest

import traceonce as to
from benchmarks.saved_models import caller, calls, check, folders


@pytest.mark.slow
@pytest.mark.parametrize("folder", folders(), ids=lambda folder: folder.name)
def test_answers_before_and_after_converting(folder, tmp_path):
    to.save(to.load(folder), converted := tmp_path / "model.tonce")
    for signature, call in calls(folder).items():
        for path in (folder, converted):
            check(caller(to.load(path), signature, call["in"])(), call["out"])
