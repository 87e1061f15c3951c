"""Heartbeats and announcements among staked nodes. They only make things quicker: the chain decides everything.

A daemon uses `client`, which runs `peer` as a child process. Only the child imports libp2p.
"""
