"""Compiles the contracts into the package. Run it after any change to them, or the tests fail.

.venv/bin/python scripts/write_artifacts.py
"""

import shutil

from assay.chain.toolchain.artifacts import SHIPPED, artifact_files
from assay.chain.toolchain.install import provision

if __name__ == "__main__":
    files = artifact_files(provision(print), print, shipped=None)
    shutil.rmtree(SHIPPED, ignore_errors=True)
    SHIPPED.mkdir()
    for each in files.values():
        shutil.copyfile(each, SHIPPED / each.name)
