import os

from assay_protocol.chain_types import Block
from assay_protocol.deployment import Deployment
from assay_protocol.journal import Journal
from assay_protocol.reorg_history import Final


def test_saving_removes_what_a_killed_writer_left_and_nothing_else(tmp_path):
    for name in (".partial-abandoned", ".partial-in-use", "old-key"):
        (tmp_path / name).write_bytes(b"some")
    for name in (".partial-abandoned", "old-key"):
        os.utime(tmp_path / name, (0, 0))
    deployment = Deployment.model_construct(chain_id=1, first_block=0, contracts={})

    Journal(tmp_path / "journal", deployment, forgets=False).save(Final(Block(1, bytes(32), 1)), revision=1)

    assert {each.name for each in tmp_path.iterdir()} == {".partial-in-use", "old-key", "journal"}
