"""Training objectives: each turns a job's model and data into a workload."""
