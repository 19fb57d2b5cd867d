from collections.abc import Sequence

from weak_d2.cli import CommandLine


def main(argv: Sequence[str] | None = None) -> int:
    return CommandLine(
        "fdl", "Learn to tell near-identical classes apart, and see by which parts.", "fdl_dinov2_s"
    ).main(argv)
