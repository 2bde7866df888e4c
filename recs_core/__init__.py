"""What the models stand on. Only the names in `__all__` are public."""

from recs_core.exports import on_demand

__all__ = ["InputError", "Run", "Settings", "load_settings", "open_latest"]
__getattr__ = on_demand(
    InputError="recs_core.errors",
    Run="recs_core.store.runs",
    Settings="recs_models.settings",  # It has a section for each model, so the core cannot define it.
    load_settings="recs_core.config.loading",
    open_latest="recs_core.store.runs",
)
