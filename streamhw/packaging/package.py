"""The files of a package, its manifest and its data sheet."""

import inspect
import re
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.api.design import Design
from streamhw.devices.synthesis import Report, synthesise
from streamhw.estimate.point import Point
from streamhw.packaging.bench import bench_files
from streamhw.packaging.board.bitstream import Bitstream, check_fit, make_bitstream
from streamhw.packaging.board.top import BoardTop, PinRun
from streamhw.packaging.examples import Example, examples, most_cycles
from streamhw.packaging.manifest import listed_files, manifest_name, manifest_text
from streamhw.rtl.shell.top import KernelSystem
from streamhw.sim.verilator import blocks_of
from streamhw.util.files import check_own_files, write_own_files
from streamhw.util.rendering import render
from streamhw.util.version import own_version

if TYPE_CHECKING:
    from streamhw.rtl.predictable import Predictable


@dataclass(frozen=True)
class File:
    name: str
    purpose: str


@dataclass(frozen=True)
class Package:
    """Each part is made when it is first asked for."""

    design: Design
    system: KernelSystem
    predictable: "Predictable | None" = None
    board_top: BoardTop | None = None
    #: For the data sheet's figures, and on a board for its bitstream.
    synthesises: bool = False

    @cached_property
    def files(self) -> dict[str, File]:
        """By role. They are named after the top level, so one folder holds several packages."""
        top = self.system.top
        listed = {
            "verilog": (f"{top}.v", "The design, in Verilog-2005"),
            "models": (f"{top}_models.v", "Models of its ECP5 primitives, for simulation only"),
            "datasheet": (f"{top}.md", "The data sheet"),
            "core": (f"{top}.core", "A FuseSoC core, with the targets lint, sim and sim_verilator"),
            "header": (f"{top}.h", "The registers, for C and C++"),
            "driver": (f"{top}.py", "A Python driver, called like the kernel; it needs only NumPy"),
            "bench": (f"{top}_bench.v", "A self-checking bench"),
            "vectors": (f"{top}_vectors.hex", "The bench's inputs and right results"),
        }
        if not self.system.models:
            del listed["models"]
        if self.board_top:
            name = self.board_top.name
            listed["board_verilog"] = (f"{name}.v", "The board's top level: PLL, memory and link")
            listed["constraints"] = (f"{name}.lpf", "Its pins and clock")
            listed["link"] = (f"{top}_serial.py", "The driver's back end for a serial port")
            if self.synthesises:
                listed["bitstream"] = (f"{name}.bit", "Its bitstream")
        listed["manifest"] = (manifest_name(top), "The ports and registers, for scripts")
        return {role: File(*each) for role, each in listed.items()}

    @cached_property
    def point(self) -> Point:
        """The core's modelled figures."""
        return Point(self.design.plan, self.design.device)

    @cached_property
    def examples(self) -> list[Example]:
        return examples(self.design)

    @cached_property
    def pin_runs(self) -> list[PinRun]:
        return self.board_top.check(self.examples) if self.board_top else []

    @cached_property
    def bitstream(self) -> Bitstream | None:
        if not (self.board_top and self.synthesises):
            return None
        top = self.board_top
        verilog = top.verilog + self.system.verilog
        return make_bitstream(verilog, top.name, top.constraints, top.board)

    @cached_property
    def synthesis(self) -> Report | None:
        """Of the whole design, or of the whole board."""
        if self.board_top or not self.synthesises:
            return self.bitstream.report if self.bitstream else None
        system, mhz = self.system, self.design.plan.target.mhz
        return synthesise(system.verilog, system.top, self.design.device, mhz=mhz)

    def save(self, directory: Path) -> None:
        """All that can be refused quickly is, before the slow tools run."""
        manifest = directory / self.files["manifest"].name
        if self.board_top or self.synthesises:
            check_own_files(directory / file.name for file in self.files.values())
        if self.board_top:
            check_fit(self.point.cost, self.board_top.board, "the core alone, modelled")
        facts = self._manifest()
        named = {self.files[role].name: each for role, each in self._contents().items()}
        contents = {directory / name: each for name, each in named.items()}
        text = manifest_text(facts, named)
        write_own_files({**contents, manifest: text}, obsolete=listed_files(manifest))

    def figures(self) -> dict[str, Any]:
        """Each is None if it was not asked for."""
        top, names = self.board_top, ("lut", "ff", "dsp", "bram", "fmax_mhz", "tools")
        return {
            "predictable": self.predictable and self.predictable.as_json(),
            "board": top
            and {
                **asdict(top.board),
                "top": top.name,
                "oscillator_mhz": top.board.pll.input_mhz,
                "simulated": list(map(asdict, self.pin_runs)),
            },
            "synthesis": self.synthesis and {name: getattr(self.synthesis, name) for name in names},
        }

    def _contents(self) -> dict[str, bytes]:
        system = self.system
        timeout_cycles = most_cycles(system.plan, self.examples)
        if self.predictable:
            timeout_cycles += 16 * sum(
                self.predictable.bound(each.length) for each in self.examples
            )
        bench, vectors = bench_files(system, self.examples, timeout_cycles)
        board = self.board_top and self.board_top.board
        ending = render(__package__, "driver_ending.py.txt", top=system.top, board=board)
        texts = {
            "verilog": system.verilog,
            "models": system.models,
            "datasheet": data_sheet(self),
            "core": render(__package__, "fusesoc.core", system=system),
            "header": render(__package__, "header.h", system=system),
            "driver": f"{system.driver_source}\n\n{ending}",
            "bench": bench,
            "vectors": vectors,
        }
        if self.board_top:
            texts["board_verilog"] = self.board_top.verilog
            texts["constraints"] = self.board_top.constraints
            texts["link"] = (files("streamhw.runtime") / "serial.py").read_text("utf-8")
        contents = {
            role: f"{text.rstrip()}\n".encode()
            for role, text in texts.items()
            if role in self.files
        }
        return contents | ({"bitstream": self.bitstream.content} if self.bitstream else {})

    def _manifest(self) -> dict[str, Any]:
        design, system = self.design, self.system
        return {
            "generator": f"streamhw {own_version()}",
            "top": system.top,
            "source": design.kernel.source.short,
            "device": design.device.name,
            "target": asdict(design.plan.target),
            "fcas": design.plan.fcas,
            "fold": design.plan.fold,
            "gives_up": design.options.concessions,
            "bus": asdict(system.interface.options),
            "ports": list(map(asdict, system.interface.ports)),
            "system": system.description,
            "repeated_modules": blocks_of(*system.cores),
            **self.figures(),
            "files": {role: file.name for role, file in self.files.items()},
        }


