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
    hashed = hashlib.sha256()
    # In a checkout `sim` is a link, which a walk of the package does not enter.
    for path in sorted({*PACKAGE.rglob("*"), *(PACKAGE / "sim").rglob("*")}):
        parts = path.relative_to(PACKAGE).parts
        is_hidden = path.name.startswith(".")
        if path.is_file() and not is_hidden and not set(parts[:-1]) & set(_NOT_THE_MODEL):
            hashed.update("/".join(parts).encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return f"m{hashed.hexdigest()[:11]}"
