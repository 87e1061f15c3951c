"""Where this home's node keeps what it has."""

from assay.util.home import home
from assay_node.service.data_dir import DataDir


def data_dir() -> DataDir:
    return DataDir(home() / "node")
