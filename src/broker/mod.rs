//! The built-in MQTT broker.
