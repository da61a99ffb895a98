"""The program as data: sizes, types, nodes, and how to check, print and run them."""
