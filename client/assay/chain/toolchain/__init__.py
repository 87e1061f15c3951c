"""The pinned anvil, forge, solc and kubo, and the compiled contracts."""
