"""Answers from a store's finished result. Only `compare` starts Spark."""
