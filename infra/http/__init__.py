"""HTTP between roles, over mutual TLS."""

import sys

# httpx would load its own command line, and so click, rich and pygments, into every process.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
