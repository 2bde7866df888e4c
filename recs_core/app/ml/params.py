"""The parameters of MLlib's recommender, under its names and with its getters and setters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pyspark.ml.param import Param, Params, TypeConverters


class _Spec(NamedTuple):
    """What a parameter is declared with."""

    default: Any
    convert: Callable[[Any], Any]
    meaning: str


_UNUSED = "Accepted, and has no effect."
_MODEL_PARAMS = {  # The estimator has these too.
    "userCol": _Spec("user", TypeConverters.toString, "The column of user ids, of any type."),
    "itemCol": _Spec("item", TypeConverters.toString, "The column of item ids, of any type."),
    "predictionCol": _Spec("prediction", TypeConverters.toString, "The column that transform adds."),
    "coldStartStrategy": _Spec(
        "nan", TypeConverters.toString, "'drop' drops the rows without a user or an item."
    ),
    "blockSize": _Spec(default=4096, convert=TypeConverters.toInt, meaning=_UNUSED),
}
_FIT_PARAMS = {
    "ratingCol": _Spec(
        "rating", TypeConverters.toString, "The column of weights or ratings, if there is one."
    ),
    "timeCol": _Spec("", TypeConverters.toString, "The column of times, if there is one."),
    "implicitPrefs": _Spec(
        default=False,
        convert=TypeConverters.toBoolean,
        meaning="Whether ratingCol holds weights, and not ratings.",
    ),
    "rank": _Spec(
        default=10,
        convert=TypeConverters.toInt,
        meaning="The length of a vector. Unless it is set, the model's own default.",
    ),
    "maxIter": _Spec(
        default=10,
        convert=TypeConverters.toInt,
        meaning="The most passes or rounds. Unless it is set, the model's default.",
    ),
    "seed": _Spec(default=0, convert=TypeConverters.toInt, meaning="Fixes every random choice."),
    "settings": _Spec({}, TypeConverters.identity, "Any other settings, as a dict of sections."),
    "regParam": _Spec(default=0.1, convert=TypeConverters.toFloat, meaning=_UNUSED),
    "alpha": _Spec(default=1.0, convert=TypeConverters.toFloat, meaning=_UNUSED),
    "nonnegative": _Spec(default=False, convert=TypeConverters.toBoolean, meaning=_UNUSED),
    "numUserBlocks": _Spec(default=10, convert=TypeConverters.toInt, meaning=_UNUSED),
    "numItemBlocks": _Spec(default=10, convert=TypeConverters.toInt, meaning=_UNUSED),
    "checkpointInterval": _Spec(default=10, convert=TypeConverters.toInt, meaning=_UNUSED),
    "intermediateStorageLevel": _Spec("MEMORY_AND_DISK", TypeConverters.toString, _UNUSED),
    "finalStorageLevel": _Spec("MEMORY_AND_DISK", TypeConverters.toString, _UNUSED),
}


def _params_class(specs: dict[str, _Spec]) -> Any:
    """Make a `Params` class with these parameters. One called `rank` gets `getRank` and `setRank`."""

    def __init__(self: Any) -> None:
        Params.__init__(self)
        self._setDefault(**{name: spec.default for name, spec in specs.items()})

    members: dict[str, Any] = {"__init__": __init__}
    for name, spec in specs.items():
        # pyspark.ml declares its own parameters with this placeholder, which each instance then replaces.
        no_parent = Params._dummy()  # noqa: SLF001
        capitalised = name[0].upper() + name[1:]
        members[name] = Param(no_parent, name, spec.meaning, spec.convert)
        members[f"get{capitalised}"] = _getter(name)
        members[f"set{capitalised}"] = _setter(name)
    return type("RecommenderParams", (Params,), members)


def _getter(name: str) -> Callable[[Any], Any]:
    """Make the method, such as `getRank`, that returns the `pyspark.ml` parameter of this name."""
    return lambda self: self.getOrDefault(name)


def _setter(name: str) -> Callable[[Any, Any], Any]:
    """Make the method, such as `setRank`, that sets the `pyspark.ml` parameter of this name."""
    return lambda self, value: self._set(**{name: value})


ModelParams = _params_class(_MODEL_PARAMS)
EstimatorParams = _params_class(_MODEL_PARAMS | _FIT_PARAMS)
UNUSED_PARAMS = [name for name, spec in _FIT_PARAMS.items() if spec.meaning == _UNUSED]
