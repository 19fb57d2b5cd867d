from argparse import Namespace
from contextlib import suppress

from ..data.cache import cache_root, list_entries
from ..engine.method import Method


def run_cache(method: Method, args: Namespace) -> None:
    entries = list_entries()
    for folder, files in entries.items():
        size = sum(file.stat().st_size for file in files)
        print(f"{'Removing ' * args.clear}{folder}: {len(files)} images, {size / 1e6:,.0f} MB")
        if args.clear:
            for file in files:
                file.unlink(missing_ok=True)
            with suppress(OSError):  # Something else is in it.
                folder.rmdir()
    if not entries:
        print(f"{cache_root()} holds no proposals or features.")
