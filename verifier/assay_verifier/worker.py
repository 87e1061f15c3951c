"""The worker process of a verifier or a whistleblower."""

from assay_node.checks import IsServed, Mirror, Pick, Rebuild, Replay
from assay_node.questions import Open, Survey
from assay_node.worker import serve
from assay_verifier.screen import LooksHarmful

VERIFIER_QUESTIONS = (Survey, Replay, Open, Pick, IsServed, Rebuild, LooksHarmful, Mirror)

if __name__ == "__main__":
    serve(VERIFIER_QUESTIONS)
