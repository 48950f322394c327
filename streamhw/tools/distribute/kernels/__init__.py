"""Any kernel as a workload: split along its stream by reading its graph, and merged again."""
