"""Works out a job's deadlines and checkpoints from the hardware that it asks of nodes."""

import math
from collections.abc import Iterable, Sequence

from assay_engine.validation import signature_bytes
from assay_node.risk_policy import MARGIN_S, OUTAGE_S
from assay_protocol.computation import Stages
from assay_protocol.hardware import Hardware
from assay_protocol.plan import MAX_SEGMENTS
from assay_protocol.pricing import Demand, units_of

LEAST_WINDOW_S = 2 * OUTAGE_S
"""No period in a job's terms is shorter."""
LEAST_SEGMENT_STEPS = 16
_LEAST_TASK_S = 1800
# A node that only just met the job's figures, and has slowed since, must still find that it can see the job through.
_HEADROOM = 1.5
# At the stated speed. A node may be twenty times as quick, and must hash and store that much more.
_MOST_CHECKPOINT_BYTES_PER_SECOND = 2.5e6


def duration_for(demand: Demand, hardware: Hardware) -> int:
    """Returns the seconds that a solver has for a task."""
    return max(_LEAST_TASK_S, math.ceil(_HEADROOM * hardware.paced.task_s(demand)) + MARGIN_S) + OUTAGE_S


def window_for(demands: Iterable[Demand], hardware: Hardware) -> int:
    """Returns the challenge window, and the time for an audit, of a job whose tasks have these demands."""
    task_s = math.ceil(_HEADROOM * max(map(hardware.paced.task_s, demands)))
    return max(LEAST_WINDOW_S, 2 * (task_s + MARGIN_S) + OUTAGE_S)


def clock_for(demands: Iterable[Demand], hardware: Hardware) -> int:
    """Returns each side's seconds in a dispute."""
    dispute_s = math.ceil(_HEADROOM * max(map(hardware.paced.dispute_s, demands)))
    return max(LEAST_WINDOW_S, dispute_s + MARGIN_S + OUTAGE_S)


def longest_period_for(demands: Sequence[Demand], hardware: Hardware) -> int:
    return max(window_for(demands, hardware), clock_for(demands, hardware))


def work_in_window(demands: Iterable[Demand], hardware: Hardware) -> int:
    """Returns the work that a lane does in one challenge window at the stated speed. A quicker node does more."""
    return int(window_for(demands, hardware) * hardware.paced.speed)


def segments_for(stages: Stages, hardware: Hardware) -> int:
    checkpoint_bytes = max(signature_bytes(program.result_signature) for program, _ in stages)
    seconds = units_of(stages) / hardware.paced.speed
    affordable = affordable_segments(seconds, checkpoint_bytes, hardware.bytes_per_second)
    return max(1, min(affordable, sum(steps for _, steps in stages) // LEAST_SEGMENT_STEPS, MAX_SEGMENTS))


def affordable_segments(seconds: float, checkpoint_bytes: float, link_bytes_per_second: float) -> int:
    """A checkpoint is worth its hashing and its disk only if fetching it is quicker than replaying its segment."""
    return int(seconds * min(link_bytes_per_second, _MOST_CHECKPOINT_BYTES_PER_SECOND) / checkpoint_bytes)
