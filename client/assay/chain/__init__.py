"""Keys, transactions and what the chain and IPFS record."""
