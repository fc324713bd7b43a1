"""Covey: fast multi-agent reinforcement learning.

The names in `__all__`, here and in `covey.core` and `covey.parts`, are public. Everything else is private.
"""

import lazy_loader

from covey._startup import without_garbage_collection

# `__init__.pyi` lists the names. Each is imported on first use, so that `--help` and workers never load JAX.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = without_garbage_collection()(_import_name)
