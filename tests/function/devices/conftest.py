import pytest

from traceonce._state.device_storage import opened


@pytest.fixture(params=["cpu", "gpu"])
def anywhere(request):
    """The CPU, and then the device under test."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("device")


@pytest.fixture
def copies(device, monkeypatch):
    """Gives the sizes of the uploads and of the downloads since it was last called."""
    log = []
    monkeypatch.setattr(opened(device), "on_copy", lambda way, size, _: log.append((way, size)))

    def take(least=0):
        taken, log[:] = [each for each in log if each[1] >= least], []
        ways = ("copy to device", "copy to host")
        return tuple([size for way, size in taken if way == each] for each in ways)

    return take
