"""From a job file to a plan, and running that plan on this machine."""
