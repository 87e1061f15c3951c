"""What each of the demo's nodes runs: an honest role, or a cheat wrapped round one."""

from typing import NamedTuple

from assay.devnet.cheats import roles
from assay.devnet.cheats.worker import FLIPPED_BIT, MODULE
from assay_node import solver
from assay_node.decision_inputs import Decide
from assay_verifier import verifier, whistleblower


class Behaviour(NamedTuple):
    decide: Decide
    worker: tuple[str, ...]
    description: str = ""
    """What a cheat will do."""


BEHAVIOURS = {
    "solver": Behaviour(solver.decide, solver.WORKER),
    "verifier": Behaviour(verifier.decide, verifier.WORKER),
    "whistleblower": Behaviour(whistleblower.decide, verifier.WORKER),
    "flip": Behaviour(
        roles.in_one_lane(solver.decide), (MODULE, "flip"), f"flip bit {FLIPPED_BIT} of one number in one gradient"
    ),
    "skip": Behaviour(roles.once(solver.decide), (MODULE, "skip"), "skip half of a task's steps"),
    "poison": Behaviour(
        roles.once(solver.decide), (MODULE, "scale", "-4"), "turn an update round, and make it 4x larger"
    ),
    "copy": Behaviour(
        roles.copying(roles.once(solver.decide)), solver.WORKER, "claim another lane's update as its own"
    ),
    "withhold": Behaviour(
        roles.withholding(roles.once(solver.decide)), solver.WORKER, "claim a task, and serve no data"
    ),
    "bad-merge": Behaviour(
        roles.merging(roles.once(solver.decide)), (MODULE, "scale", "0.5"), "halve a merge's weights"
    ),
    "lazy-verifier": Behaviour(roles.rubber_stamping(verifier.decide), verifier.WORKER, "attest without replaying"),
}
