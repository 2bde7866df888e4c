"""Settings and periods."""

from recs_core.config.periods import ALL, DAY, Period, moment, period_at, requested_period
from recs_core.config.settings import Config, Days, EntitySettings, Finite, Repeats, Section, Source, Weight
