"""What a GPU owner runs: the daemons, and the commands that look at them."""
