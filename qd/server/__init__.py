"""The process around a log: its listeners, connections, signals and failover."""
