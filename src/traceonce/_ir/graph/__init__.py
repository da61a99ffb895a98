"""The graph data structure, and how to build, check, print and run one.

Start at `node.py`: an `Op` applied to inputs gives a `Node`, interned in the current `Trace`. A
node has a type (`types.py`) whose shape is made of symbolic sizes (`sizes.py`), and remembers the
user's line (`source_info.py`). `core_ops.py` has parameters and constants. `graph.py` makes a
closed `Graph` of nodes and prints it, `cloning.py` copies one into a trace, and `closures.py` turns
a traced branch or loop body into one. `checker.py` verifies a graph, and `interpreter.py` runs it
on NumPy, which defines its meaning. `failures.py` and `user_exceptions.py` describe errors at run
time, and `strings.py` the values of the string dtype.
"""
