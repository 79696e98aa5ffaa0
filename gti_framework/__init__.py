"""Find the hidden graph behind data measured on its nodes, by covariance matching.

Attributes
----------
Matrix, Vector
    The types of float arrays with two axes and with one.
Indices, Mask
    The types of integer arrays and of boolean ones.
Edges
    The type of a list of edges: a pair of index arrays, with the rows and the columns of the shift.
Solve
    The type of the callback that takes a `Problem` and returns its `Solution`.
hookimpl
    The decorator that marks a plugin's hook, such as ``gti_estimators``.
"""

import lazy_loader

# The public names are listed in __init__.pyi and imported at first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
