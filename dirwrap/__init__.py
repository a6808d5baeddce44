"""Learn which predictions of a black-box classifier to reject."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that light uses,
# such as `dirwrap --help`, do not wait for JAX to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
