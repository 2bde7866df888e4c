"""Numerics on arrays, shared by the models. Nothing here imports Spark."""

from recs_core.kernels.arrow import (
    as_csr,
    as_lists,
    as_matrix,
    as_vector,
    csr_lists,
    positions,
    sorted_unique,
)
from recs_core.kernels.catalogue import Catalogue
from recs_core.kernels.compiled import allocating_kernel, kernel
from recs_core.kernels.constraints import Constraints, blank_lists, select
from recs_core.kernels.events import EventBlock, decayed_matrix
from recs_core.kernels.profiles import Profiles
from recs_core.kernels.ranges import chunks, even_ranges
from recs_core.kernels.sparse import Csr
from recs_core.kernels.users import Users
