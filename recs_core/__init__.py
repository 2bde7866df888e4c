"""What the models stand on. Only the names in `__all__` are public."""

from recs_core.exports import on_demand

__all__ = ["InputError", "Run", "Settings", "load_settings", "open_latest"]
__getattr__ = on_demand(
    __name__,
    InputError="errors",
    Run="stores.runs",
    Settings="settings",
    load_settings="config",
    open_latest="stores.runs",
)
