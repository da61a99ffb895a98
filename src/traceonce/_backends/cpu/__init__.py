"""From a graph to LLVM text."""
