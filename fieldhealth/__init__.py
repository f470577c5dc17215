"""Learn that a column has gone bad before anyone downstream does.

Start with `scan` for a frame or a file, or with `Project.load` for a project file.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fieldhealth.api import *  # noqa: F403
else:
    # The command line imports this package too, and `--help` should not wait for Polars.
    def __getattr__(name):
        from importlib import import_module

        if name[0].isupper() or name in ("scan", "split", "profile", "drift", "__all__"):
            return getattr(import_module("fieldhealth.api"), name)
        raise AttributeError(f"module 'fieldhealth' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
