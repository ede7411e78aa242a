"""What tests need of PostgreSQL. They share the throwaway servers with the benchmarks."""

import secrets

from bench.cluster import PASSWORD, Cluster, find_programs, free_ports, url_of

__all__ = ["PASSWORD", "Cluster", "find_programs", "free_ports", "new_log_name", "url_of"]


def new_log_name():
    return f"test-{secrets.token_hex(4)}"
