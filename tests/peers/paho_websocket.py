"""Paho's client over a secure WebSocket. It answers each message on `down` with the same on `up`, and reconnects.

Arguments: the port, the authority's certificate, and the client's certificate and key.
"""

import sys

from paho.mqtt.client import Client

port, authority, certificate, key = sys.argv[1:]
client = Client("paho", transport="websockets")
client.tls_set(authority, certificate, key)
client.reconnect_delay_set(1, 1)
client.on_connect = lambda *_: client.subscribe("down", 1)
client.on_message = lambda _client, _data, message: client.publish("up", message.payload, 1)
client.connect("localhost", int(port))
client.loop_forever()
