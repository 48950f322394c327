"""`advise --static`: the idioms that the source alone shows."""

import ast
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path

from streamhw.tools.advisor.recognition.catalog import FANCY, UNKNOWN, Fact, array
from streamhw.tools.advisor.recognition.inference import Inference
from streamhw.tools.advisor.recognition.loops import LoopStatement
from streamhw.tools.advisor.recognition.nests import arrays_of
from streamhw.tools.advisor.recognition.patterns import IdiomPattern
from streamhw.tools.advisor.recognition.scopes import Scope, is_own
from streamhw.tools.advisor.recognition.sites import Module, Site
from streamhw.util.errors import InputError

LARGEST_SOURCE = 16 << 20
_SKIPPED_FOLDERS = ("site-packages", "__pycache__", "node_modules", "build")


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    column: int
    function: str
    idiom: str
    code: str
    #: "numpy" for an array expression, "loop" for a Python loop over elements.
    form: str = "numpy"
    #: Other idioms within the same expression.
    contains: tuple[str, ...] = ()

    @staticmethod
    def at(module: Module, node: ast.AST, scope: Scope, idioms: list[str], form: str) -> "Finding":
        assert isinstance(node, ast.stmt | ast.expr)
        place = module.file, node.lineno, node.col_offset, scope.name
        return Finding(*place, idioms[0], module.code_of(node), form, tuple(idioms[1:]))


@dataclass
class StaticScan:
    findings: list[Finding]
    #: Idioms only if some value is an array, which the source does not say.
    undecided: list[Finding]
    sources: dict[str, str]
    #: Files that could not be read, each with the reason.
    skipped: list[str]


def read_module(file: str, patterns: Sequence[IdiomPattern] = ()) -> Module:
    try:
        with Path(file).open("rb") as source:
            data = source.read(LARGEST_SOURCE + 1)
        if len(data) > LARGEST_SOURCE:
            raise InputError(f"{file} is larger than the limit of {LARGEST_SOURCE >> 20} MB")
        if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            raise InputError(
                f"{file} is saved as UTF-16, which Python cannot run: save it as UTF-8"
            )
        return Module(file, decode_source(data), patterns)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} cannot be read as Python: {error}") from None


def find_module(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """As an import would, but without running the packages on the way."""
    spec, path = None, [*folders, *sys.path]
    for part in name.split("."):
        if not part or not (spec := PathFinder.find_spec(part, path)):
            return None
        locations = spec.submodule_search_locations
        path = list(getattr(locations, "_path", locations) or [])
    return spec


def files_under(folder: Path) -> Iterator[str]:
    for here, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name not in _SKIPPED_FOLDERS
            if not Path(here, name, "pyvenv.cfg").exists()
        )
        yield from (str(Path(here, name)) for name in sorted(files) if name.endswith(".py"))


def scan(
    files: Sequence[str],
    root: str | None = None,
    patterns: Sequence[IdiomPattern] = (),
    included: Sequence[str] = (),
) -> StaticScan:
    """The files, and with `root` the user's own modules that they import from there."""
    modules, skipped, pending, seen = [], [], list(files), set(files)
    for file in pending:
        try:
            modules.append(module := read_module(file, patterns))
        except InputError as error:
            if list(files) == [file]:
                raise
            skipped.append(str(error))
            continue
        imported = [] if root is None else sorted(set(_imported(module, root, included)) - seen)
        seen.update(imported)
        pending += imported
    result = StaticScan([], [], {module.file: module.text for module in modules}, skipped)
    inference = Inference(modules)
    for module in modules:
        try:
            _recognise(module, inference, result)
        except RecursionError:
            skipped.append(f"{module.file} nests its expressions too deeply")
    for found in (result.findings, result.undecided):
        found.sort(key=lambda each: (each.file, each.line, each.column))
    return result


def _imported(module: Module, root: str, included: Sequence[str]) -> Iterator[str]:
    for node, _ in (pair for scope in module.scopes.values() for pair in scope.nodes):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names, level = [alias.name for alias in node.names], getattr(node, "level", 0)
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{name}" if node.module else name for name in names]
        folder = str(Path(module.file, *[".."] * level).resolve()) if level else root
        for name in {n.rsplit(".", cut)[0] for n in names for cut in range(n.count(".") + 1)}:
            spec = find_module(name, [folder])
            if spec and (file := spec.origin or "").endswith(".py"):
                if file.startswith(folder) if level else is_own(name, file, included):
                    yield file


def _recognise(module: Module, inference: Inference, result: StaticScan) -> None:
    on_arrays, undecided = set(), []
    for site in module.sites:
        facts = inference.facts(site)
        if idioms := module.idioms_at(site, facts):
            result.findings.append(Finding.at(module, site.shown, site.scope, idioms, "numpy"))
            on_arrays.add(site.shown)
        elif idioms := _if_arrays(module, site, facts):
            undecided.append((site, idioms))
    for statement in (each for nest in module.nests for each in nest.statements):
        if statement.node not in on_arrays and _is_over_arrays(statement, inference):
            idioms = [module.loop_idiom(statement) or ""]
            result.findings.append(
                Finding.at(module, statement.node, statement.scope, idioms, "loop")
            )
            on_arrays.add(statement.node)
    result.undecided += [
        Finding.at(module, site.shown, site.scope, idioms, "numpy")
        for site, idioms in undecided
        if site.shown not in on_arrays
    ]


def _if_arrays(module: Module, site: Site, facts: list[Fact]) -> list[str]:
    supposed = [
        array() if fact.kind == UNKNOWN else fact._replace(dtype=fact.dtype.replace(UNKNOWN, FANCY))
        for fact in facts
    ]
    return module.idioms_at(site, supposed) if supposed != facts else []


def _is_over_arrays(statement: LoopStatement, inference: Inference) -> bool:
    line = statement.node.lineno
    facts = [inference.name(each.array, statement.scope, line) for each in arrays_of(statement)]
    return any(fact.may_be_array for fact in facts)
