"""The node daemon, its worker processes, and the solver role."""
