"""Two inner loops of prediction, in LLVM's portable vectors. Numba finds neither by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fgb.cpu.kernels import address_of

WIDTH = 16  # floats that `count_below` compares
BLOCK = 512  # rows that `sweep` routes
MOVE = np.dtype(
    [("feature", "u4"), ("source", "u1"), ("target", "u1"), ("low", "u1"), ("further", "u1")]
)


def _load(builder: Any, address: Any, lanes: Any) -> Any:
    return builder.load(builder.bitcast(address, lanes.as_pointer()), align=1, typ=lanes)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), count)(None))


@intrinsic
def count_below(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`(array[index : index + WIDTH] < value).sum()`, for contiguous float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _repeat(builder, args[2], WIDTH)
        stretch = _load(builder, address_of(context, builder, signature, args), value.type)
        bits = builder.bitcast(builder.fcmp_ordered("<", stretch, value), ir.IntType(WIDTH))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    assert (array.layout, array.dtype) == ("C", types.float64)
    return types.int64(array, index, types.float64), generate


@intrinsic
def sweep(_: Any, moves: Any, codes: Any, start: Any, out: Any) -> Any:
    """Run this on contiguous bytes, with `leaf` in registers throughout:

    leaf = np.zeros(BLOCK, np.uint8)
    for feature, source, target, low, further in moves:
        code = codes[feature, start : start + BLOCK]
        leaf[(leaf == source) & (code - low <= further)] = target
    out[:BLOCK] = leaf
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        moves, codes, out = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 1, 3)
        )
        lanes = ir.VectorType(ir.IntType(8), BLOCK)
        minus_or_zero = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lanes, [lanes, lanes]), f"llvm.usub.sat.v{BLOCK}i8"
        )
        leaves = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, moves.nitems) as loop:
            move = builder.gep(moves.data, [loop.index])
            feature, *small = (
                _load(
                    builder,
                    cgutils.pointer_add(builder, move, offset),
                    ir.IntType(8 * kind.itemsize),
                )
                for kind, offset, *_ in (MOVE.fields or {}).values()
            )
            source, target, low, further = (_repeat(builder, byte, BLOCK) for byte in small)
            stride = builder.extract_value(codes.strides, 0)
            position = builder.add(builder.mul(builder.zext(feature, stride.type), stride), args[2])
            code = _load(builder, builder.gep(codes.data, [position]), lanes)
            leaf = builder.load(leaves)
            # Both tests in one comparison, because comparing is the slowest of these instructions.
            beyond = builder.call(minus_or_zero, [builder.sub(code, low), further])
            differences = builder.or_(beyond, builder.xor(leaf, source))
            is_moved = builder.icmp_unsigned("==", differences, lanes(None))
            builder.store(builder.select(is_moved, target, leaf), leaves)
        builder.store(builder.load(leaves), builder.bitcast(out.data, lanes.as_pointer()), align=1)

    assert all(array.layout == "C" for array in (moves, codes, out))
    return types.void(moves, codes, types.intp, out), generate
