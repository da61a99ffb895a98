"""From LLVM text to something that Python can call."""
