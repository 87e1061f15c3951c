"""Private jobs, as their builders and readers see them."""
