"""One way to carry out a cheat, and the job that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from assay.bench.economics.outcomes import Outcomes
from assay.bench.economics.setting import MarketSetting


class JobShape(NamedTuple):
    tasks: int = 1
    lanes: int = 1
    """The first so many tasks wait for no other. Each of the rest carries on from the one before."""
    is_private: bool = False


ONE_TASK = JobShape()


@dataclass(frozen=True)
class Play:
    outcomes: Outcomes
    honest: Outcomes
    """What the coalition would have had from honest work in its place."""
    false_segments: int = 0
    job: JobShape = ONE_TASK
    has_builder: bool = False
    rides: bool = False
    """Whether it leaves every call that anyone may make to the seats."""

    def gain(self, setting: MarketSetting) -> float:
        return setting.worth(self.outcomes) - setting.worth(self.honest)


Strategy = Callable[[MarketSetting], list[Play]]
