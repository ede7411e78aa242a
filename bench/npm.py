"""Installing the locked dependencies of a Node package in this repository."""

import fcntl
import subprocess
from pathlib import Path

from click import ClickException


def install_dependencies(package: Path) -> None:
    wanted, installed = package / "package-lock.json", package / "node_modules" / ".package-lock.json"
    with wanted.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test processes share the folder.
        if installed.exists() and installed.stat().st_mtime >= wanted.stat().st_mtime:
            return
        command = ["npm", "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]
        done = subprocess.run(command, cwd=package, capture_output=True, text=True, timeout=150)
        if done.returncode:
            raise ClickException(f"npm ci failed in {package}: {done.stderr}")
