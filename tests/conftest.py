import os

# Tests neither fill the user's cache nor depend on what it holds.
os.environ["TRACEONCE_CACHE_DIR"] = ""
