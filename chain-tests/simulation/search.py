"""Searches for a coalition's best genome by mutation and selection, and then scores the best again on fresh seeds."""

import itertools
import math
import random as randomness
import statistics
from typing import NamedTuple

from simulation.coalition import GENES
from simulation.play import Play, Score
from simulation.runner import fresh_chain

DEPARTURES = [(name, choice) for name, choices in GENES.items() for choice in choices[1:]]
"""Every choice but the honest ones."""

_FIRST_FRESH_SEED = 1 << 32
_NEWCOMERS = 0.3
_NEWCOMERS_GENES = 10
_FOUNDERS = 6
_CROSSING = 0.25
_REVERSION = 0.15


class Estimate(NamedTuple):
    genome: dict
    mean: float
    standard_error: float

    def __str__(self):
        return f"{self.mean:+7.2f} ± {self.standard_error:.2f}  {self.genome or 'honest'}"


class Search:
    def __init__(self, network, seed, is_weak=False, log=lambda _: None):
        self._network, self._random, self._is_weak, self._log = network, randomness.Random(seed), is_weak, log
        self._seeds = itertools.count(self._random.getrandbits(31))
        self._fresh_seeds = itertools.count(_FIRST_FRESH_SEED + self._random.getrandbits(31))
        self._best = {}
        """For each way that a play has gone, the best genome and its fitness. So rare kinds of cheat are bred too."""
        self._profits = []
        self.plays, self.genomes, self.choices_tried = 0, 0, set()
        self.harms = []
        """Each genome by which an honest party lost anything, with its seed and the loss."""

    def explore(self, genomes):
        for _ in range(genomes):
            genome = self._offspring()
            found = self.score(genome, next(self._seeds))
            fitness = found.profit + found.harm.total()
            self.genomes += 1
            self._profits.append((found.profit, genome))
            self.choices_tried.update(genome.items())
            if fitness > self._best.get(found.happenings, (-math.inf,))[0]:
                self._best[found.happenings] = fitness, genome
                self._log(f"{self.plays:5} plays: {fitness:+7.2f}  {genome}")

    def finalists(self, count, seeds):
        """Chance wins searches, so the best are sifted on a few new seeds, and only others give their figures."""
        # The fittest may owe that to harm alone, so the most profitable are sifted beside them.
        rankings = (sorted(each, key=lambda each: -each[0]) for each in (self._best.values(), self._profits))
        leaders = {str(genome): genome for ranking in rankings for _, genome in ranking[: 2 * count]}
        sifted = sorted(leaders.values(), key=lambda genome: -self.estimate(genome, max(seeds // 6, 2)).mean)
        return sorted((self.estimate(genome, seeds) for genome in sifted[:count]), key=lambda each: -each.mean)

    def estimate(self, genome, seeds):
        profits = [self.score(genome, next(self._fresh_seeds)).profit for _ in range(seeds)]
        return Estimate(genome, statistics.fmean(profits), statistics.stdev(profits) / math.sqrt(seeds))

    def score(self, genome, seed):
        """An unbiased estimate of the profit: a play in which no false claim is audited, and one in which one is."""
        spared, false_claims, chance = self._play(genome, seed, None)
        if not false_claims:
            return spared
        first_chances = [(1 - chance) ** each * chance for each in range(false_claims)]
        (first,) = randomness.Random(seed).choices(range(false_claims), first_chances)
        audited, weight = self._play(genome, seed, first)[0], sum(first_chances)
        profit = (1 - weight) * spared.profit + weight * audited.profit
        return Score(profit, spared.harm | audited.harm, spared.happenings)

    def _play(self, genome, seed, first_audited):
        with fresh_chain(self._network) as folder:
            try:
                play = Play(self._network, folder, seed, lambda _: None, genome, self._is_weak, first_audited)
                play.run()
                found = play.score()
            except Exception as error:
                error.add_note(f"in the play of seed {seed}, {first_audited=}, {genome}")
                raise
        self.plays += 1
        if found.harm:
            self.harms.append((genome, seed, dict(found.harm)))
            self._log(f"honest parties lost {dict(found.harm)} in seed {seed}, {first_audited=}, to {genome}")
        return found, play.false_claims, play.audit_chance

    def _offspring(self):
        random = self._random
        if len(self._best) < _FOUNDERS or random.random() < _NEWCOMERS:
            genome, changes = {}, random.randint(1, _NEWCOMERS_GENES)
        else:
            inherited = self._parent() | (self._parent() if random.random() < _CROSSING else {})
            # Genes that do nothing would pile up, and each makes the next mutation more likely to cost a bond.
            genome = {name: choice for name, choice in inherited.items() if random.random() > _REVERSION}
            changes = random.randint(1, 3)
        genome.update(random.sample(DEPARTURES, changes))
        return {name: genome[name] for name in GENES if name in genome}

    def _parent(self):
        return max(self._random.choices(list(self._best.values()), k=3), key=lambda each: each[0])[1]


def is_profitable(found, honest):
    """Whether it beats both working honestly and staying out, by more than three standard errors."""
    bar, its_error = (honest.mean, honest.standard_error) if honest.mean > 0 else (0, 0)
    return found.mean - bar > 3 * math.hypot(found.standard_error, its_error)
