"""The C driver, held to the Python one on the same lists."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_size_t
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as pointer
from dataclasses import astuple

import numpy as np
import pytest

from streamhw import Call, Chain, InputError, Link, NullBackend, Stream, kernel
from streamhw.runtime.instructions import Op, programs_of
from tests.runtime.chains import PACKED, axpy, look_up, smooth, split, stats


@kernel(x=Stream(np.int16))
def total(x):
    return x + x, (x * np.float64(0.5)).sum()


KERNELS = [axpy, split, total]


class CCall(Structure):
    _fields_ = (("kernel", c_int), ("streams", c_int * 8), ("params", pointer * 8))


class CList(Structure):
    _fields_ = (
        *(("length", c_size_t), ("inputs", c_int), ("count", c_int)),
        *(("calls", POINTER(CCall)), ("buffers", POINTER(pointer)), ("keep", POINTER(c_bool))),
    )


class CChain(Structure):
    _fields_ = (
        ("upload", CFUNCTYPE(pointer, pointer, c_int, c_int, pointer, c_size_t)),
        ("download", CFUNCTYPE(c_bool, pointer, pointer, pointer)),
        ("release", CFUNCTYPE(None, pointer, pointer)),
        ("run", CFUNCTYPE(c_bool, pointer, POINTER(CList))),
        *(("usage", u64 * 8), ("fault", c_char_p)),
    )


class CDevice(Structure):
    _fields_ = (
        ("read_register", CFUNCTYPE(u32, pointer, u32)),
        ("write_register", CFUNCTYPE(None, pointer, u32, u32)),
        ("wait", CFUNCTYPE(None, pointer)),
        ("allocate", CFUNCTYPE(u64, pointer, c_size_t)),
        ("release", CFUNCTYPE(None, pointer, u64)),
        ("write", CFUNCTYPE(None, pointer, u64, pointer, c_size_t)),
        ("read", CFUNCTYPE(None, pointer, u64, pointer, c_size_t)),
        ("fault", c_char_p),
    )


class Board:
    """Has memory and keeps each job's program, but runs nothing."""

    def __init__(self, library, room=1 << 30, signature=0, address=0):
        self.registers = {0: 0b110, 0x30: signature}
        self.memory, self.jobs, self.room, self.address = {}, [], room, address
        kinds = CDevice._fields_[:-1]
        self.device = CDevice(*(kind(getattr(self, name)) for name, kind in kinds))
        library.shw_drive.restype = POINTER(CChain)
        self.chain = library.shw_drive(ctypes.byref(self.device))

    def read_register(self, _, offset):
        return self.registers.get(offset, 0)

    def write_register(self, _, offset, value):
        if offset:
            self.registers[offset] = value
        elif value & 1:
            address, size, tiles, last_row = (self.registers[at] for at in (16, 24, 28, 32))
            address |= self.registers[20] << 32
            self.jobs.append((self.memory[address][:size], tiles, last_row + 1))

    def wait(self, _):
        pass

    def allocate(self, _, size):
        if sum(map(len, self.memory.values())) + size > self.room:
            return 0
        self.address += 1 << 16
        self.memory[self.address] = bytes(size)
        return self.address

    def release(self, _, address):
        del self.memory[address]

    def write(self, _, address, source, size):
        self.memory[address] = ctypes.string_at(source, size) + self.memory[address][size:]

    def read(self, _, address, target, size):
        ctypes.memmove(target, self.memory[address], size)


def chain_on(backend):
    links = [axpy, Link(split, narrowing=2), total]
    return Chain(links, fcas=2, tile=16, slots=4, packed=PACKED, backend=backend)


@pytest.fixture(scope="module")
def planned():
    chain = chain_on(NullBackend())
    return chain, ctypes.CDLL(str(chain.in_c().library("instant")))


def opened(kind, copies):
    library = ctypes.CDLL(str(chain_on("cpu").in_c().library(kind)))
    library.shw_open_copies.restype = POINTER(CChain)
    return library.shw_open_copies(copies)


