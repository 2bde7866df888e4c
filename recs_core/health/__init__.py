"""How the previous run's lists fared against the events since, and the page that shows that over time."""

from recs_core.health.measures import TrackRecord, add_health, track_record
