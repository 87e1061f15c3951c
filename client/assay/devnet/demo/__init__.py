"""The whole protocol on one machine: a private chain and IPFS, and each role in a process of its own."""
