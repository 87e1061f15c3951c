import os
import subprocess
import sys
from hashlib import sha256

import pytest

from assay_engine.backends import open_backend
from helpers.cpu_settings import each_setting
from helpers.paths import ROOT
from helpers.random_graphs import random_graph
from helpers.random_programs import random_program


def digests(backend):
    samples = [*map(random_program, range(2000, 2020)), *map(random_graph, (1, 2))]
    return [sha256(repr(sample.run(backend)).encode()).hexdigest() for sample in samples]


@pytest.mark.full
@each_setting
def test_random_programs_give_the_same_bits_on_every_back_end_under_every_setting(threads, environment):
    variables = os.environ | environment | {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([sys.executable, __file__, str(threads)], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split() for line in done.stdout.splitlines()] == [digests(open_backend("reference"))] * 4


if __name__ == "__main__":
    from helpers.simulated_driver import SimulatedDriver

    for name in ("reference", "cpu", "torch"):
        print(*digests(open_backend(name, int(sys.argv[1]))))
    print(*digests(SimulatedDriver().backend(pytest.MonkeyPatch())))
