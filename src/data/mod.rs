//! Samples in memory, and the readers of data files.
