from tests.worker.conftest import processes, start, worker

__all__ = ["processes", "start", "worker"]
