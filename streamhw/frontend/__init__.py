"""From a user's unchanged NumPy function to a graph.

`tracing` runs the function on `tracer`s, in a `scope` of proxies, and gathers what it does in a
`context`. The `registry` sends each NumPy call to the `library`, which works on `values`: nodes
from the `builder`, with a stream axis along one of the `domains`, whose `lengths` stay symbolic.
`alignment` broadcasts values and lines streams up, and `views` read and write parts of them. A
`dry_run` in plain NumPy checks the graph, `exceptions` the handlers that the function passed, and
`arguments` each later call.
"""

from streamhw.frontend.declarations import Kernel, Param, Stream, defaults, kernel
from streamhw.frontend.scans import scan
from streamhw.frontend.tracing import trace

__all__ = ["Kernel", "Param", "Stream", "defaults", "kernel", "scan", "trace"]
