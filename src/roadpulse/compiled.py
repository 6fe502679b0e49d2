"""How kernels are compiled. Machine code is kept on disk, so only the first run pays for it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def lean_kernel(function: Function) -> Function:
    """For code that allocates nothing: counting references to its arrays would cost more than its work."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", forceinline=True, _nrt=False)(function))
