"""Names for the types that the whole package shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# What users pass, which may really be anything.
Matrix: TypeAlias = Any  # an X: an array, a frame, a sparse matrix, a tensor or a list of rows
Vector: TypeAlias = Any  # a y, weights or groups: one value a row, in any container
Label: TypeAlias = Any  # a class, or a value of a column
Estimator: TypeAlias = Any  # any object with scikit-learn's methods

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
Params: TypeAlias = dict[str, Any]  # keyword arguments
State: TypeAlias = dict[str, Any]  # what is saved of an object
