"""The exceptions that nasdsl raises on purpose. Their messages are written for users."""


class NasdslError(Exception):
    """Something that nasdsl can explain, so the command line shows no traceback for it."""


class UsageError(NasdslError, ValueError):
    """A mistake in the spec, the data or the arguments."""


class DataError(UsageError):
    """Data that cannot be read, or cannot be learned from."""


class SearchError(NasdslError):
    """A search or an export that could not go on."""


class MissingExtraError(UsageError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return (
            f"{feature} needs the `{extra}` extra. Install nasdsl again, from its folder or file:\n"
            f'  pip install "PATH[{extra}]"    (or: uv pip install "PATH[{extra}]")\n'
            f"In a checkout that uv manages: uv sync --extra {extra}"
        )
