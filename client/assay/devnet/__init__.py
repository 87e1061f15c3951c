"""Private networks: `assay devnet`, which outlasts its process, and the throwaway ones of the demo and the tests."""
