"""The only code that knows an older file format. It is called while loading, and its tables never change."""

#: The format of saved models, policies and checkpoints.
FORMAT_VERSION = 3
