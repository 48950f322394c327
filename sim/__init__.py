"""Simulators of the generated Verilog.

core.py       a bare core: transfers in, records out
system/       a top level with AXI ports, with its host, main memory and that memory's other masters
cocotb/       both of these again through cocotb, on Icarus or Verilator, as an independent check
driver.py     the host's side of a bare core: arrays to transfers, and records to arrays
systems.py    puts a packaged design into system/'s simulator
verilator.py  compiles a design
native.py     loads a compiled design, and the C++ testbenches of cpp/, into this process
"""
