"""Generates text from a finished model, as an ordinary plan of tasks."""
