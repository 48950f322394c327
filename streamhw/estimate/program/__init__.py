"""The estimate of a whole program.

`area` counts its hardware and times its slowest stage, which make a `point`. `control` follows the
program through one call, `timing` says how long each step takes, and `work` what any hardware would
have to do. `model` sets all that beside the CPU.
"""

from streamhw.estimate.program.point import ProgramPlanner, ProgramPoint, memory_latency_cycles

__all__ = ["ProgramPlanner", "ProgramPoint", "memory_latency_cycles"]
