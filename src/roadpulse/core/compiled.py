"""The decorators that compile a function to machine code with numba. We call such a function a kernel.

A kernel is compiled on its first call. The machine code is kept on disk, so only the first run on a host pays for it.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from roadpulse.core.cache import Array, cache_root

__all__ = ["Array", "Record", "kernel", "kernel_folder", "lean_kernel", "unsigned"]
Record = Any  # one row of a structured array; writing to its fields writes to the array
Function = TypeVar("Function", bound=Callable[..., Any])
# To parse the modules instead would add a third of a second to the start of every process.
OWN_IMPORT = re.compile(r"^from roadpulse\.([\w.]+) import (\([^)]*\)|.+)", re.MULTILINE)
# Numba tests each signed index for being negative. In a hot loop, `array[unsigned(index)]` spares that test.
unsigned = cast(Callable[[int], int], np.uint32)


def kernel(function: Function) -> Function:
    """Return the function as a kernel. As in NumPy, a division by zero gives infinity or NaN and does not raise.

    A kernel releases the interpreter's lock, so threads can run kernels on all cores.

    Example:
        @kernel
        def doubled(values: Array) -> Array:
            return 2 * values
    """
    return cast(Function, _compiled(function, nogil=True))


def lean_kernel(function: Function) -> Function:
    """Return the function as a kernel that is inlined into its callers, and may neither allocate nor return an array.

    Use it for helpers in hot loops. A plain kernel counts the references to every array that it is given, which costs
    more than a small helper's own work.

    Example:
        @lean_kernel
        def elapsed_s(time_ms: Array, row: int) -> float:
            return (time_ms[row] - time_ms[row - 1]) / 1000
    """
    # NRT is numba's runtime, which counts references.
    return cast(Function, _compiled(function, forceinline=True, _nrt=False))


def kernel_folder(file: str) -> Path:
    """Return the folder for the machine code of a module's kernels. It changes with all that the module imports."""
    return cache_root() / "kernels" / _source_digest(file)


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Only one process on a host compiles a kernel at a time. The others wait, and then find it in the cache.

    That also keeps two of them from filing different code under one name, which numba's cache does not prevent.
    """
    dispatcher: Any = numba.njit(cache=True, error_model="numpy", **options)(function)
    load_or_compile = dispatcher.compile
    lock_file = Path(dispatcher.stats.cache_path) / f"{function.__name__}.lock"

    def compile_in_turn(signature: Any) -> Any:
        # A thread that is compiling a caller has numba's own lock already, so every thread must take that one first.
        with global_compiler_lock, FileLock(lock_file, is_singleton=True):
            return load_or_compile(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


@cache
def _source_digest(file: str) -> str:
    """Hash numba's version, a module, and every module of roadpulse that it imports, directly or through others."""
    sources: dict[Path, bytes] = {}
    waiting = [Path(file)]
    while waiting:
        path = waiting.pop()
        if path not in sources:
            sources[path] = path.read_bytes()
            waiting += _imported_files(path)
    content = b"".join(sources.values()) + numba.__version__.encode()
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _imported_files(path: Path) -> list[Path]:
    """List the files that a module names in its top-level `from roadpulse.x import y` statements."""
    package_folder = Path(str(files("roadpulse")))
    imported = []
    for module, names in OWN_IMPORT.findall(path.read_text("utf-8")):
        source = package_folder.joinpath(*module.split("."))
        if source.is_dir():
            for name in re.findall(r"\w+", names):
                submodule = source / f"{name}.py"
                imported.append(submodule if submodule.exists() else source / "__init__.py")
        else:
            imported.append(source.with_suffix(".py"))
    return imported


class _KernelCache(caching.UserWideCacheLocator):
    """Files our kernels' machine code under the content of their sources.

    Numba's own cache goes by the path of the kernel's file. That misses a change to a callee in another file, and it
    finds nothing when Spark unpacks the package in a new folder for each job.
    """

    def get_cache_path(self) -> str:
        return str(kernel_folder(self._py_file))

    def get_source_stamp(self) -> Any:
        return _source_digest(self._py_file)

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        if not py_func.__module__.startswith("roadpulse."):
            return None  # numba then tries its own locators
        return super().from_function(py_func, py_file)


caching.CacheImpl._locator_classes.insert(0, _KernelCache)
