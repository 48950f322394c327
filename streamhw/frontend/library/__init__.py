"""The NumPy that can be traced. Each module here registers its functions when it is imported."""

import importlib
import pkgutil


def load(package: str = __name__) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
