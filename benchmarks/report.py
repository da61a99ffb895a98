"""The table and the chart. `results` maps each workload to its contenders' figures."""

import os
import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

from benchmarks.workload import OURS, Faster, Growth, Slower, Under

HEADER = "| workload | traceonce | peers (theirs ÷ ours) | target | met |\n" + "| --- " * 5 + "|"
START, END = "<!-- results: written by make bench -->", "<!-- end of results -->"
TIMES = "\N{MULTIPLICATION SIGN}"
PREFIXES = {"M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}


def rounded(number, digits):
    return f"{float(f'{number:.{digits}g}'):,.10g}"


def quantity(figure, unit):
    prefix = next((prefix for prefix, scale in PREFIXES.items() if figure >= scale), "")
    return f"{rounded(figure / PREFIXES[prefix], 3)} {prefix}{unit}"


def ratio(number):
    return rounded(number, 3) + TIMES


def speedups(figures):
    return {peer: figure / figures[OURS] for peer, figure in figures.items() if peer != OURS}


def verdict(workload, results):
    """The target in words, and whether it was met."""
    ours = results[workload][OURS]
    match workload.target:
        case Faster(times, tuple(peers)) if set(peers) <= results[workload].keys():
            best = min(results[workload][peer] for peer in peers)
            return f"{ratio(times)} the faster of {' and '.join(peers)}", best / ours >= times
        case Faster(times, peer) if peer in results[workload]:
            return f"{ratio(times)} {peer}", results[workload][peer] / ours >= times
        case Slower(fraction, seconds, peer):
            text = f"at most {fraction:.0%} and {quantity(seconds, 's')} slower than {peer}"
            return text, ours <= results[workload][peer] * (1 + fraction) + seconds
        case Under(limit):
            return f"under {quantity(limit, workload.measure.unit)}", ours < limit
        case Growth(times, smaller) if smaller in results:
            growth = ours / results[smaller][OURS]
            return f"at most {ratio(times)} `{smaller.name}`: is {ratio(growth)}", growth <= times
    return "", None


def row(workload, results):
    figures, unit = results[workload], workload.measure.unit
    peers = ", ".join(
        f"{peer} {quantity(figures[peer], unit)} ({ratio(speedup)})"
        for peer, speedup in speedups(figures).items()
    )
    target, met = verdict(workload, results)
    word = {True: "yes", False: "**no**", None: ""}[met]
    return f"| `{workload.name}` | {quantity(figures[OURS], unit)} | {peers} | {target} | {word} |"


def mean_of_programs(results):
    """A line with the geometric mean over each kind of ordinary program that ran."""
    lines = []
    for kind, target in (("program_", 1), ("nest_", 3)):
        if ran := [speedups(results[x])["Numba"] for x in results if x.name.startswith(kind)]:
            mean = ratio(statistics.geometric_mean(ran))
            line = f"The `{kind}*` rows are {mean} Numba by geometric mean."
            lines.append(f"\n{line} The target is {ratio(target)}.")
    return "".join(lines)


def machine():
    details = Path("/proc/cpuinfo")
    model = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    processor = model[1] if model else platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = ("NumPy", "llvmlite", "JAX", "Numba", "folx", "TensorFlow", "NumPyro", "stanli")
    versions = ", ".join(f"{name} {version(name.lower())}" for name in libraries)
    python = f"Python {platform.python_version()}"
    return f"Measured on {cores} cores of {processor}, {platform.system()}, {python}, {versions}."


def draw(results, path):
    import matplotlib
    from matplotlib.figure import Figure

    bars = {
        f"{workload.name}, against {peer}": speedup
        for workload, figures in results.items()
        if workload.measure.unit == "s"
        for peer, speedup in speedups(figures).items()
    }
    figure = Figure(figsize=(8, 0.9 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if speedup >= 1 else "tab:orange" for speedup in bars.values()]
    axes.barh(list(bars), [speedup - 1 for speedup in bars.values()], left=1, color=colours)
    for position, speedup in enumerate(bars.values()):
        axes.text(1.05 * max(speedup, 1), position, ratio(speedup), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="the peer's time ÷ traceonce's (above 1, traceonce is faster)")
    axes.set(xlim=(min(*bars.values(), 1) / 1.5, 2 * max(*bars.values(), 1)))
    axes.set(ylim=(len(bars) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(lambda value, _: ratio(value))
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(results, docs):
    draw(results, docs / "performance.svg")
    lines = [
        "![Speed against each peer](performance.svg)\n",
        HEADER,
        *(row(workload, results) for workload in results),
        mean_of_programs(results),
        f"\n{machine()}\n",
        "| workload | work |\n| --- | --- |",
        *(f"| `{workload.name}` | {workload.summary} |" for workload in results),
    ]
    page = docs / "performance.md"
    before, rest = page.read_text(encoding="utf-8").split(START)
    page.write_text("\n".join([before + START, *lines, END + rest.split(END)[1]]), encoding="utf-8")
