import numpy as np
import pytest

from dfm_spark.training.selection import interpolate_scale


def test_the_scale_is_the_top_of_a_parabola_in_its_logarithm():
    scores = {scale: -(np.log(scale / 0.13) ** 2) for scale in (0.05, 0.1, 0.2)}
    assert interpolate_scale(scores, 0.1) == pytest.approx(0.13)
    assert interpolate_scale(scores, 0.2) == 0.2  # Nothing is known beyond the grid's end.
