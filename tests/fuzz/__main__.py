"""`python -m fuzz KIND`, with `tests` on the path. A seed always makes the same case."""

import argparse
import collections
import functools
import itertools
import os
import random
import sys
import time

from fuzz import campaign, differential, files, programs, reduction
from fuzz.loops import differential as loops_differential
from fuzz.loops import nests
from fuzz.loops import reduction as loops_reduction
from fuzz.python import differential as python_differential
from fuzz.python import processes, scripts
from fuzz.python import reduction as python_reduction
from fuzz.sandbox import Sandbox


def try_program(seed, sandbox, options):
    rng = random.Random(seed)
    case = programs.draw_case(rng)
    judge = functools.partial(differential.judge, sandbox=sandbox, device=options.device)
    for mode in ("interpreted", rng.choice(["compiled", *differential.MODES[1:]])):
        verdict = judge(case, mode)
        if verdict.kind != "agreed":
            break
    if verdict.kind == "refused" and options.verbose:
        print(f"seed {seed}, {mode}: refused {verdict.detail}", flush=True)
    if not verdict.is_fault:
        return verdict.kind
    give_up = time.monotonic() + options.reduce

    def has_fault(case):
        in_time = time.monotonic() < give_up
        return in_time and judge(case, mode).kind == verdict.kind

    case = reduction.reduce(case, has_fault)
    detail = judge(case, mode).detail
    print(f"\nseed {seed}, {mode}: {verdict.kind}\n{case}\n{detail}", flush=True)
    return "fault"


def try_file(seed, sandbox, options):
    verdict = files.judge(options.kind, seed, sandbox)
    if verdict.is_fault or (options.verbose and verdict.kind in ("raised", "undefined")):
        print(f"seed {seed}: {verdict.kind}: {verdict.detail}", flush=True)
    return "fault" if verdict.is_fault else verdict.kind


FUZZERS = {"programs": try_program, "files": try_file, "savedmodels": try_file}
CAMPAIGNS = {
    "python": campaign.Fuzzer(
        scripts.draw_script, python_differential.compare, python_reduction.reduce
    ),
    "cache": processes.CacheFuzzer(scripts.draw_script, None, python_reduction.reduce),
    "loops": campaign.Fuzzer(nests.draw_nest, loops_differential.compare, loops_reduction.reduce),
}


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("kind", choices=[*FUZZERS, *CAMPAIGNS])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument("--count", type=int, help="stop after this many seeds")
    parser.add_argument("--reduce", type=float, default=60, help="seconds to shrink each fault")
    parser.add_argument("--verbose", action="store_true", help="print refusals too")
    parser.add_argument("--device", default="cpu", help="for the kinds `programs` and `loops`")
    group = parser.add_argument_group("for the kinds `python`, `cache` and `loops`")
    group.add_argument("--jobs", type=int, default=1, help="how many processes")
    group.add_argument("--examples", type=int, default=1, help="faults to show of each kind")
    group.add_argument("--topic", help="skip the seeds without it")
    group.add_argument("--quiet", action="store_true", help="print only the summary")
    options = parser.parse_args()
    os.environ["TRACEONCE_CACHE_DIR"] = ""
    seeds = options.seeds or itertools.islice(itertools.count(options.start), options.count)
    if fuzzer := CAMPAIGNS.get(options.kind):
        if options.kind == "loops":
            compare = functools.partial(fuzzer.compare, device=options.device)
            fuzzer = fuzzer._replace(compare=compare)
        return campaign.run(fuzzer, seeds, options)
    started, tally = time.monotonic(), collections.Counter()
    with Sandbox() as sandbox:
        for seed in seeds:
            tally[FUZZERS[options.kind](seed, sandbox, options)] += 1
            if (minutes := (time.monotonic() - started) / 60) > options.minutes:
                break
    print(f"{options.kind}: {tally.total()} up to seed {seed} in {minutes:.1f} min: {dict(tally)}")
    return bool(tally["fault"])


if __name__ == "__main__":
    sys.exit(main())
