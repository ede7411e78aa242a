"""The stored format."""

FORMAT_VERSION = 2
