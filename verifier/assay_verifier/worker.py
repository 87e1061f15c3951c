"""A verifier's worker process."""

from assay_node.questions import Open, Survey
from assay_node.worker import serve
from assay_verifier.questions import Pick, Replay

VERIFIER_QUESTIONS = (Survey, Replay, Open, Pick)

if __name__ == "__main__":
    serve(VERIFIER_QUESTIONS)
