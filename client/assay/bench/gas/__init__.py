"""What the market's calls cost. Every figure is a real transaction's, with its calldata."""
