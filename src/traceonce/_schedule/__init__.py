"""From a graph to a plan of fused kernels, and from each kernel to a loop nest. It knows no target.

Start at `fusion.py`. The stages, in order:

    prepare.py        lowers the graph, chooses multiply-adds and cuts long reductions into blocks
    column_sweeps.py  transposes the arrays that a loop goes through by columns
    read_back.py      reads a value from the array that it was written into
    block_scatter.py  cuts long scatters into blocks, each with its own copy of the bins
    row_tiling.py     has reductions along and across the rows of one array share a pass over it
    hoisting.py       computes a product's loop-invariant operand ahead of the loop
    in_place.py       turns writes to arguments into updates of their own memory
    fusion.py         the graph to a list of steps, using the facts that `analysis.py` gathers
    matmul_fusion.py  fuses producers and consumers into matrix products
    affine.py         finds a kernel's indirect indices that are affine in its loops
    row_reuse.py      finds costly values that a later pass over a row can load again
    scalarize.py      a kernel to a nest of loops over scalar terms

They pass on the forms in `ops.py`, `steps.py`, `loops.py` and `terms.py`. `access.py` has each op's
indexing map, `regions.py` the parts of buffers that are read and written, `costs.py` the cost
model, and `toposort.py` the order in which things are emitted. The user's own loops are
scheduled in `nests/`. `grids/` schedules both kinds for the thousands of threads of a GPU.
"""
