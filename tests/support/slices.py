"""Keeps the default run short."""

import pytest


def slice_of(items, step):
    """Every so many run by default, and the others among the slow tests."""
    marks = [(), *[pytest.mark.slow] * (step - 1)]
    return [pytest.param(each, marks=marks[at % step]) for at, each in enumerate(items)]
