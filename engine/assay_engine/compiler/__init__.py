"""Builds programs: from expressions over values, and from traced torch functions. Only builders run this."""
