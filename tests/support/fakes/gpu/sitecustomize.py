"""Make aedflow detect a GPU if this directory is on PYTHONPATH. ASE calculators ignore it."""

from aedflow.engine import resources
from aedflow.potentials import devices

devices.get_driver_version = lambda: (13, 0)
devices.check_gpu_available = devices.check_gpu_kernel = lambda: None
resources.count_gpu_processes = lambda card: 2
