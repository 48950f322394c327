"""From a user's unchanged NumPy function to a graph.

`tracing` runs the function, in a `scope` of tracers, on `arrays` that record what is done to
them. Its NumPy `calls` are answered by the `library`, which works on `values`: nodes built by
`wires`, with a stream axis along one of the `domains`, whose `lengths` stay symbolic. `alignment`
broadcasts values and lines streams up, and `views` make views. A `dry_run` in plain NumPy
checks the result, `exceptions` the handlers that it passed, and `arguments` each later call.
"""

from streamhw.frontend.declarations import Kernel, Param, Stream, defaults, kernel
from streamhw.frontend.scans import scan
from streamhw.frontend.tracing import trace

__all__ = ["Kernel", "Param", "Stream", "defaults", "kernel", "scan", "trace"]
