"""Compiles federated jobs, in which a lane's data is seen only by its holder and the verifiers that it chose."""
