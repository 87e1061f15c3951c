"""Read-only web pages and a JSON API for a network."""
