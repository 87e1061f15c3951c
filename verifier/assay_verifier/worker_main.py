"""Starts the worker process of a verifier or a whistleblower."""

from assay_node.drift import MeasureDrift
from assay_node.keeping_requests import KEEPING_REQUESTS
from assay_node.lane_requests import Receive
from assay_node.replay_requests import IsServed, Mirror, Pick, Rebuild, Replay
from assay_node.worker_main import serve
from assay_node.worker_requests import CheckJob, Open, OpenBackend
from assay_verifier.screen import LooksHarmful

VERIFIER_REQUESTS = (
    OpenBackend,
    CheckJob,
    Replay,
    Open,
    Pick,
    IsServed,
    Rebuild,
    LooksHarmful,
    Mirror,
    Receive,
    MeasureDrift,
    *KEEPING_REQUESTS,
)

if __name__ == "__main__":
    serve(VERIFIER_REQUESTS)
