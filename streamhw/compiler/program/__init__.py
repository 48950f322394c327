"""From a `Program` to the plan of its hardware.

The `passes` turn programs into programs: `cleaning`, `vectorising` and `fusion`, under the rules of
`dependence`, and then the `nests`' order. `sequencing` turns what is left into the steps of a
state machine, and `tasks` each nest into streams and a datapath. Both go into the `plan`.
"""
