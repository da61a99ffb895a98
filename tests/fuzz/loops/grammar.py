"""What random loop nests are made of. A hole that appears twice is filled once.

| hole | filling |
| --- | --- |
| `e`, `v` | any expression, and one that has the outputs' `dtype` |
| `input`, `whole`, `rare` | an element of an input, of an integer one, and of one with few zeros |
| `x`, `real` | an element of an input, or in a dependent nest maybe of an output; its real part |
| `b`, `mask` | a condition, and an element of a boolean input |
| `own`, `flag`, `tally` | what only this iteration writes: a number, a bool, an integer |
| `part` | an element that only some of the loops choose |
| `any`, `bin` | an element of an output at any index, and at one that is read from an array |
| `row`, `line` | a row that only this iteration writes, and one of that length to read |
| `lines` | a row of that length in an output, at any index |
| `sum`, `best`, `count`, `at`, `found` | scalars that are set before some loop and kept after it |
| `t`, `scratch`, `kept` | a new name, a scratch array's length, and one that iterations share |
| `i`, `n`, `all`, `packed` | a loop's variable, its size, and an input and an output of that size |
| others | one of the `WORDS` of that name |

Every number is whole, so that no order of sums changes a bit.
"""

import textwrap

from fuzz.grammar import table


def _blocks(text):
    return textwrap.dedent(text).strip().split("\n\n")


DTYPES = [
    each.split()
    for each in table("""
    float64 float64 ; float64 float64 ; float64 float64 ; float64 float64 ; float64 float64
    float32 float32 ; float32 float32 ; float32 float64 ; int64 int64 ; int64 int64 ; int64 float64
    int32 int32 ; int32 int64 ; uint8 uint8 ; uint8 int64 ; uint8 float64 ; complex128 complex128
""")
]
"""Those of the inputs and of the outputs."""
WORDS = {
    "c": table("1 ; 2 ; 2 ; 3 ; 4"),
    "op": table("+ ; + ; -"),
    "order": table("< ; <= ; > ; >= ; > ; < ; == ; !="),
    "beats": table("< ; <= ; > ; >="),
    "extreme": table("max ; min ; max ; min ; np.maximum ; np.minimum"),
    "d": table("+ 1 ; - 1 ; + 2 ; - 3 ; + 8 ; - 16 ; + k ; - k"),
}
EXPRESSIONS = table("""
    {x} ; {x} ; {x} ; {x} {op} {x2} ; {x} {op} {x2} ; {x} * {input} ; {x} * {input} ; {x} {op} {c}
    {c} * {x} ; {x} + {i} ; {x} * {input} {op} {x2} ; ({x} if {b} else {x2}) ; {x} * {mask}
""")
REAL_EXPRESSIONS = table("""
    abs({x} - {x2}) ; {extreme}({x}, {x2}) ; ({x} + {x2}) % 5 ; {x} // {c}
""")
CONDITIONS = table("""
    {real} {order} {c} ; {real} {order} {c} ; {real} {order} {real2} ; {mask} ; not {mask}
    {i} % {c} == 0 ; {i} {order} {i2} ; {i} != k ; {mask} and {real} > 1 ; {real} < 1 or {mask}
""")
INDICES = table("""
    ({i} {d}) % {n} ; ({i} {d}) % {n} ; min(max({i} {d}, 0), {n} - 1) ; min({i} + 1, {n} - 1)
    0 ; -1 ; {n} // 2 ; k % {n} ; {i} * 2 % {n} ; ({i} + {i2}) % {n}
""")
"""For an axis of size `n`, from loops of any size."""
OWN_INDICES = table("{n} - 1 - {i} ; -1 - {i} ; {i} - {n} ; {i} - 1 ; ({i} {d}) % {n}")
"""No two values of `i` give the same element."""

