"""How fgb compiles with CuPy. Import this module, and those with kernels, only once it can."""

import warnings
from collections.abc import Callable
from typing import Any

from cupyx import jit

from fgb.arrays import Array


def rawkernel(*, device: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Marks a kernel, or with `device` a function that kernels call. Their arrays are flat."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(device=device)


@rawkernel()
def count_threads(total: Array) -> None:
    jit.atomic_add(total, 0, 1)
