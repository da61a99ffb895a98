"""What is computed as a product's operands are packed, and what becomes its epilogue."""

import numpy as np
import pytest
from support.node_programs import planned

from traceonce._schedule.matmul_fusion import stored_view
from traceonce._schedule.steps import Kernel, MatMulStep

SQUARE = (96, 96)


def computed(kernel):
    return {element.node.op.name for element in kernel.recipes}


@pytest.mark.parametrize(
    ("fn", "names", "transposed"),
    [
        (lambda a, b: a @ b, [set(), set()], [False, False]),
        (lambda a, b: a.T @ b, [{"transpose"}, set()], [True, False]),
        (lambda a, b: np.tanh(a) @ b.T, [{"tanh"}, {"transpose"}], [False, True]),
        (lambda a, b: a @ np.abs(b.T), [set(), {"absolute", "transpose"}], [False, True]),
    ],
)
def test_producers_are_fused_into_the_packing(fn, names, transposed):
    (product,) = planned(fn, SQUARE, SQUARE)
    assert [computed(operand.kernel) for operand in product.operands] == names
    assert [operand.is_transposed for operand in product.operands] == transposed


@pytest.mark.parametrize(
    ("fn", "kinds", "has_epilogue"),
    [
        (lambda a, b: np.tanh(a @ b), [MatMulStep], True),
        (lambda a, b: np.tanh(np.abs(a) @ b.T + b[0]), [MatMulStep], True),
        (lambda a, b: (a @ b) / b.sum(axis=0), [Kernel, MatMulStep], True),
        (lambda a, b: (a @ b)[::-1] + 1, [MatMulStep, Kernel], False),
        (lambda a, b: np.tanh(a @ b).sum(axis=1), [MatMulStep, Kernel], False),
    ],
)
def test_an_elementwise_consumer_becomes_the_epilogue(fn, kinds, has_epilogue):
    steps = planned(fn, SQUARE, SQUARE)
    assert [type(step) for step in steps] == kinds
    assert (steps[kinds.index(MatMulStep)].epilogue is not None) == has_epilogue


@pytest.mark.parametrize(
    ("fn", "places"),
    [
        (lambda a, b: a @ b, [(0, 96), (0, 96)]),
        (lambda a, b: a[::-1, 2:] @ b[2:, 5:], [(95 * 96 + 2, -96), (2 * 96 + 5, 96)]),
        (lambda a, b: a.T @ (2 * b), [None, None]),
        (lambda a, b: a[:, ::2] @ b[::2], [None, (0, 192)]),
    ],
)
def test_an_operand_whose_rows_are_stored_needs_no_packing(fn, places):
    (product,) = planned(fn, SQUARE, SQUARE)
    views = [stored_view(operand, ()) for operand in product.operands]
    assert [view and (view.offset, view.stride) for view in views] == places


@pytest.mark.parametrize(
    ("fn", "is_symmetric"),
    [
        (lambda a, b: a.T @ a, True),
        (lambda a, b: (a - b) @ (a - b).T, True),
        (lambda a, b: np.einsum("ki,kj", a, a), True),
        (lambda a, b: np.cov(a.T), True),
        (lambda a, b: a @ a, False),
        (lambda a, b: a.T @ a.T, False),
        (lambda a, b: a.T @ b, False),
    ],
)
def test_a_product_with_its_own_transpose_is_symmetric(fn, is_symmetric):
    (product,) = (step for step in planned(fn, SQUARE, SQUARE) if isinstance(step, MatMulStep))
    assert product.is_symmetric == is_symmetric
