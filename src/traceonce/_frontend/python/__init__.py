"""Python's own semantics, for converted code that runs on traced values.

`syntax` rewrites a function so that each load, store, operator, call and statement calls one of the
names in `hooks.py`. Start there, and follow one name down. The rest of the library comes in through
`entry.py`, which passes the hooks to the rewriter. Each folder imports only those listed before it:

- `syntax`: the source rewriter, which knows nothing of tracing.
- `state`: what one trace keeps, such as the stack of staged statements and the budget on unrolling.
- `values`: single values, such as constants, real arrays, formatted text and members of classes.
- `containers`: proxies for lists, ranges and optional values that differ from run to run.
- `staging`: branches, exits and exceptions, and how Python's values become a graph's results.
- `loops`: `for` and `while`, staged or unrolled.
- `calls`: whether a callee has a rule, is converted in turn, or is opaque.
- `operations`: variables, attributes, items, operators, comprehensions and the builtins.
"""
