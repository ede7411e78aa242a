"""Whole workers. `race` runs the other modules, in processes that import no more than they need."""
