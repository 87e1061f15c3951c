"""What each of the demo's nodes runs: an honest role, or a cheat wrapped round one."""

from typing import NamedTuple

from assay.cheats import roles
from assay.cheats.worker import FLIPPED_BIT, MODULE
from assay_node import solver
from assay_node.view import Decide
from assay_verifier import verifier, whistleblower


class Part(NamedTuple):
    decide: Decide
    worker: tuple[str, ...]
    plot: str = ""
    """What a cheat will do."""


PARTS = {
    "solver": Part(solver.decide, solver.WORKER),
    "verifier": Part(verifier.decide, verifier.WORKER),
    "whistleblower": Part(whistleblower.decide, verifier.WORKER),
    "flip": Part(solver.decide, (MODULE, "flip"), f"flip bit {FLIPPED_BIT} of one number in one gradient"),
    "skip": Part(roles.once(solver.decide), (MODULE, "skip"), "skip half of a task's steps"),
    "poison": Part(roles.once(solver.decide), (MODULE, "scale", "-4"), "turn an update round, and make it 4x larger"),
    "copy": Part(roles.copying(roles.once(solver.decide)), solver.WORKER, "claim another lane's update as its own"),
    "withhold": Part(roles.withholding(roles.once(solver.decide)), solver.WORKER, "claim a task, and serve no data"),
    "bad-merge": Part(roles.merging(roles.once(solver.decide)), (MODULE, "scale", "0.5"), "halve a merge's weights"),
    "lazy-verifier": Part(roles.rubber_stamping(verifier.decide), verifier.WORKER, "attest without replaying"),
}
