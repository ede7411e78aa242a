"""The side of a worker that takes jobs, keeps their leases, watches their limits and settles them."""
