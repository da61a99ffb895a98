"""The generators of the support module: the native code that every program shares."""
