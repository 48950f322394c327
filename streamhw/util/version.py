"""The version of the installed package, and a digest of its code."""

import hashlib
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

#: The folder of the package, wherever it is installed.
PACKAGE = Path(__file__).parents[1]


def own_version() -> str:
    try:
        return version("streamhw")
    except PackageNotFoundError:
        return "from source"


#: These change no figure, or enter a key by their content.
_NOT_THE_MODEL = ("cli", "designs", "phylo", "templates", "parts", "boards", "__pycache__")


@cache
def model_version() -> str:
    """Changes with the compiler's or the estimator's code and coefficients."""
    return f"m{_digest_without(_NOT_THE_MODEL)[:11]}"


def code_version() -> str:
    """Changes with those, and also with the bundled boards and the words of reports."""
    return _digest_without(("designs", "phylo", "tools", "__pycache__"))


def _digest_without(folders: tuple[str, ...]) -> str:
    hashed = hashlib.sha256()
    # In a checkout `sim` is a link, which a walk of the package does not enter.
    for path in sorted({*PACKAGE.rglob("*"), *(PACKAGE / "sim").rglob("*")}):
        parts = path.relative_to(PACKAGE).parts
        is_hidden = path.name.startswith(".")
        if path.is_file() and not is_hidden and not set(parts[:-1]) & set(folders):
            hashed.update("/".join(parts).encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return hashed.hexdigest()
