"""Cassandra, GraphHopper and OpenSearch on this machine's loopback, with nothing but Java; and Mosquitto."""
