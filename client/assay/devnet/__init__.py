"""A private network that outlasts its process: `assay devnet`."""
