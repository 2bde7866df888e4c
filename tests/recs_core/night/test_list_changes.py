from dataclasses import replace

import numpy as np
import pyarrow as pa

from recs_core.night.list_changes import ListChanges
from recs_core.numerics.catalogue import Catalogue


def catalogue(out_of_stock, **groups):
    return replace(
        Catalogue.of(pa.array(list(groups))),
        eligible=np.array([item != out_of_stock for item in groups]),
        list_groups={"aisles": pa.array(groups.values(), pa.string())},
    )


def test_items_join_and_leave_by_their_filter_their_group_and_their_stock():
    earlier = catalogue(
        "back", stays="a", moves="a", leaves="a", joins=None, back="a", sold="a", gone="a", off=None
    )
    today = catalogue(
        "sold", off=None, new="b", sold="a", back="a", joins="a", leaves=None, moves="b", stays="a"
    )

    changes = ListChanges.of("aisles", earlier, today)

    assert today.ids.filter(changes.has_joined).to_pylist() == ["new", "back", "joins", "moves"]
    assert earlier.ids.filter(changes.has_left).to_pylist() == ["moves", "leaves", "sold", "gone"]
