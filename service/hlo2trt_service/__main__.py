"""Where the `hlo2trt` command starts."""

import sys

from hlo2trt_service import installation


def main() -> None:
    if damage := installation.damage():
        sys.exit(f"error: {damage}")
    from hlo2trt_service import cli  # Only now is the package that it imports known to be there.

    cli.main()


if __name__ == "__main__":
    main()
