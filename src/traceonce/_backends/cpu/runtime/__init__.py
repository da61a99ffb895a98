"""Turns a graph into something that Python can call, and serves that code while it runs.

Start at `executable` (or `subroutines`, for a graph that other programs call). It asks
`programs` for a native function, and that asks `compilation` for machine code, which comes from
the disk cache or else from `kernel_cache`. That has `codegen` run LLVM on the kernels that are new,
on the threads of a `compile_queue`.
`support` has `link` load that code beside the shared library that `native` writes: on Linux by
our own linker `elf` and `loader`, and elsewhere by LLVM's, in `orc`.
`symbols` finds the C functions that it imports, and `entry` makes it a Python builtin.
During a call, `callbacks` runs
the ops that have no native code, `strings` passes strings in and out, and `random_streams` lends
the generators that `random_state` knows the insides of. `threads` and `profiling` are
behind `set_num_threads`, `stats` and `profile`.
"""
