"""Where a run's problems come from."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, TypeAdapter, field_validator

from samrpo.config.section import Section, as_list
from samrpo.errors import UserError

_OUTSIDE = re.compile(r"^[/~]|://|(^|/)\.\.(/|$)")
"""A path that leaves its data set: `/tmp/a.csv`, `~/a.csv`, `https://host/a.csv` or `../a.csv`."""


def _checked_files(given: Any) -> Any:
    """Check `data_files` before pydantic tries each type of the union. A file from elsewhere would not be pinned."""
    by_split = list(given.values()) if isinstance(given, dict) else [given]
    lists = [as_list(files) for files in by_split]
    files = [file for listed in lists for file in listed]
    each_split_has_files = bool(lists) and all(lists)
    each_file_is_text = all(isinstance(file, str) and file for file in files)
    if not each_split_has_files or not each_file_is_text:
        raise UserError(f"data_files must be a file or glob, a list of them, or those by split, and not {given!r}.")
    for file in files:
        if _OUTSIDE.search(file):
            raise UserError(f"data_files takes paths inside the data set, and {file} is outside it.")
    return given


DataFiles = Annotated[str | list[str] | dict[str, str | list[str]], BeforeValidator(_checked_files)]


class SourceConfig(Section):
    path: str = Field(min_length=1)
    """A named data set, a file, a glob, a folder or a hub data set."""
    name: str | None = None
    split: str | None = None
    revision: str | None = None
    data_files: DataFiles | None = None
    """Files or globs inside the hub data set or folder, as `datasets.load_dataset` takes them."""
    columns: dict[str, Annotated[str, Field(min_length=1)] | None] = {}
    """Our column's name -> the data's."""
    weight: PositiveFloat | None = None
    label: str | None = Field(default=None, min_length=1)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def _checked(given: Any) -> Any:
    """Check a source before pydantic tries each type of the union, whose errors would list them all."""
    if isinstance(given, dict | SourceConfig):
        return SourceConfig.model_validate(given)
    return TEXT.validate_python(given)


Source = Annotated[str | SourceConfig, BeforeValidator(_checked)]
TEXT = TypeAdapter(str)
SOURCES = TypeAdapter(list[Source])


class DataConfig(Section):
    train: Source | list[Source]
    eval: Annotated[list[Source], BeforeValidator(as_list)] = []
    max_prompt_tokens: PositiveInt | None = None
    mirror: str | None = None

    @property
    def train_sources(self) -> list[SourceConfig]:
        return [as_source(source) for source in as_list(self.train)]

    @property
    def eval_sources(self) -> list[SourceConfig]:
        return [as_source(source) for source in self.eval]

    @field_validator("train", mode="before")
    @classmethod
    def _check_train(cls, given: Any) -> Any:
        if given == []:
            raise UserError("data.train needs at least one source.")
        return SOURCES.validate_python(given) if isinstance(given, list) else _checked(given)

    @field_validator("eval")
    @classmethod
    def _check_unweighted(cls, sources: list[Source]) -> list[Source]:
        if any(as_source(source).weight for source in sources):
            raise UserError("data.eval takes no weight, as each benchmark is evaluated whole.")
        return sources


def as_source(source: str | SourceConfig) -> SourceConfig:
    return SourceConfig.model_construct(path=source) if isinstance(source, str) else source
