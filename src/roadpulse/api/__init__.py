"""The Python API. `roadpulse` itself offers its names."""
