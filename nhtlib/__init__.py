"""An independent reproduction of "Norm-Hierarchy Transitions in Representation Learning".

The public names are those in `__all__` here and in `training`, `analysis` and `report`.
Modules whose names start with an underscore are private.
"""

from nhtlib._errors import NhtError

__all__ = ["NhtError"]
__version__ = "0.1.0"
