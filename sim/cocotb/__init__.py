"""Simulators through cocotb: slow, but they share no code with the C++ testbenches.

Each of the `simulators` sends its requests over a `link` to its testbench, `core_bench` or
`axi_bench`, which runs inside an Icarus or Verilator process.
"""
