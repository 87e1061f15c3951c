"""A private chain and IPFS node on this machine, and the tools that they are made from."""
