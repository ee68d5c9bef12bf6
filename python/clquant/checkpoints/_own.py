"""clquant's own folder, in which each layer has the state of its torch module."""

from __future__ import annotations

import clquant as clq
from clquant._layers.linear import _state
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._scheme import LayerTensors, Scheme
from clquant.checkpoints._settings import Settings

METHOD = "clquant"
CONFIG_VERSION = 1


def check_version(version: object) -> None:
    if version != CONFIG_VERSION:
        raise ValueError(
            f"quantization_config is damaged, or its version, {version!r:.20}, is newer than the "
            f"{CONFIG_VERSION} that this clquant reads. If so, upgrade clquant"
        )


class Own(Scheme):
    """A layer shows by the note that it has for a weight, which is no float."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        check_version(settings.values.get("version"))
        self.same = {k: str(v) for k, v in settings.section("same").values.items()}

    def layer(self, tensors: LayerTensors, options: Keywords) -> clq.Linear:
        if options:
            raise ValueError(
                f"clquant's own format holds whole recipes, so leave out {next(iter(options))}"
            )
        text = tensors.read(_state.RECIPE, ("uint8",), [None]).tobytes()
        description = _state.description_in(text, "its state")
        arrays = {name: tensors.entry(name).read() for name in description["tensors"]}
        return clq.Linear._of(*_state.restored(description, arrays, "its state"), None, None)
