"""`to.function`: what happens between a call and its compiled program.

Start at `function.py`, which holds the decorator, and go on to `dispatch/dispatcher.py`. A call
enters a generated stub, which tries the fast path of each cached trace. If none takes it, the
dispatcher matches the arguments, finds or makes a trace, and runs that, or else falls back to
Python. Each line below imports only from the lines after it:

    transient, subroutines   maps and derivatives outside `function`; functions for programs to call
    internal                 how other folders make and look into a `Function`
    function                 the decorator, `Function` and `ConcreteFunction`
    exporting, loaded        a function's traces as plain data, and a function made from that
    dispatch/                the stub, the dispatcher and its cache
    tracing/, fallback/      making a cache entry; running as Python, with regions compiled
    persistence/             the trace cache on disk
    execution/               a cache entry, its generated fast path, and the delivery of results
    requests                 what a body is to be traced for
    arguments/               flattening, converting and matching
    compiled                 the base class of decorated and loaded functions
    traces, specs, options   plain data, beside the helpers `codegen`, `pickling` and `stats`
"""