# A package's data sheet, in Markdown.


@dataclass(frozen=True)
class Limit:
    """A part of the design, and the items a cycle that it can pass."""

    name: str
    items_per_cycle: float


def data_sheet(package: "Package") -> str:
    design, system = package.design, package.system
    return render(
        __package__,
        "datasheet.md",
        package=package,
        system=system,
        design=design,
        summary=(inspect.getdoc(design.kernel) or "").partition("\n\n")[0],
        buses=system.interface.buses,
        carriers={label: bus.name for label, bus in system.interface.carriers.items()},
        limits=limits(system),
        point=package.point,
        mhz=package.board_top.board.mhz if package.board_top else design.plan.target.mhz,
        text=_as_text,
    )


def limits(system: KernelSystem) -> list[Limit]:
    """The datapath, and each way of each port, if every result has an item for each that came."""
    plan, layout, ports = system.plan, system.interface.layout, system.interface.carriers
    item_bytes: Counter[str] = Counter()
    for way, arrays in (("into", layout.inputs), ("out of", layout.outputs)):
        for array in arrays:
            item_bytes[f"{way} `{ports[array.label].name}`"] += array.is_stream * array.item_bytes
    return [
        Limit("through the datapath", plan.main.lanes / plan.cycles_per_item),
        *(
            Limit(name, system.interface.options.word_bytes / size)
            for name, size in item_bytes.items()
            if size
        ),
    ]


def _as_text(words: str) -> str:
    """Users' words on one line, with nothing in them that Markdown would act on."""
    return re.sub(r"([\\`*\[\]<>|#&~]|\b_|_\b)", r"\\\1", " ".join(words.split()))
