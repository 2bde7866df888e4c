"""What training leaves: the parameters that the driver holds, and each block's users."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dfm_spark.kernels.features import FeatureSpace
from dfm_spark.kernels.objective import Objective
from dfm_spark.machine import Factors
from recs_core.inputs.scope import Scope
from recs_core.kernels.arrow import take_or
from recs_core.kernels.audience import Audience
from recs_core.spark.packed import Packed


class Parameters(NamedTuple):
    """Of the codes, or of the real-valued model."""

    objective: Objective
    factors: Factors


@dataclass(frozen=True)
class Members:
    audience: Audience
    sessions: np.ndarray  # Each user's latest items, and then −1.
    codes: np.ndarray  # Zeros for a user without events.
    real: np.ndarray

    def of(self, users: pa.Array) -> "Members":
        rows, audience = self.audience.find(users)
        factors = take_or(self.codes, rows, 0), take_or(self.real, rows, 0)
        return Members(audience, take_or(self.sessions, rows, -1), *factors)


@dataclass(frozen=True)
class Trained:
    scope: Scope
    space: FeatureSpace
    ratings: tuple[float, float]  # The lowest and the highest.
    codes: Parameters
    real: Parameters
    members: Packed[Members]
    trend: np.ndarray
    report: dict[str, Any]  # On how training went, for the manifest.
