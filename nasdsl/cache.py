"""The directory for files that nasdsl can recreate."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    return Path(os.environ.get("NASDSL_CACHE") or platformdirs.user_cache_dir("nasdsl"))
