"""What cnnrs should compute, in plain float64 NumPy that shares no code with it."""
