"""The types that environments, policies and algorithms are written against."""

import lazy_loader

from covey._startup import without_garbage_collection

# `__init__.pyi` lists the names. Each is imported on first use, so that a Python environment need not load JAX.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = without_garbage_collection()(_import_name)
