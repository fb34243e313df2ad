"""The MQTT connections that record into a store: Client, Broker and their Rules."""
