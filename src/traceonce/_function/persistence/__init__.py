"""The trace cache on disk, by which a second process calls a function without tracing it.

Start at `store.py`. A guard holds live objects, so `probes` stores only where it looks, and another
process makes it anew from what it finds there. `fingerprints` decides whether that is the same as
before, and numbers the objects on the way. `encoding` writes all the rest as data, in which such a
number stands for an outer object. Whatever has no stable form keeps its trace off the disk.
"""
