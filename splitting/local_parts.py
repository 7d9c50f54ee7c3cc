"""What FActScore's settings name on this machine. Such a model or file can change while its path stays the same."""

from pathlib import Path

from factgap_core.storage import digest, model_identity
from factscore_ext.settings import FactScoreSettings


def local_parts(settings: FactScoreSettings) -> dict[str, str]:
    """The identity of each. They may be far too large to read, so they go by their files' sizes and dates."""
    models = {"splitter": settings.splitter, "retriever": settings.retriever, "judge": settings.judge}
    parts = {key: model_identity(name) for key, name in models.items() if isinstance(name, str) and Path(name).is_dir()}
    if settings.knowledge and Path(settings.knowledge).exists():
        source = Path(settings.knowledge)
        files = sorted(file for file in (source, *source.rglob("*")) if file.is_file())
        parts["knowledge"] = digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return parts
