import numpy as np
import pytest

from streamhw.runtime.memory import DeviceArray, MemoryPool


class Heap:
    """A back end's memory, with room for so many bytes, at addresses that are 3 modulo 16."""

    def __init__(self, room=1 << 30):
        self.room, self.live, self.made = room, [], 0

    def allocate(self, size):
        if size + sum(len(each.octets) for each in self.live) > self.room:
            raise MemoryError
        self.made += 1
        self.live.append(Piece(self, 4096 * self.made + 3, size))
        return self.live[-1]


class Piece:
    def __init__(self, heap, address, size):
        self.heap, self.address, self.octets = heap, address, np.zeros(size, np.uint8)

    def write(self, octets):
        self.octets[: len(octets)] = octets

    def read(self, size):
        return self.octets[:size].copy()

    def free(self):
        self.heap.live.remove(self)


def test_memory_is_used_again_only_once_nothing_refers_to_it():
    pool = MemoryPool(heap := Heap())
    first, second = pool.allocate(100), pool.allocate(100)
    assert first.address != second.address
    address = first.address
    del first
    assert (pool.allocate(120).address, heap.made) == (address, 2)


def test_an_allocation_is_aligned_whatever_the_back_end_gives():
    allocation = MemoryPool(heap := Heap(), alignment=16).upload(np.arange(40, dtype=np.uint8))
    (piece,) = heap.live
    assert allocation.address % 16 == 0
    assert piece.octets[allocation.address - piece.address :][:40].tolist() == [*range(40)]
    assert allocation.read(40).tolist() == [*range(40)]


def test_spare_memory_and_rounding_never_cost_a_job_its_room():
    pool = MemoryPool(Heap(room=1000))
    pool.allocate(500)
    held = pool.allocate(1000)
    with pytest.raises(MemoryError):
        pool.allocate(1)
    assert len(held.read(1000)) == 1000


def test_a_back_end_gets_all_its_memory_back():
    heap = Heap()
    heap.most_spare_bytes = 256
    pool = MemoryPool(heap)
    allocations = [pool.allocate(128) for _ in range(5)]
    allocations.clear()
    pool.collect()
    assert len(heap.live) == 2
    del pool
    assert not heap.live


def test_an_array_crosses_the_link_once_for_each_layout():
    pool, array = MemoryPool(Heap()), DeviceArray.of(np.arange(8, dtype=np.uint8))
    for layout in ("up", "down", "up", "down"):
        placed = array.placed(pool, layout, np.flip if layout == "down" else np.copy)
    assert pool.link_bytes == 16
    assert placed.read(2).tolist() == [7, 6]
