"""The lanes of a federated job, as in contracts/Federations.sol."""

MAX_READERS = 4
