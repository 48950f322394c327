"""One job on CPU cores, GPUs, an FPGA and Dask workers together: Ilic and Sousa's CHPS.

A workload (`kernels`, `matmul`, `fft3d`) is stages of primitive jobs. The `dispatcher` deals them
from a queue in batches that a scheduler sizes. A clock drives it: the real one with threads on
devices, the virtual one with events on models of them.
"""
