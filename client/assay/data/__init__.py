"""From a builder's files to the tokens that a plan trains on. Every stage streams."""
