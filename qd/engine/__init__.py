"""The queues themselves: no I/O, await, clock or randomness.

commands   an operation is a function of an `Engine`: it checks, and then emits records
state      applies the records, on replay by the same code, and cannot fail
tables     the sorted, paged tables that hold the state
"""
