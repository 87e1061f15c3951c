"""The real decision code against the real contracts, among cheats, crashes and reorganisations that a seed picks."""

import sys
from pathlib import Path

# pytest puts the tests' helpers on the path, and `python -m simulation` does not.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
