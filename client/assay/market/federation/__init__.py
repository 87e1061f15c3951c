"""A data holder's part in a posted federated job."""
