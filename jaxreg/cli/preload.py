"""What the server from which workers are forked imports for them. No other process imports this.

Nothing here may start JAX's backend, whose threads would not survive the fork.
"""

import gc
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.disable()  # Imports make many objects and little garbage.
for module in "jaxreg.cli.workers", "jaxreg.cli.fitting", "jaxreg.estimators._series":
    import_module(module)
gc.freeze()
gc.enable()
