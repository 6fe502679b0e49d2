"""How kernels are compiled. Machine code is kept on disk, so only the first run on a host pays for it."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

from roadpulse.cache import Array, cache_root

__all__ = ["Array", "kernel", "lean_kernel"]
Function = TypeVar("Function", bound=Callable[..., Any])
KERNEL_SOURCES = ("compiled.py", "geo.py", "roads/*.py", "routing/*.py", "tracks/*.py")


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def lean_kernel(function: Function) -> Function:
    """For code that allocates nothing: counting references to its arrays would cost more than its work."""
    options: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(cache=True, error_model="numpy", **options)(function))


@cache
def _kernels_identity() -> str:
    sources = sorted(file for pattern in KERNEL_SOURCES for file in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + numba.__version__.encode()).hexdigest()[:16]


class _KernelCache(caching.UserWideCacheLocator):
    """Numba keys its cache by one file's path. That misses a change to a callee in another file, and finds nothing
    when Spark unpacks the package in a new folder for each job."""

    def get_cache_path(self) -> str:
        return str(cache_root() / "kernels" / _kernels_identity())

    def get_source_stamp(self) -> Any:
        return _kernels_identity()

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        return super().from_function(py_func, py_file) if py_func.__module__.startswith("roadpulse.") else None


caching.CacheImpl._locator_classes.insert(0, _KernelCache)
