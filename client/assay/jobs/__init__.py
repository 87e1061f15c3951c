"""A builder's job, from its first file to a verified model."""
