"""JSON that another tool wrote, read with errors that name the setting."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn


class Settings:
    """A setting that is null counts as one that is left out."""

    def __init__(self, values: object, where: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{where} must be a JSON object, not {values!r:.60}")
        self.values = {key: value for key, value in values.items() if value is not None}
        self.where = where

    @classmethod
    def parsed(cls, text: bytes, where: str) -> Settings:
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{where} is damaged: {error}") from None
        return cls(values, where)

    @classmethod
    def in_file(cls, path: Path) -> Settings:
        return cls.parsed(path.read_bytes(), path.name)

    def refuse(self, key: str, wanted: str) -> NoReturn:
        if key not in self.values:
            raise ValueError(f"{self.where} lacks {key}")
        raise ValueError(f"{self.where}.{key} is {self.values[key]!r:.60}, and {wanted}")

    def choice(self, key: str, choices: Collection[Any], default: Any = None) -> Any:
        value = self.values.get(key, default)
        value = value.lower() if isinstance(value, str) else value
        if not any(value == each and type(value) is type(each) for each in choices):
            self.refuse(key, f"clquant reads only {', '.join(map(repr, choices))}")
        return value

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.choice(key, (True, False), default))

    def size(self, key: str) -> int:
        value = self.values.get(key)
        if type(value) is not int or value < 1:
            self.refuse(key, "must be a positive integer")
        return value

    def group_size(self, key: str) -> int | None:
        """None for -1, which means a whole row."""
        return None if self.values.get(key) == -1 else self.size(key)

    def pair(self, key: str) -> tuple[int, int]:
        value = self.values.get(key)
        if not isinstance(value, list) or list(map(type, value)) != [int, int] or min(value) < 1:
            self.refuse(key, "must be two positive integers")
        return value[0], value[1]

    def names(self, key: str) -> list[str]:
        value = self.values.get(key)
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            self.refuse(key, "must be a list of names")
        return value

    def section(self, key: str) -> Settings:
        """It is empty if it is left out."""
        return Settings(self.values.get(key, {}), f"{self.where}.{key}")

    def sections(self, key: str) -> dict[str, Settings]:
        parent = self.section(key)
        return {name: parent.section(name) for name in parent.values}

    def pattern(self, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise ValueError(f"{self.where} has the bad pattern {text!r:.60}: {error}") from None
