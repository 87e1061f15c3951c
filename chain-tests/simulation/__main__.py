"""From chain-tests: python -m simulation FIRST [LAST] [--trace], or python -m simulation --search [SEED]"""

import argparse
import sys
import time
from collections import Counter
from functools import partial

from simulation.runner import private_network, simulator
from simulation.search import DEPARTURES, Search, is_profitable

_HARMS_SHOWN = 5


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description="Runs seeds, or searches for cheats.")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed, or the search's")
    parser.add_argument("last", type=int, nargs="?", help="included; the first by default")
    parser.add_argument("--trace", action="store_true", help="print every call, event and fault, or each new best")
    group = parser.add_argument_group("the search")
    group.add_argument("--search", action="store_true", help="breed coalitions for profit and for harm")
    group.add_argument("--genomes", type=int, default=400, help="how many to try (%(default)s)")
    group.add_argument("--finalists", type=int, default=4, help="how many to score again (%(default)s)")
    group.add_argument("--rescores", type=int, default=24, help="on how many fresh seeds (%(default)s)")
    group.add_argument("--weak", action="store_true", help="use the least stakes that nodes accept, so cheats pay")
    options = parser.parse_args()
    if options.search:
        if min(options.genomes, options.finalists) < 1 or options.rescores < 2:
            parser.error("a search needs a genome, a finalist and two rescores at least")
        return search(options)
    seeds = range(options.first, 1 + (options.first if options.last is None else options.last))
    if not seeds:
        parser.error("the last seed comes before the first")
    return run_seeds(seeds, options.trace)


def run_seeds(seeds, is_traced):
    counts, failed, started = Counter(), [], time.monotonic()
    with simulator() as run:
        for seed in seeds:
            result = run(seed, print) if is_traced else run(seed)
            counts += result.counts
            if result.failure:
                failed.append(seed)
                print(result.failure, flush=True)
            if is_traced:
                print(f"seed {seed} ends in block {result.last_block.hex()}")
            elif seed % 100 == 99:
                print(f"up to seed {seed}: {len(failed)} failed, {time.monotonic() - started:.0f} s", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")
    print(f"{len(seeds):,} seeds in {time.monotonic() - started:.0f} s. Failed: {failed or 'none'}")
    return bool(failed)


def search(options):
    started, log = time.monotonic(), partial(print, flush=True) if options.trace else lambda _: None
    with private_network() as network:
        found = Search(network, options.first, options.weak, log)
        found.explore(options.genomes)
        finalists = found.finalists(options.finalists, options.rescores)
        honest = found.estimate({}, options.rescores)
    print(f"Mean profit in prices on {options.rescores} fresh seeds, with its standard error:")
    print(honest, *finalists, sep="\n")
    for genome, seed, harm in found.harms[:_HARMS_SHOWN]:
        print(f"Honest parties lost {harm} in seed {seed} to {genome}")
    cheats = sum(is_profitable(each, honest) for each in finalists)
    print(f"{found.genomes:,} genomes tried {len(found.choices_tried)} of {len(DEPARTURES)} departures from honesty.")
    print(f"{found.plays:,} plays in {time.monotonic() - started:.0f} s.", end=" ")
    print(f"Finalists that profit: {cheats}. Plays in which honest parties lost: {len(found.harms)}.")
    return bool(cheats or found.harms)


sys.exit(main())
