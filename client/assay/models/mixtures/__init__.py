"""Mixtures of paths or experts: how text is routed among their members, and how they are stored."""
