"""Training methods. Each writes a plan, and needs no change to a contract or a node."""
