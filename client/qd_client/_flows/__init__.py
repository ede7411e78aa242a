"""Flows. `adding` collects members in a `graph`, and `parts` makes requests of it.

`base` has the rest that needs no I/O, and `blocking` and `asynchronous` send and read.
"""
