"""Threefry-2x64 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).

It only adds, rotates and xors, so it runs at the full width of any vector unit.
"""

from __future__ import annotations

from typing import Any

ROUNDS = 20
_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_PARITY = 0x1BD11BDAA9FC1A22


def threefry(key: Any, first: Any, second: Any, rounds: int = ROUNDS) -> tuple[Any, Any]:
    """Two random words for two words of counter, under two words of key. All are uint64."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    first, second = first + keys[0], second + keys[1]
    for number in range(rounds):
        bits = _ROTATIONS[number % 8]
        first = first + second
        second = ((second << bits) | (second >> (64 - bits))) ^ first
        if number % 4 == 3:
            turn = number // 4 + 1
            first, second = first + keys[turn % 3], second + (keys[(turn + 1) % 3] + turn)
    return first, second
