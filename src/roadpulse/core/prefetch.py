"""Let a kernel ask for a row of an array before it needs it.

A map is far larger than the processor's cache, so a kernel that follows roads spends much of its time waiting for
memory. Rows that are asked for early arrive side by side, while the kernel does other work.

Inside a kernel, `prefetch(array, row)` starts to load array[row]. It changes no result, and the row need not exist.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from roadpulse.core.compiled import Array

# The arguments of LLVM's instruction, after the address.
FOR_READING, INTO_EVERY_CACHE, AS_DATA = 0, 3, 1


@intrinsic
def _prefetch(_typing_context: Any, array: Any, row: Any) -> Any:
    """Numba passes the types of the arguments, and wants a signature and a function that writes LLVM's code."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        fields = context.make_array(array)(context, builder, arguments[0])
        row_bytes = builder.extract_value(fields.strides, 0)
        offset = builder.mul(context.cast(builder, arguments[1], row, types.intp), row_bytes)
        address = cgutils.pointer_add(builder, fields.data, offset, cgutils.voidptr_t)
        options = [cgutils.int32_t(option) for option in (FOR_READING, INTO_EVERY_CACHE, AS_DATA)]
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *options])
        return context.get_dummy_value()

    return types.void(array, row), generate


prefetch = cast(Callable[[Array, int], None], _prefetch)
