"""Posting, watching, downloading and verifying a job, and the other deals that the contracts offer."""
