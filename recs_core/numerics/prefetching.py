"""Asking the processor to load memory that a kernel will soon read.

Most kernels jump between rows of a matrix that is far larger than the cache, and would wait for each row.
They know the coming rows, and the processor does not. A prefetch changes no result, and never faults.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recs_core.numerics.compiled import kernel
from recs_core.numerics.sparse import Csr

ROWS_AHEAD = 4  # A row that is asked for this many rows early has arrived when its turn comes.
_NUMBERS_PER_CACHE_LINE = 16  # Of 4 bytes each.
_MAX_ENTRIES = 320  # The processor follows a longer row by itself.


@kernel
def prefetch_sparse_row(matrix: Csr, row: int) -> None:
    """Start to load the indices and the values of one row."""
    start = matrix.indptr[row]
    stop = min(matrix.indptr[row + 1], start + _MAX_ENTRIES)
    for entry in range(start, stop, _NUMBERS_PER_CACHE_LINE):
        prefetch(matrix.indices, entry)
        prefetch(matrix.values, entry)


@kernel
def prefetch_dense_row(matrix: np.ndarray, row: int) -> None:
    """Start to load one row of a contiguous float32 matrix."""
    width = matrix.shape[1]
    for position in range(row * width, (row + 1) * width, _NUMBERS_PER_CACHE_LINE):
        prefetch(matrix, position)


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """In a kernel, `prefetch(array, position)` starts to load that element of a contiguous array.

    numba has no such call, so this one emits LLVM's instruction.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # To read, into all caches, as data.
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return types.void(array, types.intp), emit
