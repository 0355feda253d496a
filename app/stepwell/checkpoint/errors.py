"""What can go wrong between a value and its stored bytes."""


class UnstorableValueError(TypeError):
    """A value has a type that cannot be stored and read back as it was."""


class UnloadableClassError(ValueError):
    """Stored data holds instances of classes that this process cannot rebuild."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(
            f"Cannot rebuild the stored {', '.join(names)}: the class is gone, no longer fits what was stored, "
            "or is in a module that is not imported. Restore the class, or import its module first."
        )
        self.names = names


class DamagedDataError(ValueError):
    """Stored bytes are not what was written."""


class StateTooLargeError(ValueError):
    """A state is over the saver's `max_state_bytes`."""
