"""Constants that the command line shares with job files and the SDK. It imports nothing, so that help is quick."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LANES = 1 << 10
MAX_FEE_GWEI = 10**6
