"""What random programs are made of. A hole's first letter says what fills it.

| hole | filling |
| --- | --- |
| `x` | any expression |
| `f`, `i`, `b` | a floating, integer or boolean expression |
| `v`, `w` | an array variable; `w` is written to |
| `p` | integer positions along the first axis of `v` or `w` |
| `n` | a size |
| `s` | a basic index |
| others | one of the `WORDS` of that name |

A hole that appears twice is filled once.
"""


def table(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


DTYPES = table("""
    float64 ; float64 ; float64 ; float32 ; float32 ; float32 ; int64 ; int64 ; int32 ; bool ; int8
    uint8 ; int16 ; uint16 ; uint32 ; uint64 ; float16 ; complex128 ; complex64
""")
WORDS = {
    "axis": table("0 ; 0 ; -1 ; -1 ; 1 ; -2"),
    "axes": table(
        "None ; 0 ; -1 ; -1 ; 1 ; (0, 1) ; (0, -1) ; 0, keepdims=True ; -1, keepdims=True"
    ),
    "count": table("1 ; 2 ; 2 ; 3"),
    "offset": table("-2 ; -1 ; 0 ; 1 ; 2 ; 5"),
    "literal": table("0 ; 1 ; 2 ; -1 ; 3 ; 7 ; 0.5 ; -1.5 ; 2.0 ; 0.0 ; 1.0 ; True"),
    "dtype": [f"np.{name}" for name in DTYPES],
    "real": table("np.float64 ; np.float32"),
    "operator": table("+ ; + ; - ; * ; *"),
    "order": table("< ; <= ; > ; >= ; == ; !="),
    "logic": table("& ; | ; ^"),
    "total": table("sum ; sum ; sum ; mean ; max ; min"),
    "ufunc": table("add ; add ; maximum ; minimum ; multiply ; subtract"),
    "curve": table("sin ; cos ; tanh ; arctan ; arcsinh ; square ; negative ; abs"),
    "edge": table("'constant' ; 'edge' ; 'wrap' ; 'reflect'"),
    "mode": table("'full' ; 'same' ; 'valid'"),
    "triangle": table("tril ; triu"),
    "map": table("vectorized_map ; map_fn"),
}
INDICES = table("""
    : ; : ; : ; 1: ; :-1 ; ::-1 ; ::2 ; 1::2 ; 1:-1 ; -2: ; :2 ; ::-2 ; 3:0:-1 ; 0 ; -1 ; 1 ; None
    :{n} ; {n}: ; {n} // 2 ; ... ; :1
""")
SIZES = table("len({v}) ; {v}.shape[-1] ; len({v}) // 2 ; len({v}) - 1 ; {count} ; {count}")
POSITIONS = table("""
    {i} % len({v}) ; {i} % len({v}) - len({v}) ; np.argsort({x}, kind='stable') % len({v})
    np.arange(len({v}))[::-1] ; np.arange({n}) % len({v}) ; np.array([0, -1, 0])
    np.argmax({x}) % len({v})
""")
VIEWS = table("""
    {v}[{s}] ; {v}[{s}] ; {v}[{s}] ; {v}.T ; {v}.reshape(-1) ; {v}.ravel() ; {v}.swapaxes(0, {axis})
    {v}.reshape({v}.shape[::-1]) ; {v}.reshape(len({v}), -1) ; {v}[..., None] ; {v}[:, None] ; {v}
    np.flip({v}, {axis}) ; np.moveaxis({v}, 0, -1) ; {v}.copy() ; {v}.copy() ; {v}[{p}]
""")
SMOOTH = VIEWS + table("""
    ({x} {operator} {x2}) ; ({x} {operator} {x2}) ; ({x} {operator} {x2}) ; ({x} {operator} {x2})
    ({x} {operator} {x2}) ; ({x} {operator} {x2}) ; ({x} {operator} {x2}) ; ({x} {operator} {x2})
    ({x} {operator} {literal}) ; ({literal} {operator} {x}) ; ({x} * {x2} + {x3}) ; ({x} * {n})
    ({x}[..., None] {operator} {x2}) ; ({x}[:, None] {operator} {x2}) ; ({x} / (1 + abs({x2})))
    np.{curve}({x}) ; np.{curve}({x}) ; np.{curve}({x}) ; np.exp(-abs({f})) ; np.sqrt(1 + abs({x}))
    np.log1p(abs({f})) ; ({x} ** {count}) ; np.hypot({f}, 1) ; np.logaddexp({f}, {f2})
    ((1 + abs({f})) ** np.sin({f2})) ; np.{ufunc}({x}, {x2}) ; np.clip({x}, -1, {count})
    np.where({b}, {x}, {x2}) ; np.where({b}, {x}, {literal}) ; ({x} * {b}) ; ({x} {order} {x2})
    np.{total}({x}, axis={axes}) ; np.{total}({x}, axis={axes}) ; np.{total}({x}, axis={axes})
    np.{total}({x}) ; ({v} - {v}.{total}(axis={axis}, keepdims=True)) ; np.var({x}, axis={axes})
    np.prod(np.cos({x}), axis={axes}) ; np.sum({x}, axis={axes}, where={b})
    np.max({x}, axis={axes}, initial=0) ; np.cumsum({x}, axis={axis}) ; np.cumsum({x})
    np.cumprod(np.cos({x}), axis={axis}) ; np.maximum.accumulate({x}, axis={axis}) ; ({x} @ {x2})
    ({x}.T @ {x2}) ; ({x} @ {x2}.T) ; ({v} @ {v}.T) ; np.outer({x}, {x2})
    np.einsum('ij,kj->ik', {x}, {x2}) ; np.einsum('...i,...i->...', {x}, {x2}) ; np.trace({x})
    np.diagonal({x}, {offset}) ; np.diag({x}) ; np.{triangle}({x}, {offset})
    np.diff({x}, axis={axis}) ; np.concatenate([{x}, {x2}], axis={axis})
    np.concatenate([{v}[1:], {v}[:1]]) ; np.append({x}, {x2}) ; np.stack([{x}, {x2}], axis={axis})
    np.stack([{v}, {v} * 2, -{v}], axis={axis}) ; np.roll({x}, {offset}, axis={axis})
    np.roll({x}, {n}) ; np.repeat({x}, {count}, axis={axis}) ; np.tile({x}, {count})
    np.pad({x}, ({count}, 1), {edge}) ; np.broadcast_to({x}, {v}.shape) ; {x}[{s}] ; {x}[{s}]
    {x}[{s}] ; {x}.T ; {x}.reshape(-1) ; {x}.reshape(-1, {n}) ; {x}.reshape({v}.shape) ; {v}[{p}]
    {v}[{p}, {s}] ; {v}[{p}, {i} % {v}.shape[1]] ; {v}[..., {i} % {v}.shape[-1]] ; {v}[{b}]
    {v}[{v} > {literal}] ; {v}[{v} > {literal}].sum() ; {v}[:, {b}] ; np.sort({x}, axis={axis})
    np.take_along_axis({v}, np.argsort({x}, axis=-1, kind='stable'), -1)
    np.median({f}, axis={axis}) ; np.argmax({x}, axis={axis}) ; np.arange({n}) ; np.eye({n})
    np.ones({v}.shape) ; np.zeros_like({x}) ; np.full({n}, {x}) ; np.linspace(0, 1, {n})
    np.convolve({x}, {x2}, {mode})
    np.lib.stride_tricks.sliding_window_view({x}, {count}, axis={axis})
    np.bincount({p}, {f}, len({v})) ; np.linalg.solve({v} @ {v}.T + 9 * np.eye(len({v})), {f})
    np.fft.fft({f}, axis={axis}).real ; np.linalg.norm(1 + abs({f}), axis={axis})
""")
ROUGH = table("""
    {i}.astype({dtype}) ; {i}.astype({dtype}) ; {b}.astype({dtype}) ; {f}.astype({real})
    np.clip(np.nan_to_num({f}), 0, 100).astype({dtype}) ; np.sum({i}, axis={axes}, dtype={dtype})
    ({i} // {i2}) ; ({i} % {i2}) ; ({x} // {count}) ; ({x} % {count}) ; ({i} / {i2})
    ({x} / {count}) ; ({i} {logic} {i2}) ; ({b} {logic} {b2}) ; (~{i}) ; (~{b}) ; ({i} << {count})
    ({i} >> ({i2} & 7)) ; ({i} * 1000003) ; ({i} * 77) ; ({i} {order} {i2}) ; ({i} {order} -1)
    np.gcd({i}, {i2}) ; np.floor({f}) ; np.rint({f}) ; np.ceil({f}) ; np.sign({x}) ; np.isnan({x})
    np.fmax({x}, {x2}) ; np.sqrt({x}) ; np.log({f}) ; np.nansum({x}, axis={axes})
    np.fmod({x}, {count}) ; np.conj({x}) ; np.real({x}) ; np.imag({x}) ; ({f} * 1j)
    np.any({b}, axis={axes}) ; np.all({b}, axis={axes}) ; np.count_nonzero({x}, axis={axes})
    np.argmin({x}) ; np.flatnonzero({b}) ; np.unique({i}) ; np.prod({i}, axis={axes})
    np.bitwise_xor.reduce({i}, axis={axis}) ; np.isin({i}, {i2})
    np.searchsorted(np.sort({x}, axis=None), {x2}) ; np.select([{b}, {b2}], [{x}, {x2}])
    np.repeat({v}, ({i} % 3).astype(int), axis=0) ; np.take({x}, {i}, mode='clip')
    np.delete({x}, {offset})
""")
WRITES = table("""
    {w}[{s}] = {x} ; {w}[{s}] = {x} ; {w}[{s}] {operator}= {x} ; {w}[{s}] = {literal}
    {w} {operator}= {x} ; {w}[{s}] = {w}[{s2}] ; {w}[{s}] += {w}[{s2}]
    {w}[1:] = {w}[:-1] {operator} {x} ; {w}[...] = {w}[::-1] ; {w}[:-1] {operator}= {w}[1:]
    {w}[...] = {x} ; {w}[{b}] = {literal} ; {w}[{b}] = {x}
    {w}[{w} > {literal}] {operator}= {literal2} ; {w}[{p}] = {x} ; {w}[{p}] += {x}
    {w}[{p}, {s}] = {x} ; np.{ufunc}.at({w}, {p}, {x}) ; np.{ufunc}({x}, {x2}, out={w})
    np.copyto({w}, np.copy({x}), where={b}) ; np.{ufunc}({w}, {x}, out={w}, where={b})
    np.cumsum({w}, axis={axis}, out={w}) ; {w}.sort(axis={axis}) ; {w}[0], {w}[-1] = {w}[-1], {w}[0]
    np.fill_diagonal({w}, {literal}) ; {w}.T[{s}] = {x}
""")
WRITES_AT_COUNTER = table("""
    {w}[{j} % len({w})] {operator}= {x} ; {w}[{j} % len({w})] = {w}[({j} - 1) % len({w})] + {x}
    {w}[..., {j} % {w}.shape[-1]] = {x} ; {w}[:{j}] {operator}= {literal}
""")
READS_AT_COUNTER = table("""
    {v}[{j} % len({v})] ; {v}[..., {j} % {v}.shape[-1]] ; {v}[:{j}].sum(axis=0) ; ({x} * {j})
    {v}[{j}:{j} + 2].sum()
""")
TESTS = table("""
    np.sum({x}) > {literal} ; np.any({b}) ; np.all({b}) ; {v}.ravel()[0] > {literal} ; {n} > 3
    np.count_nonzero({b}) % 2 == 0
""")
