"""The `nwfed` command. Each command imports what it needs when it runs, so help is instant."""

import gc
import signal
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError

from flows.cli import audit, backup, check, demo, export, idm, init, models, run, serve, trust, up
from infra.errors import InputError, NwfedError, describe, panics_as_errors

app = App(
    name="nwfed",
    help="Train models with your partners, without sharing subscriber data.",
    version=lambda: version("nwfed"),
    help_format="plaintext",
    result_action="return_value",
)
for command in (demo.demo, init.init, check.check, up.up, serve.serve, export.export):
    app.command(command)
app.command(backup.backup)
app.command(backup.restore)
for group in (run.app, models.app, idm.app, audit.app, trust.app):
    app.command(group)


def main() -> None:
    # Being told to end is a Ctrl-C, so that what we started is stopped in order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with panics_as_errors():
            app(exit_on_error=False)
    except CycloptsError:
        sys.exit(InputError.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:  # noqa: BLE001 - A traceback could quote the user's data.
        print(f"nwfed: {describe(error)}", file=sys.stderr)
        mistyped = isinstance(error, InputError | FileNotFoundError | IsADirectoryError)
        sys.exit(InputError.exit_status if mistyped else NwfedError.exit_status)
    finally:
        gc.freeze()  # Python's last scan for garbage takes a seventh of a short command's time.
