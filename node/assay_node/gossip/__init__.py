"""Heartbeats and announcements among staked nodes. They only make things quicker: the chain decides everything.

A daemon uses `client`, which runs `process` as a child. Only the child imports libp2p.
"""
