"""The primitives, each with its rules side by side."""
