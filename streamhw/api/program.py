"""A plain function on its way to hardware, for the kinds of arguments that its inputs have."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import numpy as np

from streamhw.api.design import NUMERIC_OPTIONS, BaseDesign, Design, GivenOptions, changed
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.options import Options
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.plan import ProgramPlan
from streamhw.estimate.baseline import Baseline
from streamhw.estimate.model import UseCase
from streamhw.estimate.program import ProgramPlanner
from streamhw.estimate.program.model import ProgramEstimate, ProgramJob
from streamhw.estimate.program_baseline import measure_program_baseline
from streamhw.frontend.program.dry_run import dry_run
from streamhw.frontend.program.tracing import SIZE, Trace, function_name, trace_program
from streamhw.ir.program.printing import as_text
from streamhw.ir.program.statements import Data, Program, ScalarData, walk
from streamhw.runtime.chain import NamedBuffers
from streamhw.runtime.memory import DeviceArray
from streamhw.runtime.trees import flattened, rebuilt
from streamhw.util.errors import InputError
from streamhw.util.machine import core_count, processor_name

if TYPE_CHECKING:
    from streamhw.rtl.program.top import ProgramSystem

#: The arguments of one call, in order or by name.
Inputs = Sequence[Any] | Mapping[str, Any]
_DEFAULT_BUS = BusOptions()
#: Inputs up to this size are copied, so that a call that changes them leaves the estimate alone.
_MOST_COPIED_BYTES = 64 << 20


class ProgramDesign(BaseDesign):
    """A whole program. It never changes its `inputs`."""

    kernels = ()

    def __init__(
        self, function: Callable[..., Any], inputs: Inputs, **options: Unpack[GivenOptions]
    ) -> None:
        if isinstance(function, NamedBuffers) or not callable(function):
            raise InputError(f"{function!r} is not a function")
        defaults = getattr(function, "defaults", None)
        defaults = defaults if isinstance(defaults, dict) else {}
        super().__init__(function_name(function), Options.of(defaults, {**options}))
        if given := [name for name in NUMERIC_OPTIONS if getattr(self.options, name)]:
            raise InputError(
                f"{given[0]} is for kernels. A program computes in the types of its inputs, "
                "subnormals included: for smaller hardware, pass float32 or float16 arrays"
            )
        self.function, self.inputs = function, _kept(inputs)

    @cached_property
    def _checked(self) -> tuple[Trace, str]:
        trace = trace_program(self.function, self.inputs)
        return trace, dry_run(trace)

    @property
    def trace(self) -> Trace:
        return self._checked[0]

    @property
    def dry_run(self) -> str:
        """How the trace was compared with the plain function, or why it was not."""
        return self._checked[1]

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`inputs`, as a call's `*args` and `**kwargs`."""
        inputs = self.inputs
        return ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})

    @cached_property
    def reference(self) -> Program:
        """After every pass: the hardware must give its bits."""
        return run_passes(self.trace.program)

    @cached_property
    def planner(self) -> ProgramPlanner:
        return ProgramPlanner(self.reference)

    @cached_property
    def plan(self) -> ProgramPlan:
        return cast(ProgramPlan, self.point.plan)

    @property
    def kinds(self) -> dict[str, str]:
        """Of each of the program's arguments, in words."""
        program = self.trace.program
        written = program.written

        def kind(each: Data) -> str:
            if isinstance(each, ScalarData):
                python = type(each.dtype.type(0).item()).__name__
                return f"Python {python}" if each.is_python else f"{each.dtype} scalar"
            changes = ", changed in place" * (each.layout.root in written)
            return f"{len(each.layout.shape)}-D array of {each.dtype}{changes}"

        return {name: kind(each) for name, each in program.arguments.items()}

    @property
    def sizes(self) -> list[str]:
        """The Python integers that it uses as lengths, indices or counts."""
        arguments = self.trace.program.arguments.items()
        python = ((n, each) for n, each in arguments if getattr(each, "is_python", False))
        integers = {n: cast(ScalarData, e).parts[0] for n, e in python if e.dtype.kind == "i"}
        return [name for name, each in integers.items() if each.bounds == (SIZE.min, SIZE.max)]

    @property
    def fixed(self) -> list[str]:
        """What the hardware is built for that a call might have changed."""
        ranges = (f"{name} is a size, from {SIZE.min:,} to {SIZE.max:,}" for name in self.sizes)
        return [*self.trace.program.fixed, *ranges]

    @cached_property
    def rtl(self) -> "ProgramSystem":
        return self._system(_DEFAULT_BUS)

    def system(self, bus: BusOptions = _DEFAULT_BUS) -> "ProgramSystem":
        return self.rtl if bus == _DEFAULT_BUS else self._system(bus)

    def _system(self, bus: BusOptions) -> "ProgramSystem":
        from streamhw.rtl.program.top import ProgramSystem

        return ProgramSystem(self.plan, bus, self.trace.call)

    @property
    def kernel_designs(self) -> tuple[Design, ...]:
        return ()

    @property
    def source(self) -> str:
        line = self.trace.program.source
        return line.short if line else self.name

    def varied(self, **changes: Unpack[GivenOptions]) -> Self:
        other = type(self)(self.function, (), **changed(vars(self.options), changes))
        other.inputs, other._checked = self.inputs, self._checked
        other.reference, other.planner = self.reference, self.planner
        return other

    def identity(self) -> list[str]:
        lines = (
            f"{each.source} {each.source and each.source.text}"
            for each in walk(self.reference.body)
        )
        return [as_text(self.reference), self.job.course.key, repr(self.job.footprint), *lines]

    @cached_property
    def job(self) -> ProgramJob:
        """The call on its `inputs`, as the estimate times it."""
        args, kwargs = self.arguments
        return ProgramJob(self.reference, self.plan, self.trace.leaves(*args, **kwargs))

    def estimate_beside(
        self, baseline: Baseline, workload: UseCase | None = None
    ) -> ProgramEstimate:
        point, search = self.point, self.search
        return ProgramEstimate(point, search, baseline, self.job, workload, self.search_on)

    def baseline(self, workload: UseCase, again: bool) -> Baseline:
        if not self.job.course.is_finished:
            return Baseline(processor_name(), core_count(), None, None)
        return measure_program_baseline(self.function, self.trace, self.inputs, again=again)


