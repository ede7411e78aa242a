"""An outbox: puts that wait in a table of the application's database, so that they share its transactions.

`rows` says what a table holds, `sending` gets claimed rows into qd once each, and `relay` decides when.
Each framework supplies the `Table`.
"""
