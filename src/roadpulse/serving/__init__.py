"""Numbered versions of a store's result, and the answers that come from one. No Spark and no HTTP here."""
