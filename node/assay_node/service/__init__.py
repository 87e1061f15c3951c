"""Runs a daemon unattended: it manages IPFS, peers and the disk, and reports to the operator."""
