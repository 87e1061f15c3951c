"""Audits and challenges."""
