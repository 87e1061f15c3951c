"""Where this home's node keeps what it has."""

from assay.home import home
from assay_node.service.quarters import Quarters


def quarters() -> Quarters:
    return Quarters(home() / "node")
