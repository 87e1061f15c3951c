"""The root of the repository, from which tests find the docs, scripts and stored files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
