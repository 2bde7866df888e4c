"""Blocks of arrays on Spark, and the back end. Nothing outside this package touches a session's internals."""

from recs_core.engine import spool
from recs_core.engine.backend import Backend
from recs_core.engine.blocks import RESULT_BYTES, Blocks, to_frame
from recs_core.engine.broadcast import Broadcast
from recs_core.engine.files import Location
from recs_core.engine.gateway import SPARK_ERRORS, STORE_ERRORS
from recs_core.engine.local_blocks import AnyBlocks, LocalBlocks
from recs_core.engine.runtimes import analysed, runtime_of, to_arrow
from recs_core.engine.session import narrow_rows, reading_options, sql_options, start_spark
from recs_core.engine.totals import Totals
