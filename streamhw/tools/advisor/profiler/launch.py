"""Runs the program as Python itself would, with probes compiled into the user's own modules."""

import atexit
import marshal
import os
import runpy
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from time import perf_counter
from types import CodeType, TracebackType
from typing import Any

from streamhw.tools.advisor.profiler.counters import Profiler
from streamhw.tools.advisor.profiler.probes import Probe
from streamhw.tools.advisor.profiler.rewriting import Rewriter
from streamhw.tools.advisor.recognition.patterns import parse_patterns
from streamhw.tools.advisor.recognition.scopes import is_own
from streamhw.tools.advisor.recognition.sites import Module

ORDERS = "orders"
_OUR_FOLDER = str(Path(__file__).parent)
_INTERRUPTED = 130


class _Observer:
    def __init__(self, folder: str, orders: dict[str, Any]) -> None:
        self.profiler = Profiler(folder, orders["samples"])
        self._patterns = parse_patterns(orders["patterns"], "")
        self._included = orders["included"]
        self._probes: list[Probe] = []
        # Registered before any of the program's, so it runs after them.
        atexit.register(self._finish)

    def watch_imports(self) -> None:
        """By the loader's own method, so that the program meets the usual finders and loaders."""
        get_code = SourceFileLoader.get_code

        def observed(loader: SourceFileLoader, name: str) -> CodeType | None:
            code = get_code(loader, name)
            if code and is_own(name, os.fspath(loader.path), self._included):
                return self.rewritten(code, os.fspath(loader.path))
            return code

        SourceFileLoader.get_code = observed  # type: ignore[method-assign, assignment]

    def rewritten(self, code: CodeType, file: str) -> CodeType:
        """If anything goes wrong, the module runs as it is, and the report says so."""
        started, profiler = perf_counter(), self.profiler
        try:
            text = decode_source(Path(file).read_bytes())
            rewriter = Rewriter(Module(file, text, self._patterns), profiler)
            code = rewriter.compiled()
            self._probes += rewriter.probes.values()
            note = "module", (file, text)
        except Exception as error:
            note = "unobserved", (file, f"{type(error).__name__}: {error}")
        with suppress(OSError), profiler.lock:
            profiler.log.note(*note)
            profiler.charge(perf_counter() - started)
        return code

    def _finish(self) -> None:
        for probe in self._probes:
            probe.finish()


def main(started: float, preloaded: Collection[str]) -> None:
    """`sys.path[0]` is where streamhw was found, and `sys.argv[1]` the folder for the counters."""
    folder = sys.argv[1]
    orders = marshal.loads(Path(folder, ORDERS).read_bytes())
    observer = _Observer(folder, orders)
    script, module = orders["script"], orders["module"]
    sys.path[0] = str(Path(script).resolve().parent if script else Path.cwd())
    sys.argv[:] = [script or "-m", *orders["arguments"]]
    sys.orig_argv[1:] = [*([script] if script else ["-m", module]), *orders["arguments"]]
    _forget_shadowed(preloaded)
    observer.watch_imports()
    observer.profiler.charge(perf_counter() - started)
    try:
        if script:
            _run_script(observer, script)
        else:
            runpy._run_module_as_main(module)  # type: ignore[attr-defined]
    except SystemExit:
        raise
    except BaseException as error:
        error.__traceback__ = _without_us(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)


def _run_script(observer: _Observer, script: str) -> None:
    file = f"{Path.cwd()}{os.sep}{script}" if not Path(script).is_absolute() else script
    names = vars(sys.modules["__main__"])
    names.update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
    code = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
    exec(observer.rewritten(code, file), names)


def _forget_shadowed(preloaded: Collection[str]) -> None:
    """The program's own `token.py` must win over the module that we happened to import."""
    ours = {name.partition(".")[0] for name in sys.modules if name not in preloaded}
    for name in ours - {"streamhw", *sys.builtin_module_names}:
        spec = PathFinder.find_spec(name, sys.path[:1])
        if spec and spec.origin:
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]


def _without_us(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        each.tb_next, entry = entry, each
    return entry
