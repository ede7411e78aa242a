"""All that the log describes, and what each kind of record does to it."""
