"""How much one annotation file may hold."""

from neuroplex.errors import InputError

MAX_UNPACKED_BYTES = 2**30
MAX_VERTICES = 20_000_000
MAX_COORDINATE = 10_000_000
MAX_CROSSINGS = 10_000  # in one outline; the time to repair it grows with them


def check_size(unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it holds more than {MAX_UNPACKED_BYTES:,} bytes unpacked; export without measurements, or in parts"
        )


def check_vertices(count: int) -> None:
    if count > MAX_VERTICES:
        raise InputError(f"it has more than {MAX_VERTICES:,} vertices; simplify the shapes, or export them in parts")
