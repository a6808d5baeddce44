"""Learn which predictions of a black-box classifier to reject."""

import lazy_loader

__version__ = "0.3.0"

# The names are listed in __init__.pyi. Importing each on first use lets `dirwrap --help` skip JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
