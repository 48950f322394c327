"""Simulators of the generated Verilog.

core.py       a bare core: transfers in, traces out
system/       a top level with AXI ports, with its host, main memory and that memory's other masters
cocotb/       both of these again through cocotb, on Icarus or Verilator, as an independent check
verilator.py  compiles a design
native.py     loads a compiled design, and the C++ testbenches of cpp/, into this process
"""
