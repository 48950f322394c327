"""Runs a function from its source, a statement at a time, so that its control flow can be traced.

Python itself runs each simple statement and expression, with the call's variables as its globals.
Only `and`, `or`, `not`, `if ... else` and the like first go through `rewriting`.
"""

import ast
import dis
import functools
import inspect
import linecache
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any

from streamhw.frontend import scope
from streamhw.frontend.context import USER_CODE, refuse, user_line
from streamhw.frontend.program import control, scalars
from streamhw.frontend.program.control import RESULT, Target
from streamhw.frontend.program.objects import Snapshot
from streamhw.frontend.program.python import Trips, trips_of
from streamhw.frontend.program.rewriting import HOOKS, caller_at, code_of, own_nodes, storing
from streamhw.frontend.program.state import check, emit, state
from streamhw.frontend.program.tracers import MOST_UNROLLED, Scalar, integer, unrolled
from streamhw.frontend.registry import Function
from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.util.errors import KernelError, SourceLine

_MOST_CALLS = 40
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
#: They differ with what else was compiled along with the function.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


def traced(function: FunctionType, is_users: bool = True) -> Callable[..., Any]:
    """The function among proxies. With no source it runs as it is, and cannot branch on data."""
    rebuilt = scope.rebuilt(function, is_users)
    node = _definition(function.__code__)
    if node is None:
        return rebuilt
    outer = Frame(rebuilt.__globals__, None, set(rebuilt.__code__.co_freevars))
    for name, cell in zip(rebuilt.__code__.co_freevars, rebuilt.__closure__ or (), strict=True):
        outer.cells[name] = cell
    return _function(node, rebuilt, outer)