def design_for(
    function: Any, inputs: Inputs | None, **options: Unpack[GivenOptions]
) -> Design | ProgramDesign:
    """With `inputs` even a kernel is a program, and its declarations are not used."""
    if inputs is not None:
        return ProgramDesign(function, inputs, **options)
    if inspect.isfunction(function) or isinstance(function, MethodType | partial):
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.default is each.empty]
        raise InputError(
            f"{function_name(function)} is not a kernel, so it needs the arguments of one call: "
            f"pass inputs=({', '.join(names)}{',' * (len(names) == 1)}), or declare them with "
            "@streamhw.kernel(x=Stream(np.float32), ...)"
        )
    return Design(function, **options)


def _kept(inputs: Inputs) -> Inputs:
    if not isinstance(inputs, tuple | list | Mapping):
        raise InputError(
            f"inputs is a {type(inputs).__name__}, but must be a tuple of arguments, "
            "or a dict of them by name: for one argument, write inputs=(x,)"
        )
    structure, leaves = flattened(dict(inputs) if isinstance(inputs, Mapping) else tuple(inputs))
    leaves |= {name: each.host for name, each in leaves.items() if isinstance(each, DeviceArray)}
    arrays = {name: each for name, each in leaves.items() if isinstance(each, np.ndarray)}
    if sum(each.nbytes for each in arrays.values()) <= _MOST_COPIED_BYTES:
        leaves |= {name: each.copy("K") for name, each in arrays.items()}
    return cast(Inputs, rebuilt(structure, leaves))
