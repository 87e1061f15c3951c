"""Plans, claims, traces and proofs, with the chain and IPFS behind small interfaces."""
