"""`qd worker`: a process that runs no user code, and children that it can always stop."""
