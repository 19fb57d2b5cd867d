from collections.abc import Sequence

from weak_d2.cli.parser import CommandLine


def main(argv: Sequence[str] | None = None) -> int:
    cli = CommandLine("fdl", "Learn to tell near-identical classes apart, and see by which parts.", "fdl_dinov2_s")
    return cli.main(argv)
