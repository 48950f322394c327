"""The host driver: it queues jobs on the hardware, and collects their results and counters."""

from collections import deque
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from streamhw.runtime.backend import Backend, Buffer
from streamhw.runtime.calls import FORMAT, VERSION, Call, Check, failure, signature_of


class DeviceError(RuntimeError):
    """The hardware did not complete a job. `flags` names the bits of its `errors` register."""

    def __init__(self, message: str, flags: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.flags = flags


class BusError(DeviceError):
    """Memory refused a read or a write."""


@dataclass(frozen=True)
class Counters:
    """From the hardware's registers, but for `jobs` and `parameter_bytes`."""

    jobs: int = 0
    cycles: int = 0
    input_stalls: int = 0
    output_stalls: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    #: Written to registers. Words that an earlier job left there are not written again.
    parameter_bytes: int = 0

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Job:
    def __init__(self, collect_next: Callable[[], None]) -> None:
        self._collect_next = collect_next
        self._outcome: tuple[Counters, Any, Exception | None] | None = None

    def result(self) -> Any:
        """Waits for the job. Returns what the kernel would, or raises."""
        _, value, error = self._awaited()
        if error:
            raise error
        return value

    @property
    def counters(self) -> Counters:
        """Waits for the job, which may have failed."""
        return self._awaited()[0]

    def settle(self, counters: Counters, value: Any, error: Exception | None) -> None:
        self._outcome = counters, value, error

    def _awaited(self) -> tuple[Counters, Any, Exception | None]:
        while self._outcome is None:
            self._collect_next()
        return self._outcome


# Runs a kernel's calls on its hardware.


#: One runs, while the other has its arguments in the registers.
_MOST_JOBS = 2
#: By the flag of the `errors` register. An earlier one may be the cause of later ones.
_FAULTS = {
    "buffer": (DeviceError, "a buffer is not aligned to its elements, or is too large"),
    "read": (BusError, "memory refused a read, so the job was stopped"),
    "write": (BusError, "memory refused a write, so the job was stopped"),
    "aborted": (DeviceError, "the job was aborted"),
    "late_write": (DeviceError, "something else wrote the job's arguments after it was started"),
    "length": (DeviceError, "the packets that arrived were not those of the job"),
    "overflow": (DeviceError, "a result was larger than its buffer"),
}


@dataclass
class _Running:
    job: Job
    call: Call
    parameter_bytes: int = 0
    buffers: dict[str, Buffer] = field(default_factory=dict)
    packets: dict[str, np.ndarray] | None = None

    def free(self) -> None:
        while self.buffers:
            self.buffers.popitem()[1].free()


class Driver:
    """Is called like the kernel. It must be the hardware's only user, and serves one thread.

    `counters` are those of the last job to end, and `totals` their sums over all jobs.
    """

    def __init__(self, description: dict[str, Any], backend: Backend) -> None:
        if description.get("format") != FORMAT or description.get("version") != VERSION:
            found = f"{description.get('format')} version {description.get('version')}"
            raise ValueError(f"this driver reads {FORMAT} version {VERSION}, not {found}")
        self.description, self.backend = description, backend
        self.counters = self.totals = Counters()
        #: Where the kernel's function is at hand, this judges Python numbers and overlaps.
        self.check: Check | None = None
        self.__signature__ = signature_of(description)
        self._registers = description["registers"]
        self._outputs = [each for each in description["results"] if not each["in_registers"]]
        self._running: deque[_Running] = deque()
        self._loaded: dict[str, np.ndarray] = {}
        self._take_over()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.submit(*args, **kwargs).result()

    def submit(self, /, *args: Any, **kwargs: Any) -> Job:
        """Queues a call with a copy of its arguments. With two under way, waits for the first."""
        running = _Running(Job(self._collect), Call(self.description, args, kwargs, self.check))
        while len(self._running) >= _MOST_JOBS:
            self._collect()
        try:
            self._stage(running)
            self._wait_for("start", False)
            self._write_arguments(running)
        except BaseException:
            running.free()
            raise
        self._running.append(running)
        self._command("start")
        return running.job

    def read(self, name: str) -> int:
        """A register of any width."""
        register = self._registers[name]
        offsets = range(register["offset"], register["offset"] + -(-register["bits"] // 8), 4)
        return sum(self.backend.read_register(at) << 32 * k for k, at in enumerate(offsets))

    def write(self, name: str, value: int) -> None:
        register = self._registers[name]
        if not 0 <= value < 1 << register["bits"]:
            raise ValueError(f"{value:#x} does not fit the {register['bits']} bits of {name}")
        for k in range(-(-register["bits"] // 32)):
            self.backend.write_register(register["offset"] + 4 * k, value >> 32 * k & 0xFFFFFFFF)

    def __repr__(self) -> str:
        return f"<driver {self.description['kernel']} on {type(self.backend).__name__}>"

    def _take_over(self) -> None:
        """Makes sure of the design, and ends whatever an earlier program left running."""
        found, wanted = self.read("signature"), self._registers["signature"]["reset"]
        if found != wanted:
            raise DeviceError(
                f"the hardware's signature is {found:#010x}, but this driver is for the "
                f"{self.description['kernel']} with {wanted:#010x}: load the bitstream made with it"
            )
        self.write("interrupt_enable", self._mask("interrupt_enable", "done", "ready"))
        self.write("global_interrupt_enable", 1)
        self._command("continue", "abort")
        while "idle" not in self._state():
            self.backend.wait()
            self._command("continue", "abort")
        self._command("continue")

    def _mask(self, register: str, *flags: str) -> int:
        return sum(1 << self._registers[register]["flags"][flag] for flag in flags)

    def _flags(self, register: str) -> tuple[str, ...]:
        value = self.read(register)
        return tuple(n for n, bit in self._registers[register]["flags"].items() if value >> bit & 1)

    def _command(self, *flags: str) -> None:
        self.write("control", self._mask("control", "hold", *flags))

    def _state(self) -> tuple[str, ...]:
        """The interrupt is cleared first, so that any later change raises it again."""
        if noted := self.read("interrupt_status"):
            self.write("interrupt_status", noted)
        return self._flags("control")

    def _wait_for(self, flag: str, value: bool) -> None:
        while (flag in self._state()) != value:
            self.backend.wait()

    def _stage(self, running: _Running) -> None:
        call = running.call
        sizes = {label: len(octets) for label, octets in call.streams.items()}
        sizes |= {result["label"]: call.most_bytes(result) for result in self._outputs}
        if self.description["interface"] == "stream":
            most = getattr(self.backend, "most_packet_bytes", None)
            if most and max(sizes.values(), default=0) > most:
                raise ValueError(
                    f"the call needs a packet of {max(sizes.values()):,} bytes, and the back end "
                    f"moves at most {most:,}: split the stream"
                )
            call.streams = {label: octets.copy() for label, octets in call.streams.items()}
            return
        for label, size in sizes.items():
            running.buffers[label] = self.backend.allocate(max(1, size))
        for label, octets in call.streams.items():
            running.buffers[label].write(octets)

    def _write_arguments(self, running: _Running) -> None:
        call = running.call
        self.write("length", call.length)
        for label, buffer in running.buffers.items():
            self.write(f"{label}_address", int(buffer.address))
        for result in self._outputs if running.buffers else ():
            self.write(f"{result['label']}_capacity", call.most_bytes(result))
        for label, octets in call.parameters.items():
            running.parameter_bytes += self._load(f"param_{label}", octets)

    def _load(self, name: str, octets: np.ndarray) -> int:
        """Writes the words of a parameter that differ from those in the hardware."""
        words = np.pad(octets, (0, -len(octets) % 4)).view("<u4")
        known = self._loaded.pop(name, None)
        differs = np.ones(len(words), bool) if known is None else words != known
        edges = np.flatnonzero(np.diff(differs, prepend=False, append=False)).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            offset = self._registers[name]["offset"] + 4 * start
            if hasattr(self.backend, "write_registers"):
                self.backend.write_registers(offset, words[start:end])
            else:
                for k, word in enumerate(words[start:end].tolist()):
                    self.backend.write_register(offset + 4 * k, word)
        self._loaded[name] = words
        return 4 * int(differs.sum())

    def _collect(self) -> None:
        """Waits for the oldest job, and settles it."""
        running = self._running[0]
        if self.description["interface"] == "stream" and running.packets is None:
            running.packets = self._exchange(running.call)
        self._wait_for("done", True)
        counters, error = self._read_counters(running), self._read_error()
        octets = {} if error else self._read_results(running)
        self._command("continue")
        self._running.popleft().free()
        self.counters, self.totals = counters, self.totals + counters
        try:
            running.job.settle(counters, None if error else running.call.returned(octets), error)
        except ValueError as refused:  # An argument to update is read-only.
            running.job.settle(counters, None, refused)

    def _exchange(self, call: Call) -> dict[str, np.ndarray]:
        ports = self.description["ports"]
        send = {ports[label]: octets for label, octets in call.streams.items() if call.length}
        receive = {ports[each["label"]]: call.most_bytes(each) for each in self._outputs}
        return self.backend.exchange(send, receive)

    def _read_counters(self, running: _Running) -> Counters:
        return Counters(
            jobs=1,
            **{name: self.read(name) for name in ("cycles", "input_stalls", "output_stalls")},
            bytes_in=sum(self.read(f"{label}_bytes") for label in running.call.streams),
            bytes_out=sum(self.read(f"{each['label']}_bytes") for each in self._outputs),
            parameter_bytes=running.parameter_bytes,
        )

    def _read_error(self) -> Exception | None:
        flags = self._flags("errors")
        for flag, (kind, message) in _FAULTS.items():
            if flag in flags:
                return kind(f"{self.description['kernel']}: {message}", flags)
        return failure(self.description["checks"][self.read("failed_check") - 1]) if flags else None

    def _read_results(self, running: _Running) -> dict[str, np.ndarray]:
        octets = {}
        for result in self.description["results"]:
            label = result["label"]
            if result["in_registers"]:
                held = self.read(label).to_bytes(running.call.most_bytes(result), "little")
                octets[label] = np.array(bytearray(held), np.uint8)
            elif running.packets is None:
                octets[label] = running.buffers[label].read(self.read(f"{label}_bytes"))
            else:
                octets[label] = running.packets[self.description["ports"][label]]
                if len(octets[label]) != self.read(f"{label}_bytes"):
                    raise DeviceError(f"the packet of {label} is not the one that the job sent")
        return octets
