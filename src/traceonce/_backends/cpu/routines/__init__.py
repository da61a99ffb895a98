"""Ops that do not fuse."""
