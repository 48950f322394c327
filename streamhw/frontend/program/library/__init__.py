"""The NumPy of programs. Each module here registers its functions when it is imported."""

from streamhw.frontend import library
from streamhw.frontend.program.tracers import FUNCTIONS
from streamhw.frontend.registry import ENTRIES

# Its modules build on the kernels' entries.
library.load()


def load() -> None:
    library.load(__name__)
    FUNCTIONS.update({function: each for function, each in ENTRIES.items() if each.is_shared})
