"""The command line: from arguments to an exit status, with no traceback on the way."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from optimizer.errors import InputError, one_line
from passlens._arguments import parse
from passlens._terminal import warn

BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. 0 is done, 1 that the models differ, 2 bad input or a check that could not run."""
    try:
        arguments = parse(argv)
        from passlens._commands import COMMANDS

        status = COMMANDS[arguments.command](arguments)
        sys.stdout.flush()
        return status
    except InputError as error:
        warn(f"passlens: {error}")
    except KeyboardInterrupt:
        warn("passlens: interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # as in `passlens passes | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError:
        warn("passlens: out of memory; close other programs, or save the model with external data")
    except Exception as error:  # Python's own status for this is 1, which would read as "they differ"
        if sys.flags.dev_mode:
            raise
        warn(
            f"passlens: internal error, {type(error).__name__}: {one_line(error)}; "
            "`python -X dev -m passlens …` shows where"
        )
    return BAD_INPUT


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """`main` for a process of its own, which can be tuned for its one job."""
    argv = sys.argv[1:] if argv is None else argv
    # Unwind on `kill` as on Ctrl-C, so that drafts and child processes go too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Starting a thread per core for BLAS costs more than our few small products gain.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nearly all that a run allocates stays in the trace, so frequent collections find nothing.
    gc.set_threshold(2_000_000, 50, 50)
    status = main(argv)
    gc.freeze()  # spares the collection at exit
    sys.exit(status)
