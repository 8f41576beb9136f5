"""What our callbacks add to skorch's."""

from typing import Any

from skorch.callbacks import Callback


class BuiltinCallback(Callback):
    """A callback of sktop's. These run before the user's."""

    def after_epoch(self, net: Any) -> None:
        """Act once every callback has had its ``on_epoch_end``."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed fit needs of this callback."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}  # skorch would list every attribute, data included, as a parameter of the net
