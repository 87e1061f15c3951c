"""Trains one model by every method, and compares loss and bytes."""
