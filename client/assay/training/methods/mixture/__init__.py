"""What `dipaco` and `dmoe` are made of: routed data, the gate, and the held-out loss of a mixture."""
