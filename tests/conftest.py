import os
import sys

# Tests neither fill the user's cache nor depend on what it holds.
os.environ["TRACEONCE_CACHE_DIR"] = ""

# The fuzzers' sandbox needs Linux's resource limits and signals.
collect_ignore = [] if sys.platform == "linux" else ["fuzz"]
