"""Products of many rows with a matrix, by the fastest of PyTorch's routes.

Its matrix products go to MKL, which leaves AVX-512 unused on AMD's CPUs. Its convolutions go to
oneDNN, which is twice as fast there. So a large product becomes a convolution of one tap.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

_HAS_WIDE_VECTORS = (
    torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_LEAST_ROWS, _LEAST_VALUES = 40, 10_000
# It changes no result, but without it a backward pass on one thread goes to MKL after all.
_DILATION = (2, 2)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if not _is_large(x):
        return functional.linear(x, weight, bias)
    kernel = weight[..., None, None]
    y = torch.mkldnn_convolution(_image(x), kernel, bias, (0, 0), (1, 1), _DILATION, 1)
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def transposed_product(first: Tensor, second: Tensor) -> Tensor:
    """`first.T @ second`."""
    if not _is_large(second):
        return first.T @ second
    shape = (first.shape[1], second.shape[1], 1, 1)
    product: Tensor = conv2d_weight(_image(second), shape, _image(first), dilation=_DILATION)  # type: ignore[no-untyped-call]
    return product.flatten(1)


def _is_large(x: Tensor) -> bool:
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    least = max(_LEAST_VALUES, _LEAST_ROWS * x.shape[-1])
    return _HAS_WIDE_VECTORS and is_plain and x.numel() >= least


def _image(rows: Tensor) -> Tensor:
    """One line of pixels, with the channels last in memory."""
    return rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
