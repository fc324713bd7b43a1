"""The building blocks of methods. The built-in methods use nothing else, apart from the types in `covey.core`."""

import lazy_loader

from covey._startup import without_garbage_collection

# `__init__.pyi` lists the names. Each is imported on first use, so that a method loads only its own parts.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = without_garbage_collection()(_import_name)
