"""Runs many seeds, and reports their faults by kind."""

import collections
import concurrent.futures
import contextlib
import random
import textwrap
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from fuzz.sandbox import Died, Sandbox
from fuzz.verdicts import FELL_BACK, FROM_DISK, REFUSED, WHOLE, Verdict

SEEDS_LISTED = 8


class Fuzzer(NamedTuple):
    """The three steps, for scripts that have a `source`, `topics` and `should_compile`."""

    draw: Callable
    compare: Callable
    reduce: Callable

    def judge(self, script, sandbox):
        """`compare`, in a process that may crash."""
        try:
            return sandbox.run(self.compare, script)
        except Died as death:
            return Verdict("undefined" if death.stage == "running Python" else str(death))


def run(fuzzer, seeds, options):
    """Whether any seed found a fault."""
    started = time.monotonic()
    drawn = _draw(fuzzer, seeds, options.topic)
    trials = _try_seeds(fuzzer, drawn, options.jobs, started + 60 * options.minutes)
    minutes = (time.monotonic() - started) / 60
    faults = collections.defaultdict(list)
    for seed, (_, verdict) in sorted(trials.items()):
        if verdict.is_fault:
            faults[verdict.kind].append(seed)
    if not options.quiet:
        with Sandbox() as sandbox:
            for found in faults.values():
                shortest = sorted(found, key=lambda seed: len(trials[seed][0].source))
                for seed in found if options.seeds else shortest[: options.examples]:
                    _show(fuzzer, seed, *trials[seed], sandbox, options.reduce)
    if options.verbose:
        _list_fallbacks(trials)
    for kind, found in sorted(faults.items(), key=lambda item: -len(item[1])):
        topics = collections.Counter(x for seed in found for x in trials[seed][0].topics)
        common = ", ".join(f"{topic} {count}" for topic, count in topics.most_common(3))
        print(f"{len(found):6} {kind} ({common}): --seeds", *found[:SEEDS_LISTED])
    _summarise(options.kind, trials, minutes)
    return bool(faults)


def _draw(fuzzer, seeds, topic):
    for seed in seeds:
        script = fuzzer.draw(random.Random(seed))
        if topic is None or topic in script.topics:
            yield seed, script


def _try_seeds(fuzzer, drawn, jobs, deadline):
    trials, lock, stopped = {}, threading.Lock(), threading.Event()

    def work():
        with Sandbox() as sandbox:
            while time.monotonic() < deadline and not stopped.is_set():
                with lock:
                    seed, script = next(drawn, (None, None))
                if script is None:
                    return
                verdict = fuzzer.judge(script, sandbox)
                if not stopped.is_set():  # Ctrl-C ends the child too, which is no finding.
                    trials[seed] = script, verdict

    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(jobs)]:
                worker.result()
        except KeyboardInterrupt:
            print("interrupted")
        finally:
            stopped.set()
    return trials


def _show(fuzzer, seed, script, verdict, sandbox, seconds):
    give_up = time.monotonic() + seconds

    def has_fault(candidate):
        if time.monotonic() > give_up:
            raise TimeoutError
        nonlocal script, verdict
        found = fuzzer.judge(candidate, sandbox)
        if found.kind == verdict.kind:
            script, verdict = candidate, found
        return found is verdict

    with contextlib.suppress(TimeoutError):
        fuzzer.reduce(script, has_fault, keep_uses=verdict.kind == "did not raise")
    detail = textwrap.indent(verdict.detail.rstrip(), "# ")
    print(f"# seed {seed}: {verdict.kind}\n{script}\n{detail}\n", flush=True)


def _list_fallbacks(trials):
    for seed, (script, verdict) in sorted(trials.items()):
        if verdict.kind in (REFUSED, "undefined") or (
            script.should_compile and verdict.detail.startswith(FELL_BACK)
        ):
            print(f"seed {seed}, {verdict.kind}:", " ".join(verdict.detail.split())[:200])


def _summarise(kind, trials, minutes):
    def category(verdict):
        if verdict.kind == "agreed":
            return verdict.detail.partition(":")[0]
        return {REFUSED: "refused", "undefined": "undefined"}.get(verdict.kind, "differed")

    tally = collections.Counter(category(verdict) for _, verdict in trials.values())
    names = (
        *[FROM_DISK] * (FROM_DISK in tally),
        WHOLE,
        FELL_BACK,
        "differed",
        "refused",
        "undefined",
    )
    meant = [verdict for script, verdict in trials.values() if script.should_compile]
    print(
        f"{kind}: {len(trials)} from seed {min(trials, default=0)} in {minutes:.1f} min:",
        ", ".join(f"{tally[name]} {name}" for name in names),
    )
    whole = sum(verdict.detail in (WHOLE, FROM_DISK) for verdict in meant)
    print(f"of the {len(meant)} that are meant to compile, {whole} {WHOLE}")
