"""The planner: where to cut a `swarm` job, and which machine should hold each stage of each lane."""
