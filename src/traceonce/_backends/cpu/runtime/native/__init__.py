"""Writes the LLVM text of the support library, the native code that every program shares.

Start at `call_wrapper`, through which Python enters a program. `calls`, `memory`, `pool`, `invoke`
and `partition` define the services that `abi` promises to programs. `strings` is a second library,
loaded only when needed. They all build on `records` (structs and atomics), `system` (imported C
functions) and `layouts` (the fields of Python's and NumPy's objects).
"""
