"""Models that are many: how text is routed among their members, and how they are stored and loaded."""