def compiled(function: Function) -> Function:
    """Lets a function of the library loop and branch on what only the hardware knows."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        assert isinstance(function, FunctionType)
        return traced(function, is_users=False)(*args, **kwargs)

    return run  # type: ignore[return-value]


def _definition(code: CodeType) -> ast.FunctionDef | None:
    """The `def` that gave the code, unless the file has changed since."""
    if code.co_flags & _SUSPENDS or "__class__" in code.co_freevars:
        return None
    if (node := _find(code)) is None:
        # The module may have been edited and reloaded since its lines were read.
        linecache.checkcache(code.co_filename)
    return node or _find(code)


def _find(code: CodeType) -> ast.FunctionDef | None:
    for node, twin in _definitions(code.co_filename, "".join(linecache.getlines(code.co_filename))):
        if (twin.co_name, twin.co_firstlineno) == (code.co_name, code.co_firstlineno):
            # pytest compiles `assert` in its own way.
            is_rewritten = any(name.startswith("@py") for name in code.co_varnames)
            return node if is_rewritten or _outline(twin) == _outline(code) else None
    return None


@functools.lru_cache(maxsize=32)
def _definitions(file: str, text: str) -> list[tuple[ast.FunctionDef, CodeType]]:
    try:
        tree = ast.parse(text)
        codes = [compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    except SyntaxError:
        return []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    by_place = {(code.co_name, code.co_firstlineno): code for code in codes}
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    places = (
        (node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])) for node in nodes
    )
    return [(node, by_place[at]) for node, at in zip(nodes, places, strict=True) if at in by_place]


def _outline(code: CodeType) -> list[Any]:
    outline: list[Any] = []
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            outline.append(_outline(each.argval))
        elif each.opname not in _INCIDENTAL:
            name = each.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            outline.append((name, None if each.opcode in dis.hasjrel else repr(each.argval)))
    return outline


class Frame(dict[str, Any]):
    """The names that one call sees. As a dict it holds only what Python itself looks for."""

    def __init__(self, globals_: dict[str, Any], outer: "Frame | None", own: set[str]) -> None:
        special = (USER_CODE, "__name__", "__package__", "__builtins__")
        super().__init__({name: globals_[name] for name in special if name in globals_})
        self.update(HOOKS, __bind__=self._bind)
        self.globals, self.outer, self.own = globals_, outer, own
        self.variables: dict[str, Any] = {}
        self.cells: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        if name in self.cells:
            return self.cells[name].cell_contents
        if name not in self.own:
            return (self.globals if self.outer is None else self.outer)[name]
        if name not in self.variables:
            raise UnboundLocalError(f"{name} has no value yet")
        return control.usable(name, self.variables[name])

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.own and name not in self.cells:
            self.variables[name] = value
        elif self.outer is not None:
            self.outer[name] = value
        else:
            refuse(f"this changes {name}, which lives outside the program", "return the value")

    def __delitem__(self, name: str) -> None:
        del self.variables[name]

    def _bind(self, name: str, value: Any) -> Any:
        self[name] = value
        return value


def _assigned(nodes: Sequence[ast.AST]) -> list[str]:
    names = []
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.append(name)
    return list(dict.fromkeys(names))


def _function(node: ast.FunctionDef, plain: Any, outer: Frame) -> Callable[..., Any]:
    """`plain` gives the signature, with its defaults."""
    signature = inspect.signature(plain, follow_wrapped=False)
    shared = (n.names for n in own_nodes(node.body) if isinstance(n, ast.Global | ast.Nonlocal))
    own = {*signature.parameters, *_assigned(node.body)}.difference(*shared)

    @functools.wraps(plain)
    def function(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        frame, frames = Frame(outer.globals, outer, own), state().frames
        frame.variables.update(bound.arguments)
        if len(frames) > _MOST_CALLS:
            refuse(
                f"{node.name} calls itself to a depth that the data decide", "write it as a loop"
            )
        frames.append(frame.variables)
        try:
            return _Call(frame, plain.__code__.co_filename).run(node.body)
        finally:
            frames.pop()

    return function


class _Call:
    def __init__(self, frame: Frame, file: str) -> None:
        self._frame, self._file = frame, file
        #: The ends of the call, and then of each open loop and of its trip.
        self._targets: list[Target] = []

    def run(self, body: list[ast.stmt]) -> Any:
        with control.block("call") as end:
            self._targets.append(end)
            self._body(body)
            if state().is_reached:
                self._frame.variables[RESULT] = None
                end.leave()
        if not state().is_reached:
            # Every way through it raises, so the caller's path ends at its next statement.
            raise Unreached
        return control.usable(RESULT, self._frame.variables.pop(RESULT))

    def _body(self, body: list[ast.stmt]) -> None:
        for node in body:
            if not state().is_reached:
                return
            if USER_CODE in self._frame:
                state().kernel_source = SourceLine(self._file, node.lineno)
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            try:
                if method:
                    self._at(node, functools.partial(method, node))
                else:
                    eval(code_of(node, self._file), self._frame)
            except Unreached:
                return

    def _at(self, node: ast.stmt, work: Callable[[], Any]) -> None:
        """Runs under a frame at the statement's line, which errors then name."""
        eval(caller_at(self._file, node.lineno), self._frame, {"work": work})

    def _value(self, node: ast.expr, is_test: bool = False) -> Any:
        return eval(code_of(node, self._file, is_test), self._frame)

    def _store(self, target: ast.expr, value: Any) -> None:
        dict.__setitem__(self._frame, "__value__", value)
        eval(storing(target, self._file), self._frame)

    def _functiondef(self, node: ast.FunctionDef) -> None:
        decorators = [self._value(each) for each in node.decorator_list]
        eval(code_of(node, self._file), self._frame)
        function = self._frame[node.name]
        if not inspect.isgeneratorfunction(function):
            function = _function(node, function, self._frame)
        self._frame[node.name] = functools.reduce(lambda f, d: d(f), decorators[::-1], function)

    def _expr(self, node: ast.Expr) -> None:
        self._value(node.value)

    def _global(self, node: ast.stmt) -> None:
        pass

    _nonlocal = _global

    def _return(self, node: ast.Return) -> None:
        self._frame.variables[RESULT] = node.value and self._value(node.value)
        self._targets[0].leave()

    def _break(self, node: ast.Break) -> None:
        self._targets[-2].leave()

    def _continue(self, node: ast.Continue) -> None:
        self._targets[-1].leave()

    def _if(self, node: ast.If) -> None:
        test = self._value(node.test, is_test=True)
        control.branch(test, lambda: self._body(node.body), lambda: self._body(node.orelse))

    def _raise(self, node: ast.Raise) -> None:
        error = self._value(node.exc) if node.exc else RuntimeError("raised again")
        _fail(error() if isinstance(error, type) else error)

    def _assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            _fail(AssertionError(self._value(node.msg) if node.msg else ast.unparse(node.test)))

        test = scalars.truth(self._value(node.test, is_test=True))
        if isinstance(test, Scalar) and test.index is not None and not node.msg:
            return check(1 - test.index, AssertionError, ast.unparse(node.test))
        control.branch(test, _pass, fail)

    def _with(self, node: ast.With) -> None:
        with ExitStack() as stack:
            for item in node.items:
                manager = self._value(item.context_expr)
                if type(manager).__name__ == "suppress":
                    _refuse_catching()
                entered = stack.enter_context(manager)
                if item.optional_vars:
                    self._store(item.optional_vars, entered)
            self._body(node.body)

    def _try(self, node: ast.Try) -> None:
        active = state()
        start, preconditions = len(active.statements), len(active.preconditions)
        self._body(node.body)
        added = list(s.walk(active.statements[start:]))
        checks = [each for statement in added for each in s.effects_of(statement)]
        errors = {
            c.error
            for c in (*checks, *active.preconditions[preconditions:])
            if isinstance(c, Check)
        }
        caught = tuple(self._value(each.type) if each.type else Exception for each in node.handlers)
        leaves = any(isinstance(each, s.Exit) for each in added)
        if any(issubclass(error, caught) for error in errors) or (node.finalbody and leaves):
            _refuse_catching()
        self._body([*node.orelse, *node.finalbody])

    def _match(self, node: ast.Match) -> None:
        refuse("match is not supported", "write it with if and elif")

    def _for(self, node: ast.For) -> None:
        things = self._value(node.iter)
        trips = trips_of(things)
        if trips is not None and isinstance(things, Trips):
            things = trips

        def trip(thing: Any) -> None:
            self._store(node.target, thing)
            self._trip(node.body)

        def in_python() -> None:
            for count, thing in enumerate(things, 1):
                unrolled(count)
                trip(thing)
                if not state().is_reached:
                    break

        def in_hardware(trips: Trips) -> None:
            names = _assigned([node.target, *node.body])
            control.loop(node, names, trips.count, lambda k: trip(trips.item(k)), self._targets)

        def peeled(trips: Trips) -> None:
            trip(trips.item(0))
            if state().is_reached:
                in_hardware(Trips(trips.count - 1, lambda k: trips.item(k + 1)))

        with control.block("loop") as end, self._within(end):
            count = trips.count.constant if trips else None
            if trips is None or (count is not None and count <= 1):
                in_python()
            else:
                can_unroll = count is not None and count <= MOST_UNROLLED
                self._rolled(
                    lambda: in_hardware(trips),
                    lambda: control.branch(integer(trips.count) > 0, lambda: peeled(trips), _pass),
                    in_python if can_unroll else None,
                )
            self._else(node)

    def _while(self, node: ast.While) -> None:
        def trip(done: Target) -> None:
            control.branch(self._value(node.test, is_test=True), _pass, done.leave)
            self._trip(node.body)

        def in_python() -> None:
            for _ in range(MOST_UNROLLED):
                test = scalars.truth(self._value(node.test, is_test=True))
                if isinstance(test, Scalar):
                    break
                if test:
                    self._trip(node.body)
                if not test or not state().is_reached:
                    return
            raise _NotUnrolled

        def in_hardware() -> None:
            with control.block("while") as done:
                names, exits = _assigned([node.test, *node.body]), [*self._targets, done]
                control.loop(node, names, None, lambda _: trip(done), exits)

        def peeled() -> None:
            self._trip(node.body)
            if state().is_reached:
                in_hardware()

        def if_entered() -> None:
            control.branch(self._value(node.test, is_test=True), peeled, _pass)

        with control.block("loop") as end, self._within(end):
            self._rolled(in_hardware, if_entered, in_python)
            self._else(node)

    def _else(self, node: ast.For | ast.While) -> None:
        end = self._targets.pop()
        try:
            self._body(node.orelse)
        finally:
            self._targets.append(end)

    def _within(self, target: Target) -> ExitStack:
        self._targets.append(target)
        stack = ExitStack()
        stack.callback(self._targets.pop)
        return stack

    def _trip(self, body: list[ast.stmt]) -> None:
        with control.block("trip") as end, self._within(end):
            self._body(body)

    def _rolled(
        self,
        in_hardware: Callable[[], None],
        peeled: Callable[[], None],
        in_python: Callable[[], None] | None,
    ) -> None:
        """A loop stays a loop if it can.

        A first trip that changes a type, as from None to an array, is `peeled` off. A loop that
        needs Python, as to index a list, is unrolled.
        """
        refusal = self._attempt(in_hardware)
        if refusal and refusal.instead == control.SETTLE_TYPE:
            again = self._attempt(peeled)
            refusal = refusal if again and again.instead == refusal.instead else again
        if refusal is None:
            return
        if in_python is None:
            raise refusal
        try:
            in_python()
        except _NotUnrolled:
            raise refusal from None

    def _attempt(self, trace: Callable[[], None]) -> KernelError | None:
        """Leaves nothing behind if it is refused."""
        active, variables = state(), dict(self._frame.variables)
        snapshot, left = Snapshot.of(active.frames), [len(each.paths) for each in self._targets]
        start, facts = len(active.statements), active.facts
        try:
            trace()
        except KernelError as refusal:
            snapshot.restore()
            control.forget(self._targets, left)
            del active.statements[start:]
            self._frame.variables.clear()
            self._frame.variables.update(variables)
            active.facts, active.is_reached = facts, True
            return refusal
        return None


def _pass() -> None:
    pass


class Unreached(BaseException):
    """The rest of this statement is never reached."""


class _NotUnrolled(Exception):
    pass


def _fail(error: BaseException) -> None:
    active = state()
    if not active.conditions or not isinstance(error, Exception):
        raise error
    emit(Check(s.TRUE, type(error), str(error), user_line()))
    active.is_reached = False


def _refuse_catching() -> None:
    refuse(
        "this catches an error that depends on the data, or leaves through a finally",
        "test the data with an if, or put the try around the call of the program",
    )
