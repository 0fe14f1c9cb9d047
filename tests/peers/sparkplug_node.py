"""The edge node plant/line1 of pysparkplug, with the device `pump`, whose Int16 `temp` has the alias ALIAS.

    sparkplug_node.py PORT ALIAS

Each number on standard input is published by that alias alone. Each command's metrics are printed as JSON.
"""

import json
import sys

import pysparkplug as sparkplug

port, alias = map(int, sys.argv[1:])


def temp(value: int, name: str | None) -> sparkplug.Metric:
    return sparkplug.Metric(timestamp=1000, name=name, datatype=sparkplug.DataType.INT16, value=value, alias=alias)


def on_command(_: sparkplug.EdgeNode, message: sparkplug.Message) -> None:
    print(json.dumps({metric.name: metric.value for metric in message.payload.metrics}))


arrays = [
    sparkplug.Metric(timestamp=1000, name=name, datatype=datatype, value=value)
    for name, datatype, value in [
        ("counts", sparkplug.DataType.INT16_ARRAY, (-1, 2)),
        ("levels", sparkplug.DataType.FLOAT_ARRAY, (1.23,)),
        ("flags", sparkplug.DataType.BOOLEAN_ARRAY, (False, True, True)),
        ("names", sparkplug.DataType.STRING_ARRAY, ("a", "b")),
    ]
]
client = sparkplug.Client()
node = sparkplug.EdgeNode("plant", "line1", arrays, client=client, cmd_callback=on_command)
node.register(sparkplug.Device("pump", [temp(0, "temp")]))
node.connect("127.0.0.1", port=port)
topic = sparkplug.Topic.from_str("spBv1.0/plant/DDATA/line1/pump")
for seq, line in enumerate(sys.stdin, start=2):
    data = sparkplug.DData(timestamp=1000, seq=seq % 256, metrics=(temp(int(line), None),))
    client.publish(sparkplug.Message(topic=topic, payload=data, qos=sparkplug.QoS.AT_MOST_ONCE, retain=False))
