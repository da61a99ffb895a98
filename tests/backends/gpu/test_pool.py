"""The memory pool, over a driver that only counts."""

import pytest

import traceonce as to
from traceonce._backends.gpu.runtime.discovery import open_device
from traceonce._backends.gpu.runtime.pool import Pool

MIB = 1 << 20


class Driver:
    memory_size = 100 * MIB

    def __init__(self):
        self.allocations = 0

    def allocate(self, nbytes):
        self.allocations += 1
        return bytearray(1)

    def upload(self, block, array):
        """The `device` fixture poisons new memory."""


@pytest.fixture
def pool():
    return Pool(Driver(), "fake")


def test_a_block_serves_down_to_half_its_size(pool):
    for size in (10, 9, 6, 4):
        pool.allocate(size * MIB)
    assert pool._driver.allocations == 2


def test_a_large_working_set_is_kept_only_while_calls_use_it(pool):
    for _ in range(3):
        held = [pool.allocate(20 * MIB) for _ in range(3)]
        del held
        pool.trim()
    assert pool._driver.allocations == 3
    pool.allocate(20 * MIB)
    pool.trim()
    assert pool.idle_bytes == 20 * MIB


def test_idle_memory_can_be_released(device):
    to.device_put([1.0, 2.0], device)
    assert open_device(device).pool.idle_bytes
    to.release_device_memory()
    assert not open_device(device).pool.idle_bytes
