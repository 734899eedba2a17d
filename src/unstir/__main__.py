"""Where the commands start, before anything is imported that takes time."""

import signal


def _end_at_ctrl_c() -> None:
    """Leave Ctrl-C to the system, as Python would wait for a kernel or a library to return.

    No tidying is lost by that: whatever a command writes must survive a kill in any case.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def main() -> None:
    _end_at_ctrl_c()
    from unstir import cli

    cli.main()


def run_deconvolution() -> None:
    _end_at_ctrl_c()
    from unstir.cli import sdeper

    sdeper.run_deconvolution()


def run_imputation() -> None:
    _end_at_ctrl_c()
    from unstir.cli import sdeper

    sdeper.run_imputation()


if __name__ == "__main__":
    main()
