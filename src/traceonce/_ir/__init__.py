"""The intermediate representation: typed, pure graphs of array operations.

`graph/` defines nodes, types and graphs, and knows only the few ops that every graph needs. `ops/`
defines all other primitives, each with its typing, evaluation, derivative and batching rules. Start
at `graph/node.py`.
"""
