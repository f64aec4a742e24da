"""The base of every result."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable value that survives `model_dump_json` and `model_validate_json`, infinities included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)
