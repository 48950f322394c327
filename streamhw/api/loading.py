"""Finds the kernel or chain that a command names, and a user's own arrays for it."""

import pkgutil
import sys
import traceback
import zipfile
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from streamhw.api.chain import Chain
from streamhw.api.design import ChainDesign, Design, GivenOptions
from streamhw.frontend import Kernel
from streamhw.util.cache import digest
from streamhw.util.errors import InputError, StreamhwError
from streamhw.util.formats import nearest_name
from streamhw.util.version import PACKAGE


def bundled_names() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules([str(PACKAGE / "designs")]))
    return sorted(name for name in names if not name.startswith("_"))


def load_design(design: str, **options: Unpack[GivenOptions]) -> Design | ChainDesign:
    """A bundled name, `file.py:name`, or a file that holds one kernel or one chain.

    The options take the place of the kernel's defaults, or of those that the chain was given.
    """
    found = _load(design)
    if isinstance(found, Chain):
        return found._design.varied(**options)
    return Design(found, **options)


def load_kernel(design: str) -> Kernel:
    found = _load(design)
    if isinstance(found, Chain):
        names = ", ".join(kernel.name for kernel in found._design.kernels)
        raise InputError(f"{design} is a chain, and this takes one kernel, such as its {names}")
    return found


def _load(design: str) -> Kernel | Chain:
    if design.lower() in bundled_names():
        return _pick(import_module(f"streamhw.designs.{design.lower()}"), design.lower(), design)
    file, name = design, ""
    if not Path(file).is_file() and ":" in design:
        file, _, name = design.rpartition(":")
    if Path(file).is_file():
        return _pick(_run_file(Path(file)), name, file)
    if file != design or file.lower().endswith(".py"):
        raise InputError(f"there is no file {file}")
    near = nearest_name(design, bundled_names())
    hint = f"Did you mean {near}?" if near else "`streamhw list` shows them."
    raise InputError(f"{design!r} is neither file.py:function nor a bundled design. {hint}")


def _run_file(path: Path) -> ModuleType:
    """Runs it as Python would import it, with its folder on the path for its own imports."""
    module = ModuleType(f"streamhw_user_{digest(str(path.absolute()))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        source = path.read_bytes()
        if source[:2] in (b"\xff\xfe", b"\xfe\xff"):
            raise InputError(
                f"{path} is saved as UTF-16, which Python cannot run: save it as UTF-8"
            )
        exec(compile(source, str(path), "exec"), vars(module))
    except StreamhwError:
        raise
    except SyntaxError as error:
        raise InputError(f"{error.filename or path}:{error.lineno or 1}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join(f":{frame.lineno}" for frame in frames[1:2] if frame.filename == str(path))
        raise InputError(
            f"{path}{line}: loading the file raised {type(error).__name__}: {error}"
        ) from None
    return module


def _pick(module: ModuleType, name: str, where: str) -> Kernel | Chain:
    kernels = {key: value for key, value in vars(module).items() if isinstance(value, Kernel)}
    chains = {key: value for key, value in vars(module).items() if isinstance(value, Chain)}
    both: dict[str, Kernel | Chain] = {**kernels, **chains}
    if name in both:
        return both[name]
    for found in (kernels, chains):
        if not name and len(found) == 1:
            return both[next(iter(found))]
    declare = "declare its arguments with @streamhw.kernel(x=Stream(np.float32), ...)"
    if hasattr(module, name):
        raise InputError(f"{name} in {where} is not a kernel: {declare}")
    if not both:
        raise InputError(f"{where} holds no kernel: choose a function, and {declare}")
    problem = f"has no kernel {name}" if name else "holds several kernels"
    raise InputError(f"{where} {problem}: name one of {', '.join(both)} after a colon")


def load_arguments(path: Path, kernel: Kernel) -> list[NDArray[Any]]:
    """The arrays of an .npz file, by the kernel's argument names."""
    names = list(kernel.arguments)
    how = f"np.savez({path.name!r}, {', '.join(f'{name}=...' for name in names)})"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if missing := [name for name in names if name not in saved]:
                held = ", ".join(saved) or "nothing"
                raise InputError(f"{path} holds {held}, but no {missing[0]}: save it with {how}")
            return [_as_saved(saved[name], kernel.arguments[name].dtype) for name in names]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz of numbers ({error}): save it with {how}"
        ) from None


def _as_saved(array: NDArray[Any], declared: np.dtype[Any]) -> NDArray[Any]:
    """NumPy saves bfloat16 as raw bytes, and keeps the byte order of the machine that saved."""
    if array.dtype.kind == declared.kind == "V" and array.dtype.itemsize == declared.itemsize:
        return array.view(declared)
    return array.astype(array.dtype.newbyteorder("="))
