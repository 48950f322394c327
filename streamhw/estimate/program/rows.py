"""The time of an engine's burst movers, for blocks of rows and for whole arrays."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamhw.compiler.program.plan import Beat, Mover, ring_of
from streamhw.estimate.program.ports import (
    ADDRESS,
    ASKING,
    BETWEEN_ROWS,
    PACKING,
    UNPACKING,
    Numbers,
    Ports,
    most,
)
from streamhw.util.integers import ceil_div


class Rows(NamedTuple):
    """What one mover does for a block."""

    #: If it had its port to itself, and then its time on that port and on the channel.
    cycles: Numbers
    port: Numbers
    channel: Numbers
    words: Numbers


def added(counts: Sequence[Numbers], rows: Sequence[Rows]) -> Rows:
    figures = zip(*rows, strict=True)
    return Rows(*(sum(n * x for n, x in zip(counts, each, strict=False)) for each in figures))


class RowMover(NamedTuple):
    ports: Ports
    mover: Mover
    beat: Beat
    #: Its rows begin evenly at the multiples of this.
    grain: Numbers
    #: A reader's requests stop for so long between two blocks.
    pause: int

    def rows(self, count: Numbers, length: Numbers) -> Rows:
        """For so many rows of `length` elements."""
        ports, mover, beat, path = self.ports, self.mover, self.beat, self.ports.path
        bus, word = path.bus, path.bus.word_bytes
        size = length * (beat.advance // beat.lanes)

        def spanned(unit: int) -> Numbers:
            step = np.gcd(self.grain, unit)
            return 1 + (size - 1) // step * step / unit

        touched, bursts = spanned(word), spanned(word * bus.burst_words)
        beats = ceil_div(length, beat.lanes)
        if mover.is_write:
            packed = ceil_div(beats * beat.advance, word)
            held = word * ring_of(word, [beat])[0] // beat.advance
            wait = BETWEEN_ROWS + 2 + most(touched, packed) - packed - held
            row = most(
                most(touched, packed) + BETWEEN_ROWS, beats + most(0, wait) * (beats >= held)
            )
        else:
            shifted = ceil_div(size, word) + 1 - np.gcd(self.grain, word) / word
            trip = path.latency + ASKING + touched / bursts
            asking = 1 + 2 * bursts + self.pause / count
            row = most(beats, shifted, asking, bursts * trip / bus.in_flight)
        port = most(touched * ports.word, ADDRESS * bursts * ports.is_shared(mover))
        channel = most(touched * word / path.channel_bytes, bursts * path.access)
        return Rows(count * most(row, port), count * port, count * channel, count * touched)


def together(ports: Ports, moved: Mapping[Mover, Rows]) -> Numbers:
    """The cycles of movers that work at once."""
    shared: dict[tuple[int, bool], Numbers] = defaultdict(float)
    for mover, each in moved.items():
        shared[ports.numbers[mover], mover.is_write] += each.port
    alone = (each.cycles for each in moved.values())
    return most(*alone, *shared.values(), sum(each.channel for each in moved.values()))


def waiting_in_a_pass(
    ports: Ports, words: Mapping[Mover, Numbers], busy: Numbers, lag: Numbers
) -> Numbers:
    """What the memory adds to a pipeline's `busy` cycles, if each mover has one run of `words`.

    For the first `lag` cycles it only reads, and for the last it only writes.
    """
    path = ports.path

    def moving(movers: Sequence[Mover]) -> Numbers:
        """If they never waited for the FCAs."""
        on_ports: dict[object, Numbers] = defaultdict(float)
        ways: list[Numbers] = [0.0, 0.0]
        for mover in movers:
            number, size = ports.numbers[mover], words[mover] * path.bus.word_bytes
            on_ports[number, mover.is_write] += words[mover] * ports.word
            on_ports[mover] = size / path.buffer_bytes
            ways[mover.is_write] += size
        return most(busy, *on_ports.values(), path.channel_cycles(*ways))

    one_way = sum(moving([e for e in words if e.is_write == way]) for way in (False, True))
    late = np.minimum(1, lag / busy)
    return (1 - late) * (moving([*words]) - busy) + late * (one_way - 2 * busy)


def around_a_pass(ports: Ports, words: Mapping[Mover, Numbers]) -> Numbers:
    """The wait for its first beat, and for the answer to its last write."""
    # A burst is sent once it is whole, so the last ones are still to go when the last beat comes.
    burst = ports.path.bus.burst_words
    sending = most(*(np.minimum(n, burst) for each, n in words.items() if each.is_write))
    return ASKING + UNPACKING + PACKING + 2 * ports.path.latency + sending * ports.word
