"""The real decision code against the real contracts, among cheats, crashes and reorganisations that a seed picks."""
