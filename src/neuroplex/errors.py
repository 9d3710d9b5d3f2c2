"""Failures that a user can act on. Their messages name the file, the cause and the cure."""


class NeuroplexError(Exception):
    """Shown to the user as a message, without a traceback."""


class InputError(NeuroplexError):
    """A study file, scan or table cannot be used as it is."""


class AlignmentError(NeuroplexError):
    """Two images could not be aligned well enough to trust."""
