"""Let a kernel ask for a row of an array before it needs it.

A map is far larger than the processor's cache, so a kernel that follows roads spends much of its time waiting for
memory. Rows that are asked for early arrive side by side, while the kernel does other work.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]  # it comes with numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from roadpulse.core.compiled import Array, lean_kernel

# The arguments of LLVM's instruction, after the address.
FOR_READING, INTO_EVERY_CACHE, AS_DATA = 0, 3, 1


@lean_kernel
def prefetch(array: Array, row: int) -> None:
    """Start to load array[row] into the cache. It changes no result, and the row need not exist.

    Example:
        prefetch(graph.point_xyz, point)
    """
    _prefetch_address(array.ctypes.data + np.uintp(row * array.strides[0]))  # type: ignore[call-arg]


@intrinsic
def _prefetch_address(_typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        options = [cgutils.int32_t(option) for option in (FOR_READING, INTO_EVERY_CACHE, AS_DATA)]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *(option.type for option in options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind), [pointer, *options])
        return context.get_dummy_value()

    return types.void(address), generate
