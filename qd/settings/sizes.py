"""Numbers of bytes, as people read them."""

from qd_client._units import BYTES


def show_size(size: int) -> str:
    return next((f"{size / scale:.1f} {unit}" for unit, scale in BYTES.items() if size >= scale), f"{size} B")
