"""The bytes of a trace file. See docs/traces.md.

After `MAGIC` and a version byte come segments of records. A segment's header is filled in when it
is full, so one that a crash left open has a size of 0. Each call ends in `WHOLE`, and the blobs
before it count only once it is there.
"""

import struct

from streamhw.unrecorded import TRACE_MAGIC

MAGIC = TRACE_MAGIC
VERSION = 1

#: CRC-32 and size of the records.
SEGMENT = struct.Struct("<II")
#: Tag, unit, stream length or listing slot, seconds since the last call, its own seconds, `WHOLE`.
CALL = struct.Struct("<BHIffB")
#: Tag, a number, and the size of the payload that follows.
BLOB = struct.Struct("<BHI")
#: Tag, seconds since the last call, `WHOLE`.
ENDING = struct.Struct("<BfB")
WHOLE = 0xA5

CALLED, SIMULATED, SYNCHRONISED, ENDED = 1, 2, 3, 4
#: Blobs of deflated JSON: a kernel or chain, a chain's call list for a slot, and a remark.
UNIT, LISTING, NOTE = 5, 6, 7
#: Blobs of raw bytes: an argument by its position, and the size of a call's results.
ARGUMENT, RESULT_BYTES = 8, 9

MOST_KERNELS = 1024
LISTING_SLOTS = 4096
MOST_BLOB_BYTES = 1 << 30
#: Of a large parameter, this many evenly spaced elements may stand for the whole.
PROBE_ELEMENTS = 64


def probe_step(elements: int) -> int:
    return -(-elements // PROBE_ELEMENTS)