def driven(library, boards):
    library.shw_drive_copies.restype = POINTER(CChain)
    devices = (pointer * len(boards))(*(ctypes.addressof(each.device) for each in boards))
    return library.shw_drive_copies(devices, len(boards))


def random_list(chain, seed):
    """With more live values than slots, and several totals, so that it must be cut."""
    random = np.random.default_rng(seed)
    length = int(random.choice([1, 15, 16, 17, 40, 133]))
    names, codes, calls = list("abcdefghijkl"), ["code"], []
    for name in names:
        chain[name] = random.integers(-99, 99, length, np.int16)
    chain["code"] = random.integers(16, size=length, dtype=np.uint8)
    for at in range(random.integers(1, 50)):
        x, y = map(str, random.choice(names, 2))
        made = f"x{at}", f"y{at}"
        if (roll := random.random()) < 0.7:
            a = np.int16(random.integers(-3, 4))
            calls.append(Call(axpy, made[0], x=x, y=y if roll < 0.6 else None, a=a))
        elif roll < 0.93:
            calls.append(Call(split, made, x=x, code=str(random.choice(codes))))
            codes.append(made[1])
        else:
            calls.append(Call(total, made, x=x))
        names.append(made[0])
    keep = [name for call in calls for name in call.results if random.random() < 0.3]
    return chain._list_builder().built(calls, keep)


def run_in_c(chain, bound):
    """The buffers by value, or None if it fails."""
    commands, functions = bound.commands, chain.contents
    count = commands.steps[-1].results[-1] + 1
    buffers, calls = (pointer * count)(), (CCall * len(commands.steps))()
    for at, array in enumerate(each.host for each in bound.inputs):
        is_code = array.dtype == np.uint8
        buffers[at] = functions.upload(chain, is_code, is_code, array.ctypes.data, len(array))
    params = [[np.array(each) for each in own] for own in bound.params]
    for call, step, own in zip(calls, commands.steps, params, strict=True):
        call.kernel, call.streams = step.kernel, step.streams
        call.params = tuple(each.ctypes.data for each in own)
    keep = (c_bool * count)(*(value in commands.keep for value in range(count)))
    listed = CList(commands.lengths[0], len(bound.inputs), len(calls), calls, buffers, keep)
    return buffers if functions.run(chain, listed) else None


def downloaded(chain, buffer, like):
    array = np.empty_like(like)
    assert chain.contents.download(chain, buffer, array.ctypes.data)
    return array


@pytest.mark.parametrize("seed", range(40))
def test_the_programs_are_those_of_the_python_driver(planned, seed):
    chain, board = planned[0], Board(planned[1])
    bound, machine, before = random_list(chain, seed), chain._runner.machine, chain.usage
    buffers = run_in_c(board.chain, bound)
    programs = programs_of(machine, bound.commands)
    for program, (text, *tiling) in zip(programs, board.jobs, strict=True):
        expected, gaps = bytearray(program.encoded[0]), program.encoded[1]
        for each, gap in zip(program.instructions, gaps, strict=True):
            filled = text[gap : gap + 8]
            if each.op is Op.CALL:
                unit, call = machine.units[each.call.step.kernel], each.call
                filled = unit.held_values(bound.params[call.number], call.positions)
            elif each.op is Op.LOAD and each.value < len(bound.inputs):
                packed = each.layout.packed(bound.inputs[each.value].host)
                assert board.memory[int.from_bytes(filled, "little")] == packed.tobytes()
            expected[gap : gap + len(filled)] = filled
        assert (text, tiling) == (expected, [program.tiles, program.rows])
    for buffer, array in zip(buffers, bound.inputs, strict=False):
        np.testing.assert_array_equal(downloaded(board.chain, buffer, array.host), array.host)
    chain.execute(bound)
    used = np.subtract(astuple(chain.usage), astuple(before))
    assert board.chain.contents.usage[:7] == used[:7].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_each_copy_has_its_share_of_the_items_and_a_program_for_its_own_memory(planned, seed):
    chain, library = planned
    boards = [Board(library, address=copy << 32) for copy in range(3)]
    bound, in_c = random_list(chain, seed), driven(library, boards)
    buffers = run_in_c(in_c, bound)
    for buffer, array in zip(buffers, bound.inputs, strict=False):
        np.testing.assert_array_equal(downloaded(in_c, buffer, array.host), array.host)
    for board, share in zip(boards, np.array_split(bound.inputs[0].host, 3), strict=True):
        assert len(board.jobs) == len(boards[0].jobs) > 0
        first_loaded = int.from_bytes(board.jobs[0][0][8:16], "little")
        assert board.memory[first_loaded].startswith(share[:8].tobytes())


