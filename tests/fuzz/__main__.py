"""Runs a campaign of random programs. Exits 1 if any is wrong or fails to build."""

import argparse
import sys
import time
from collections import Counter

from tests.fuzz.worker import Worker

_KINDS = {"right": "right", "split": "split", "wrong": "wrong", "failed": "failed", "xla": "XLA's"}


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("seeds", type=seeds, nargs="+", help="as 7, or 100:200")
    parser.add_argument(
        "--thorough",
        type=int,
        default=25,
        metavar="N",
        help="for seeds that N divides, also build the engine, force ops into the fallback and "
        "check ranges; an odd N meets all kinds of program (default: %(default)s)",
    )
    given = parser.parse_args(arguments)
    every, counts, start = [x for span in given.seeds for x in span], Counter(), time.monotonic()
    with Worker() as worker:
        for done, seed in enumerate(every, 1):
            kind, detail = worker.verdict(seed, thorough=seed % given.thorough == 0)
            counts[kind] += 1
            if kind != "right":
                print(f"seed {seed}: {_KINDS[kind]}: {detail}", flush=True)
            if done % 100 == 0 or done == len(every):
                tally = ", ".join(f"{counts[kind]} {name}" for kind, name in _KINDS.items())
                print(f"up to seed {seed}, {time.monotonic() - start:.0f} s: {tally}", flush=True)
    return int(counts["wrong"] + counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
