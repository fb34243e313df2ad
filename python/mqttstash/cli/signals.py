"""How a service manager asks a command to stop."""

import signal
import sys

if sys.platform == "win32":
    # No other program can send SIGTERM there, so they send Ctrl-Break.
    STOP_SIGNALS = [signal.SIGTERM, signal.SIGBREAK]
else:
    STOP_SIGNALS = [signal.SIGTERM]
