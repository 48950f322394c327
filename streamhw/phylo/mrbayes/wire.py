"""Calls as native/wire.c sends them, and our answers."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_CALL, _PAIR = struct.Struct("=Q32s"), struct.Struct("=ii")
_ALIGNMENT = 8
_ARRAYS = {ord("i"): np.int32, ord("d"): np.float64}

#: BEAGLE's codes for success, for having no implementation, and for a floating-point error.
SUCCESS, DECLINED, NOT_FINITE = 0, -7, -8


class BeagleReply(NamedTuple):
    status: int = SUCCESS
    values: ArrayLike = ()

    def encoded(self) -> bytes:
        values = np.asarray(self.values, np.float64)
        return _PAIR.pack(self.status, values.size) + values.tobytes()


def calls(stream: BinaryIO) -> Iterator[tuple[str, list[Any]]]:
    """Each function's name, less `beagle`, and its arguments: ints, arrays and None."""
    while len(header := stream.read(_CALL.size)) == _CALL.size:
        size, name = _CALL.unpack(header)
        body = stream.read(size)
        if len(body) < size:
            return
        yield name.rstrip(b"\0").decode(), list(_arguments(body))


def _arguments(body: bytes) -> Iterator[Any]:
    position = 0
    while position < len(body):
        kind, number = _PAIR.unpack_from(body, position)
        position += _PAIR.size
        if kind in _ARRAYS:
            array = np.frombuffer(body, _ARRAYS[kind], number, position)
            position += array.nbytes + -array.nbytes % _ALIGNMENT
            yield array
        else:
            yield number if kind == ord("n") else None
