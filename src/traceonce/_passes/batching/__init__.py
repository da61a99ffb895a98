"""Batching (vmap): turns a map over elements into ops on whole arrays.

`plan.py` decides which nodes are batched and which stay in a loop. Start at `vectorize` in
`batch.py`, which carries out the plan with each op's own batching rule.
"""
