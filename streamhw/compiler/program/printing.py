"""A program's plan as text: its loops, what each task moves and how fast, and what they share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.plan import ProgramPlan, Stream, Task, pool_of
from streamhw.ir.program import statements as s
from streamhw.ir.program.printing import Printer
from streamhw.operators.scalars import type_name
from streamhw.util.errors import SourceLine
from streamhw.util.wording import counted, fca_count, scaled

_WAYS = {
    "burst": "in bursts",
    "row": "once a row",
    "element": "an element at a time",
    "gather": "by gathering",
    "scatter": "by scattering",
}


def as_text(plan: ProgramPlan) -> str:
    program, printer = plan.program, _PlanPrinter(plan)
    lines = [
        f"The plan of {program.name}, for {fca_count(plan.fcas)} at fold {plan.fold}. "
        "One task runs at a time.",
        "",
        *printer.body(program.body, ""),
    ]
    parts = {plan.name_of(each).capitalize(): each.described() for each in plan.engines}
    parts |= {"Memory": memory_of(plan, printer), "Transfers": program.transfers.described()}
    for title, described in parts.items():
        if own := [f"  {each}" for each in described]:
            lines += ["", title, *own]
    for title, operators in shared_operators(plan).items():
        lines += ["", title, *(f"  {count:4} x {kind}" for kind, count in operators.most_common())]
    return "\n".join(lines)


def memory_of(plan: ProgramPlan, printer: Printer | None = None) -> Iterator[str]:
    if plan.channels > 1:
        yield f"every array is striped over {plan.channels} channels (channels={plan.channels})"
    if plan.banks:
        name = (printer or Printer()).name
        sizes = ", ".join(f"{name(each.buffer)} {scaled(each.size, 'B')}" for each in plan.banks)
        yield f"on the chip, in a call where it fits (banks={len(plan.banks)}): {sizes}"


def shared_operators(plan: ProgramPlan) -> dict[str, Counter[str]]:
    """The pipelined ones, by where they are."""
    steps = (step.datapath for step in plan.steps if step.datapath)
    others = [task.datapath for task in plan.tasks if task.lanes > 1]
    pools = {
        "The first FCA, which the sequencer uses too": [*steps, *(t.datapath for t in plan.tasks)],
        f"Each other FCA, of {plan.lanes - 1}": others,
    }
    found = {title: Counter[str]() for title in pools}
    for title, datapaths in pools.items():
        for operator, count in pool_of(datapaths).items():
            signature = operator.signature
            found[title][f"{signature.name} {type_name(signature.result)}"] += count
    return {title: each for title, each in found.items() if each}


def sources_of(task: Task) -> list[SourceLine]:
    """The lines that have been fused into it."""
    nest = task.nest
    lines = [nest.source, *(line for unit in task.datapath.units for line in unit.sources)]
    return sorted(set(filter(None, lines)), key=lambda each: (each.file, each.line))


def limit_of(task: Task) -> str:
    """Why it takes less than a step a cycle on each FCA that it was offered, fold apart."""
    # A reduction along its rows stores once for a whole row.
    stores_seldom = task.reduction is not None and not task.reduction.is_across
    kinds = {each.kind for each in task.streams if not (stores_seldom and each.mover.is_write)}
    if task.is_sequential:
        return "each step needs a value from the one before"
    if kinds & {"gather", "scatter"}:
        return "its indices are computed, so each element is a request of its own"
    if "element" in kinds:
        return "its innermost axis is not contiguous, so each element is a request of its own"
    if task.lanes < task.offered and task.reduction:
        return "only a whole subtree of a reduction is shared among FCAs, to keep its order"
    return ""


def _is_guard(branch: s.If) -> bool:
    """The compiler's own test, that a nest has any points."""
    is_one_line = all(each.source == branch.source for each in branch.then)
    has_nest = any(isinstance(each, s.Nest) for each in s.walk(branch.then))
    return is_one_line and has_nest and s.index_of(branch.condition) is not None


