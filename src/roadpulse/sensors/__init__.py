"""Readings over time: how they are kept, asked for and rolled up. No Spark here."""
