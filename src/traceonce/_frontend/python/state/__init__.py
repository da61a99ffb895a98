"""What conversion keeps for the length of one trace.

Start at `conversion.py`. Its `trace_local` lets any file keep a value of its own for each trace, as
`threading.local` does for each thread, and most such values live in the file that uses them. The
two that several folders share are here: `stack.py` has the statements that are being staged, and
`budget.py` limits unrolling.
"""
