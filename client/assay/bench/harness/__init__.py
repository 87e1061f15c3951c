"""Private networks with real nodes on them, for benchmarks and tests."""
