"""Training examples for neural-network speech models, in Kaldi's formats.

The names in `__init__.pyi` and in `egsmith.torch.__all__` are the public API. All else is private.
Each is imported on first use, so that `import egsmith` loads neither NumPy nor Numba.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
