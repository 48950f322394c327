"""Simulators of the generated Verilog.

core.py       a bare core: calls as transfers over its channels, and the driver's back end on that
system.py     a top level with AXI ports, with its host, main memory and that memory's other masters
memory.py     that memory's timing and buffers, and those other masters
cocotb/       a core and a system again through cocotb, as an independent check
verilator.py  compiles a design and the C++ testbenches of cpp/, and loads them into this process
"""
