"""From a schedule to machine code.

`manifest.py` numbers a prepared graph's constants and checks, and gives the key that its code is
cached by. `llvm/` builds LLVM text, and knows nothing of graphs or schedules. `cpu/` uses that to
write a program for the processor, and loads and runs it. Start at `cpu/program.py`. `gpu/`
writes kernels in C for CUDA and OpenCL. `disk_cache.py` is the folder in which they keep their work
between processes.
"""
