"""Each operator again in plain NumPy: short, slow, and in need of no driver.

A reference has its operator's signature and errors. It returns NumPy arrays, and `variant` has no
effect on it.

It shares no code with the kernels. It does share three things with the device path, so comparing
the two cannot find a fault in these: the checks of arguments, which include the core's `check` of
shapes and types; the C library's functions, from which `clq.nn` makes its tables; and the code that
combines a `QLSTM`'s scales.
"""

import typing as _typing

from clquant.reference import acl as acl
from clquant.reference import nn as nn
from clquant.reference._acl import *
from clquant.reference._calibrate import *
from clquant.reference._cast import *
from clquant.reference._conv import *
from clquant.reference._encode import *
from clquant.reference._epilogue import *
from clquant.reference._gemm import *
from clquant.reference._hadamard import *
from clquant.reference._hybrid import *
from clquant.reference._linear import *
from clquant.reference._lstm import *
from clquant.reference._matmul import *
from clquant.reference._overflows import *
from clquant.reference._quantize import *
from clquant.reference._reduce import *

# Each family lists its own names. A type checker follows the stars, but would not follow this.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0].isalpha()]
