"""The host `scada` of pysparkplug, which prints each message of the group `plant` as JSON.

sparkplug_host.py PORT
"""

import json
import sys
import time

import pysparkplug as sparkplug

STARTED = int(time.time() * 1000)
STATE = sparkplug.Topic.from_str("spBv1.0/STATE/scada")


def state(online: bool) -> sparkplug.Message:
    payload = sparkplug.State(timestamp=STARTED, online=online)
    return sparkplug.Message(topic=STATE, payload=payload, qos=sparkplug.QoS.AT_LEAST_ONCE, retain=True)


def on_message(_: sparkplug.Client, message: sparkplug.Message) -> None:
    metrics = getattr(message.payload, "metrics", None)
    if metrics is None:
        metrics = [message.payload.bd_seq_metric] if isinstance(message.payload, sparkplug.NDeath) else []
    heard = {
        "type": str(message.topic).split("/")[2],
        "values": {metric.name: metric.value for metric in metrics},
        "historical": any(metric.is_historical for metric in metrics),
    }
    print(json.dumps(heard))


def on_connect(client: sparkplug.Client) -> None:
    client.publish(state(online=True))


client = sparkplug.Client()
client.set_will(state(online=False))
client.subscribe(sparkplug.Topic.from_str("spBv1.0/plant/#"), sparkplug.QoS.AT_LEAST_ONCE, on_message)
# Its own state comes back once the subscriptions stand.
client.subscribe(STATE, sparkplug.QoS.AT_LEAST_ONCE, lambda *_: print('{"type": "STATE"}'))
client.connect("127.0.0.1", port=int(sys.argv[1]), blocking=True, callback=on_connect)
