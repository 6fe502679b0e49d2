"""The process from which local Spark forks its Python workers. It loads the kernels' libraries once for all of them."""

import gc
import sys
from importlib import import_module

STAGE_MODULES = ("ingest", "clean", "tours", "route", "pivot", "places")

if __name__ == "__main__":
    # Spark puts its zipped PySpark first, which Python must compile each time. The driver's own comes with bytecode.
    sys.path.sort(key=lambda entry: entry.endswith(".zip"))
    from numba.core.registry import cpu_target
    from pyspark import daemon

    for name in STAGE_MODULES:
        import_module(f"roadpulse.stages.{name}")
    cpu_target.target_context.refresh()  # numba would otherwise do this in each worker, on its first kernel
    gc.freeze()  # so that the workers' garbage collection skips all that is loaded by now
    daemon.manager()
