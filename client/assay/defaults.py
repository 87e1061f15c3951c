"""What both a job file and the command line's help name. It imports nothing, so that help is quick."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LANES = 1 << 10