STORES = table("""
    {own} = {e} ; {own} = {e} ; {own} = {e} ; {own} {op}= {e} ; {own} = {own} * {c} + {e}
    {part} += {e} ; {part} {op}= {x} * {input} ; {flag} = {b}
""")
STATEMENTS = table("""
    {sum} += {e} ; {sum} {op}= {x} * {input} ; {count} += {b} ; {best} = {v} ; {bin} += {e}
    {bin} += 1 ; {found} = {found} or {b} ; {row} = {line} {op} {line2} ; {row} += {x} * {line}
    {own} = np.dot({line}, {line2}) ; {own} = {line}.sum() ; {sum} += ({line} * {line2}).sum()
    {own} = {all}[:{i}].sum() ; {own} = {all}[{i}:{i} + {c}].sum() ; {row}[1:] = {line}[:-1]
    {own} = np.dot({all}[:{i}], {all2}[:{i}])
""") + _blocks("""
    if {b}:
        {own} = {e}

    if {b}:
        {own} = {e}
    else:
        {own} {op}= {e2}

    if {b}:
        {sum} += {e}
        {count} += 1

    if {b}:
        {best} = {v}
        {at} = {i}

    if 0 <= {i} {d} < {n}:
        {own} += {all}[{i} {d}]

    if {i} {d} >= 0 and {i} {d} < {n}:
        {sum} += {all}[{i} {d}] * {x}

    {t} = {e}
    {own} = {t} * {input} + {t}

    {t} = {v}
    if {b}:
        {t} = {v2}
    {own} = {t}

    {t} = {whole}
    {t2} = 0
    while {t} > 1 and {t2} < 12:
        {t} = {t} // 2 if {t} % 2 == 0 else 3 * {t} + 1
        {t2} += 1
    {tally} = {t2}

    {t} = {i}
    while {t} < {n} and {all}[{t}] != {c}:
        {t} += 1
    {tally} = {t}

    {t} = {whole}
    while True:
        {own} += {x}
        {t} -= {c}
        if {t} < 0:
            break

    {t} = np.zeros({scratch}, {dtype})
    {t}[{whole} % len({t})] = {e}
    {t}[0] += {x}
    {own} = {t}[-1] + {t}[{i} % len({t})]

    {t} = np.empty({scratch}, {dtype})
    for {t2} in range(len({t})):
        {t}[{t2}] = {x} * ({t2} % 3)
    {own} = {t}.sum()
""")
REAL_STATEMENTS = table("""
    {best} = {extreme}({best}, {v}) ; {part} = {extreme}({part}, {v}) ; {own} = {line}.max()
    {tally} = np.argmin({line})
""") + _blocks("""
    {t} = {v}
    if {t} {beats} {best}:
        {best} = {t}
        {at} = {i}

    if {x} {beats} {best}:
        {best} = {dtype}({x})

    if {x} {beats} {part}:
        {part} = {x}
""")
DEPENDENT_STATEMENTS = table("""
    {any} = {e} ; {any} {op}= {e} ; {bin} = {e} ; {part} = {e} ; {own}, {any} = {any}, {own}
    {sum} = {v} - {sum} ; {row} {op}= {lines} ; {lines} = {line} ; {part} = {e} - {part}
    {own} = np.dot({lines}, {line}) % 7 ; {row} = {lines}[::-1]
""") + _blocks("""
    {sum} += {e}
    {own} = {sum}

    {own} = {best}
    {best} = {v}

    if {b}:
        {best} = {v}
    {own} = {best}

    {own} = {e}
    {any} += {c}

    {own} = {e}
    {sum} += {any}

    if {b}:
        {packed}[{count} % {n}] = {e}
        {count} += 1

    {bin} += 1
    {own} = {bin}

    {kept}[{i} % len({kept})] += {x}
    {own} = {kept}[0]

    {kept}[0] = {e}
    {own} = {kept}[0] + {kept}[-1]

    if 0 <= {i} {d} < {n}:
        {packed}[{i}] = {packed}[{i} {d}] + {x}
""")
EXITS = table("continue ; continue ; break ; break ; return RESULTS")
FAILURES = {
    "ValueError": table("""
        {sum} += int(math.sqrt({rare} - 1)) ; {own} += math.floor(math.sqrt({rare} - 1))
    """),
    "ZeroDivisionError": table("""
        {count} += 60 // int({rare}) ; {tally} += 7 % ({i} - k - 9) ; {tally} += 9 // int({rare})
    """),
    "IndexError": table("""
        {own} += {all}[{i} + k] ; {sum} += {all}[{i} * 2] ; {packed}[{i} + 1] += {x}
        {own} += {all}[{i} + {n} * ({rare} == 0)] ; {packed}[{i} - 2 * {n} * ({rare} == 0)] += 1
    """),
}
"""Each adds to something that is kept, since work that nothing uses need not raise."""
