"""The parameters of MLlib's recommender, under its names and with its getters and setters."""

from typing import Any

from pyspark.ml.param import Param, Params, TypeConverters

_UNUSED = "Accepted, and has no effect."
# Each one's default, its type and its meaning.
_OF_BOTH = {
    "userCol": ("user", TypeConverters.toString, "The column of user ids, of any type."),
    "itemCol": ("item", TypeConverters.toString, "The column of item ids, of any type."),
    "predictionCol": ("prediction", TypeConverters.toString, "The column that transform adds."),
    "coldStartStrategy": ("nan", TypeConverters.toString, "'drop' drops the rows without a user or an item."),
    "blockSize": (4096, TypeConverters.toInt, _UNUSED),
}
_OF_THE_FIT = {
    "ratingCol": ("rating", TypeConverters.toString, "The column of weights or ratings, if there is one."),
    "timeCol": ("", TypeConverters.toString, "The column of times, if there is one."),
    "implicitPrefs": (False, TypeConverters.toBoolean, "Whether ratingCol holds weights, and not ratings."),
    "rank": (10, TypeConverters.toInt, "The length of a vector. Unless it is set, the model's own default."),
    "maxIter": (
        10,
        TypeConverters.toInt,
        "The most passes or rounds. Unless it is set, the model's default.",
    ),
    "seed": (0, TypeConverters.toInt, "Fixes every random choice."),
    "settings": ({}, TypeConverters.identity, "Any other settings, as a dict of sections."),
    "regParam": (0.1, TypeConverters.toFloat, _UNUSED),
    "alpha": (1.0, TypeConverters.toFloat, _UNUSED),
    "nonnegative": (False, TypeConverters.toBoolean, _UNUSED),
    "numUserBlocks": (10, TypeConverters.toInt, _UNUSED),
    "numItemBlocks": (10, TypeConverters.toInt, _UNUSED),
    "checkpointInterval": (10, TypeConverters.toInt, _UNUSED),
    "intermediateStorageLevel": ("MEMORY_AND_DISK", TypeConverters.toString, _UNUSED),
    "finalStorageLevel": ("MEMORY_AND_DISK", TypeConverters.toString, _UNUSED),
}


def _with_params(table: dict[str, tuple[Any, Any, str]]) -> Any:
    """Make a class with these parameters, each with its getX and setX."""

    def __init__(self: Any) -> None:
        Params.__init__(self)
        self._setDefault(**{name: default for name, (default, _, _) in table.items()})

    members: dict[str, Any] = {"__init__": __init__}
    for name, (_, convert, meaning) in table.items():
        members[name] = Param(Params._dummy(), name, meaning, convert)  # noqa: SLF001  As pyspark.ml declares them.
        members[f"get{name[0].upper()}{name[1:]}"] = lambda self, name=name: self.getOrDefault(name)
        members[f"set{name[0].upper()}{name[1:]}"] = lambda self, value, name=name: self._set(**{name: value})
    return type("RecommenderParams", (Params,), members)


ModelParams, EstimatorParams = _with_params(_OF_BOTH), _with_params(_OF_BOTH | _OF_THE_FIT)
UNUSED = [name for name, (_, _, meaning) in _OF_THE_FIT.items() if meaning == _UNUSED]
