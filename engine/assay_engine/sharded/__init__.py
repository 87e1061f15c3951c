"""A back end that divides a program's state and work among processes, one for each device."""
