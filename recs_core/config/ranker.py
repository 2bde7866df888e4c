"""The section `[ranker]`."""

from recs_core.config.section import Days, Section


class RankerSettings(Section):
    """[The ranker](ranker.md), which learns from the log's last periods how to weigh a model's signals."""

    enabled: bool = True
    """`false` turns the ranker off, so that the lists come from [the model's fixed
    blend](ranker.md#when-the-fixed-blend-stays)."""
    horizon_days: Days | None = None
    """It learns to foresee this many days. Unset, that is one period."""
    where: str | None = None
    """SQL: the events to aim for, such as `"kind = 'buy'"`. Unset, all with a weight above zero."""
    signals: list[str] = []
    """Columns of numbers in the items table to learn from as well, such as `["margin"]`."""
    baskets: bool = True
    """Whether Python's `fit`, and a job with `output.save_model`, also learn [the ranker for
    baskets](shop.md#baskets-and-sessions). `false` saves that time."""
