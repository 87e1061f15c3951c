"""A daemon that can be left running: its IPFS, its peers, its disk, and what it tells its operator."""
