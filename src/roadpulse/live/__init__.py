"""Messages in by MQTT and HTTP; answers out by HTTP. No Spark here."""
