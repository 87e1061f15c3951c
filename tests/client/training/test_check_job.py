import subprocess
import sys

CHECK = """
import sys, assay
try:
    assay.check_job("job.toml")
except assay.InputError as error:
    print("torch" in sys.modules, error)
"""


def test_a_bad_card_is_refused_before_pytorch_loads(tmp_path):
    (tmp_path / "job.toml").write_text('[model]\nbase = "."\n[federation]\ncards = ["lane.card.json"]\n')
    (tmp_path / "lane.card.json").write_text("{}")

    done = subprocess.run([sys.executable, "-c", CHECK], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert done.stdout.startswith("False ")
    assert "Name a card just as" in done.stdout
