"""What each of the demo's nodes runs: an honest role, or a cheat wrapped round one."""

from typing import NamedTuple

from assay.devnet.cheats import roles
from assay.devnet.cheats.worker import FLIPPED_BIT, MODULE
from assay_node import solver
from assay_node.decision_inputs import Decide
from assay_verifier import verifier, whistleblower


class DemoRole(NamedTuple):
    decide: Decide
    worker: tuple[str, ...]
    plot: str = ""
    """What a cheat will do."""


PARTS = {
    "solver": DemoRole(solver.decide, solver.WORKER),
    "verifier": DemoRole(verifier.decide, verifier.WORKER),
    "whistleblower": DemoRole(whistleblower.decide, verifier.WORKER),
    "flip": DemoRole(solver.decide, (MODULE, "flip"), f"flip bit {FLIPPED_BIT} of one number in one gradient"),
    "skip": DemoRole(roles.once(solver.decide), (MODULE, "skip"), "skip half of a task's steps"),
    "poison": DemoRole(
        roles.once(solver.decide), (MODULE, "scale", "-4"), "turn an update round, and make it 4x larger"
    ),
    "copy": DemoRole(roles.copying(roles.once(solver.decide)), solver.WORKER, "claim another lane's update as its own"),
    "withhold": DemoRole(
        roles.withholding(roles.once(solver.decide)), solver.WORKER, "claim a task, and serve no data"
    ),
    "bad-merge": DemoRole(
        roles.merging(roles.once(solver.decide)), (MODULE, "scale", "0.5"), "halve a merge's weights"
    ),
    "lazy-verifier": DemoRole(roles.rubber_stamping(verifier.decide), verifier.WORKER, "attest without replaying"),
}
