"""From a `Program` to the plan of its hardware. Each of these imports only from those below it.

planning              makes the plan; `interface` and `printing` read it
sequencing, tasks     the steps of a state machine, and each nest's streams and datapath
banks, striping       where the arrays lie
engines/              hardware of its own for the statements that reuse data
datapaths             scalar graphs on the FCA's operators
passes/               from programs to programs
analysis/             what holds of a program
plan                  the result, as plain data
"""