def test_a_fault_of_any_copy_is_reported(planned):
    chain, library = planned
    sound, refusing, other = Board(library), Board(library), Board(library, signature=7)
    refusing.registers[0x24] = 1 << 2
    for boards in ([sound, refusing], [refusing, sound]):
        assert run_in_c(in_c := driven(library, boards), random_list(chain, 0)) is None
        assert b"refused a read" in in_c.contents.fault
    assert b"not the design" in driven(library, [sound, other]).contents.fault
    assert b"copies" in driven(library, [sound] * 9).contents.fault
    roomy, small = Board(library), Board(library, room=9)
    in_c, items = driven(library, [roomy, small]), np.zeros(99, np.int16)
    assert not in_c.contents.upload(in_c, 0, 0, items.ctypes.data, len(items))
    assert b"memory is full" in in_c.contents.fault
    assert not roomy.memory


def test_native_code_that_would_have_to_flush_subnormals_is_refused():
    with pytest.raises(InputError, match="flushes subnormals"):
        Chain([total], backend="cpu", flush_subnormals=True).in_c().library("cpu")


@pytest.mark.parametrize(
    ("kind", "copies"),
    [
        pytest.param("cpu", 1, marks=pytest.mark.slow),
        pytest.param("simulation", 1, marks=pytest.mark.long),
        pytest.param("simulation", 3, marks=pytest.mark.long),
    ],
)
def test_random_lists_give_the_results_of_the_python_chain(kind, copies):
    """The totals are of halves, so their order rounds nothing."""
    chain, in_c = chain_on("cpu"), opened(kind, copies)
    for seed in range(30):
        bound = random_list(chain, seed)
        buffers = run_in_c(in_c, bound)
        for value, expected in chain.execute(bound).items():
            found = downloaded(in_c, buffers[value], expected.host)
            np.testing.assert_array_equal(found, expected.host)


@pytest.mark.long
def test_a_simulator_is_found_again_with_no_verilog_unless_it_is_damaged(monkeypatch):
    library = chain_on("cpu").in_c().library("simulation")
    monkeypatch.setattr("streamhw.api.design.ChainDesign.rtl", property(lambda _: 1 / 0))
    assert chain_on("cpu").in_c().library("simulation") == library
    monkeypatch.setattr("streamhw.api.in_c.is_intact", lambda entry: entry == library.parent)
    with pytest.raises(ZeroDivisionError):
        chain_on("cpu").in_c().library("simulation")


def test_other_hardware_a_refused_read_and_a_full_memory_are_reported(planned):
    chain, library = planned
    assert b"not the design" in Board(library, signature=7).chain.contents.fault
    refusing = Board(library)
    refusing.registers[0x24] = 1 << 2
    assert run_in_c(refusing.chain, random_list(chain, 0)) is None
    assert b"refused a read" in refusing.chain.contents.fault
    small, items = Board(library, room=600).chain, np.zeros(400, np.int16)

    def upload(length):
        return small.contents.upload(small, 0, 0, items.ctypes.data, length)

    small.contents.release(small, upload(200))
    assert upload(250)
    assert not upload(250)
    assert b"memory is full" in small.contents.fault


@pytest.mark.parametrize("other", [smooth, stats, look_up])
def test_a_kernel_that_looks_beyond_its_item_is_refused(other):
    with pytest.raises(InputError, match=f"{other.name} does more"):
        Chain([other], backend="cpu").in_c()
