"""The base class and the field types that all sections of the config share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Proportion = Annotated[float, Field(gt=0, lt=1)]


class Options(BaseModel):
    """A config section. It rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _expand_kind_shorthand(value: Any) -> Any:
    """Return `{"kind": value}` if `value` is a string, and otherwise `value`."""
    return {"kind": value} if isinstance(value, str) else value


KindShorthand = BeforeValidator(_expand_kind_shorthand)  # accepts `r2d2` for `{kind: r2d2}`
