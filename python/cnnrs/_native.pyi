"""Types of the Rust extension module."""

__version__: str

# Readers of data files
