"""Writing LLVM text."""
