from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Validators are built on first use, which keeps `import nasdsl` quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
