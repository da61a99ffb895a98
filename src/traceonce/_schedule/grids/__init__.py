"""Schedules a graph for a grid: very many threads, in work groups, with no order between groups.

The host runs the control flow between kernels, so each graph is planned on its own:

    rewrites.py  lowers a program, and fits one graph's reductions, scatters and products to a grid
    fusion.py    plans its steps, by the usual fusion with a few more rules
    kernels.py   maps a fused kernel's loops to threads, and its reductions to the lanes of a group
    nests.py     maps a loop's iterations to threads or groups, by the costs in `nest_costs.py`

`limits.py` has what they assume of a device.
"""
