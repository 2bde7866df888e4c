"""Every model by its name. `ModelName` in recs_core/config/evaluation.py has the same names."""

from dfm_spark.model import Dfm
from fire_spark.model import Fire
from recs_core.model import Model
from recs_models.als import Als
from recs_models.bias import Bias
from recs_models.counts import Popular, Repeats, Trending
from recs_models.covisits import Covisits
from recs_models.item_to_item import Ease, ItemKnn

_MODEL_CLASSES: tuple[type[Model], ...] = (
    Fire,
    Dfm,
    Als,
    Bias,
    Popular,
    Trending,
    Repeats,
    ItemKnn,
    Ease,
    Covisits,
)
MODELS = {model_class.name: model_class for model_class in _MODEL_CLASSES}
