"""What FActScore's settings name. Such a model or file can change while its name stays the same."""

from pathlib import Path

from factgap_core.engines.bare_names import identity_in
from factgap_core.engines.store import Store
from factgap_core.protocol import Endpoint
from factgap_core.storage import digest, model_identity
from factscore_ext.cache import Cache
from factscore_ext.settings import FactScoreSettings


def all_parts(settings: FactScoreSettings, store: Store) -> dict[str, str]:
    """For the keys of `store`: the `local_parts`, and each model that its name alone does not identify there."""
    parts = local_parts(settings)
    for role, model in settings.models.items():
        if isinstance(model, Endpoint):
            parts[role] = Cache().tested_server(model).identity
        elif (identity := identity_in(store, model)) != model:
            parts[role] = identity
    return parts


def local_parts(settings: FactScoreSettings) -> dict[str, str]:
    """The identity of each that is on this machine. They may be too large to read, so they go by sizes and dates."""
    models = settings.models
    parts = {key: model_identity(name) for key, name in models.items() if isinstance(name, str) and Path(name).is_dir()}
    if settings.knowledge and Path(settings.knowledge).exists():
        source = Path(settings.knowledge)
        files = sorted(file for file in (source, *source.rglob("*")) if file.is_file())
        parts["knowledge"] = digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return parts
