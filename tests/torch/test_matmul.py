"""The route through convolutions, also on a CPU that would not take it."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from egsmith.torch import matmul


@pytest.fixture(autouse=True)
def _through_convolutions(monkeypatch):
    monkeypatch.setattr(matmul, "_HAS_WIDE_VECTORS", True)
    torch.manual_seed(0)


@pytest.mark.parametrize("bias", [[], [7]])
def test_linear_has_the_values_and_gradients_of_pytorchs(bias):
    x, *values = (torch.randn(s, requires_grad=True) for s in [(60, 9, 130), (7, 130), *bias])
    found, expected = (f(x[::2], *values) for f in (matmul.linear, functional.linear))
    assert matmul._is_large(x[::2])
    assert found.is_contiguous()
    assert_close(found, expected, atol=1e-4, rtol=0)
    dy = torch.randn_like(found)
    gradients = (torch.autograd.grad(y, [x, *values], dy) for y in (found, expected))
    assert_close(*gradients, atol=1e-3, rtol=0)


@pytest.mark.parametrize("columns", [1, 7])
def test_the_transposed_product(columns):
    first, second = torch.randn(columns, 300).T, torch.randn(300, 260)[:, ::2]
    assert matmul._is_large(second)
    assert_close(matmul.transposed_product(first, second), first.T @ second, atol=1e-3, rtol=0)
