"""From a graph to a plan: lowering, loops, scheduling, and the interface that the RTL will have."""
