"""From chain-tests: python -m simulation FIRST [LAST] [--trace]"""

import argparse
import sys
import time
from collections import Counter

from simulation.runner import simulator


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description="Runs a range of seeds.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?", help="included; the first by default")
    parser.add_argument("--trace", action="store_true", help="print every call, event and fault")
    options = parser.parse_args()
    seeds = range(options.first, 1 + (options.first if options.last is None else options.last))
    if not seeds:
        parser.error("the last seed comes before the first")

    counts, failed, started = Counter(), [], time.monotonic()
    with simulator() as run:
        for seed in seeds:
            result = run(seed, print) if options.trace else run(seed)
            counts += result.counts
            if result.failure:
                failed.append(seed)
                print(result.failure, flush=True)
            if options.trace:
                print(f"seed {seed} ends in block {result.last_block.hex()}")
            elif seed % 100 == 99:
                print(f"up to seed {seed}: {len(failed)} failed, {time.monotonic() - started:.0f} s", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")
    print(f"{len(seeds):,} seeds in {time.monotonic() - started:.0f} s. Failed: {failed or 'none'}")
    return bool(failed)


sys.exit(main())
