"""Python imports this as it starts, once this folder is on PYTHONPATH."""

import simulated_gpu

if simulated_gpu.IS_ACTIVE:
    simulated_gpu.install()