class _PlanPrinter(Printer):
    """It leaves out work on scalars, unless that touches memory."""

    def __init__(self, plan: ProgramPlan) -> None:
        super().__init__()
        self._plan = plan
        self._tasks = {task.nest: (number, task) for number, task in enumerate(plan.own_tasks, 1)}
        self._engines = {task.statement: task.engine for task in plan.engine_tasks}

    def body(self, body: s.Body, indent: str) -> Iterator[str]:
        for statement in filter(self._is_shown, body):
            if not isinstance(statement, s.If):
                yield from super().body((statement,), indent)
                continue
            then, otherwise = (tuple(filter(self._is_shown, e)) for e in s.bodies_of(statement))
            if _is_guard(statement):
                yield from self.body(then, indent)
                yield from [f"{indent}if that has no elements to work on:"] * bool(otherwise)
                yield from self.body(otherwise, indent + "    ")
            elif not then and otherwise:
                swapped = replace(statement, then=otherwise, otherwise=())
                text = "\n".join(super().body((swapped,), indent))
                yield from text.replace(f"{indent}if ", f"{indent}unless ", 1).splitlines()
            else:
                yield from super().body((replace(statement, otherwise=otherwise),), indent)

    def _is_shown(self, statement: s.Statement) -> bool:
        if isinstance(statement, s.Exit) or statement in self._tasks or statement in self._engines:
            return True
        inner = (each for body in s.bodies_of(statement) for each in body)
        touched = s.elements_read(statement) or s.elements_written(statement)
        return bool(touched) or any(map(self._is_shown, inner))

    def _statement(self, statement: s.Statement, indent: str) -> Iterator[str]:
        if statement in self._tasks:
            number, task = self._tasks[statement]
            yield f"{indent}task {number}, for{self._axes(task.nest.axes)}:"
            yield from (f"{indent}    {line}" for line in self._task(task))
        elif engine := self._engines.get(statement):
            axes = f", for{self._axes(statement.axes)}" if isinstance(statement, s.Nest) else ""
            yield f"{indent}{self._plan.name_of(engine)}{axes}:"
            lines = filter(None, (each.source for each in s.walk([statement])))
            yield from (f"{indent}    {each.short}: {each.text}" for each in dict.fromkeys(lines))
        elif isinstance(statement, s.For | s.Loop | s.If | s.Block | s.Exit):
            yield from super()._statement(statement, indent)
        else:
            ways = {"load": s.elements_read(statement), "store": s.elements_written(statement)}
            done = (f"{way} {counted(len(each), 'element')}" for way, each in ways.items() if each)
            yield f"{indent}{', '.join(done)}, waiting for the memory each time"

    def _task(self, task: Task) -> Iterator[str]:
        yield from (f"{line.short}: {line.text}" for line in sources_of(task))
        yield (
            f"{counted(task.lanes, 'lane')}, II {task.ii}, latency {task.datapath.latency}"
            + (f", reducing by {task.reduction.operator.signature.name}" if task.reduction else "")
        )
        if task.is_interleaved:
            trip = self.name(task.nest.axes[-2].variable)
            yield f"its recurrences over {trip} are interleaved, and each takes {task.cycle} cycles"
            yield f"schedule: {Schedule(sweep=(self._plan.sweep_beats,))}"
        reads = [each for each in task.streams if not each.mover.is_write]
        for way, streams in (("reads", reads), ("writes", task.writes)):
            if streams:
                yield f"{way} {self._streams(streams)}"
        if task.nest in self._plan.standby:
            yield "stands by, for what its engine does not take"
        elif limit := limit_of(task):
            yield f"slow: {limit}"

    def _streams(self, streams: Sequence[Stream]) -> str:
        def described(stream: Stream) -> str:
            roots = (each for each in stream.start.variables if isinstance(each, s.Pointer))
            rows = [f"for the {stream.rows} row"] * (stream.rows != "all")
            return " ".join([*map(self.name, roots), _WAYS[stream.kind], *rows])

        counts = Counter(map(described, streams))
        return ", ".join(f"{what} ({n} streams)" if n > 1 else what for what, n in counts.items())
