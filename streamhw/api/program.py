"""A plain function on its way to hardware, for the kinds of arguments that its inputs have."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from streamhw.api.design import BaseDesign, Design, GivenOptions, changed
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.options import Options
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.plan import ProgramPlan
from streamhw.compiler.program.sequencing import plan_of
from streamhw.estimate.baseline import Baseline
from streamhw.estimate.model import UseCase
from streamhw.estimate.program.model import ProgramEstimate, ProgramJob
from streamhw.estimate.program_baseline import measure_program_baseline
from streamhw.frontend.program.tracing import Trace, function_name, trace_program
from streamhw.ir.program.printing import as_text
from streamhw.ir.program.statements import Program, walk
from streamhw.util.machine import core_count, processor_name

if TYPE_CHECKING:
    from streamhw.rtl.program.top import ProgramSystem

#: The arguments of one call, in order or by name.
Inputs = Sequence[Any] | Mapping[str, Any]
_DEFAULT_BUS = BusOptions()


class ProgramDesign(BaseDesign):
    """A whole program. It keeps `inputs` as they are, and never changes them."""

    kernels = ()

    def __init__(
        self, function: Callable[..., Any], inputs: Inputs, **options: Unpack[GivenOptions]
    ) -> None:
        defaults = getattr(function, "defaults", {})
        super().__init__(function_name(function), Options.of(defaults, {**options}))
        self.function, self.inputs = function, inputs

    @cached_property
    def trace(self) -> Trace:
        return trace_program(self.function, self.inputs)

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
    def planner(self) -> Any:
        from streamhw.estimate.program import ProgramPlanner

        return ProgramPlanner(self.reference)

    @cached_property
    def plan(self) -> ProgramPlan:  # type: ignore[override]
        if self.options.fold == "auto":
            return self.point.plan  # type: ignore[return-value]
        target = self.options.target_for(self.device, self.board)
        return plan_of(self.reference, self.options.fcas or 1, self.options.fold, target)

    @cached_property
    def rtl(self) -> "ProgramSystem":  # type: ignore[override]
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
        other = type(self)(self.function, self.inputs, **changed(vars(self.options), changes))
        other.trace, other.reference = self.trace, self.reference
        return other

    def _identity(self) -> list[str]:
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

    def _baseline(self, workload: UseCase, again: bool) -> Baseline:
        if not self.job.course.is_finished:
            return Baseline(processor_name(), core_count(), None, None)
        return measure_program_baseline(self.function, self.trace, self.inputs, again=again)
