"""Audits, and the checks that nobody is drawn for."""
