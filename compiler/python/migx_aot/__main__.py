"""The `migx-aot` command."""

import signal
import sys

from ._library import call


def main() -> None:
    # Python's own handler would act only once the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(call("migx_aot_main", sys.argv))


if __name__ == "__main__":
    main()
