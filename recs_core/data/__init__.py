"""From the files and tables that users bring to checked rows."""

from recs_core.data.dataset import Dataset
from recs_core.data.forgetting import forgotten_users, without
from recs_core.data.id_tables import IdColumns, spark_frame, with_ids
from recs_core.data.log import EventLog, parse_log
from recs_core.data.read_failures import blaming_input
from recs_core.data.sources import open_table
from recs_core.data.table import Table, value_text
