"""A bare Zenoh round trip, back to back. Usage: zenoh_trip.py SECONDS ping|pong ENDPOINT"""

import json
import sys
import time

import zenoh
from timing import report

PAYLOAD = bytes(8)

_, seconds, role, endpoint = sys.argv
config = zenoh.Config()
for key, value in {
    "listen/endpoints": [endpoint] if role == "pong" else [],
    "connect/endpoints": [endpoint] if role == "ping" else [],
    "connect/timeout_ms": 5000,
    "scouting/multicast/enabled": False,
    "scouting/gossip/enabled": False,
    "transport/unicast/lowlatency": True,
    "transport/unicast/qos/enabled": False,
}.items():
    config.insert_json5(key, json.dumps(value))

with zenoh.open(config) as session:
    publisher = session.declare_publisher(role, express=True)
    if role == "pong":
        # A direct callback spares a hand-over between threads.
        echo = zenoh.handlers.Callback(lambda sample: publisher.put(sample.payload), indirect=False)
        session.declare_subscriber("ping", echo)
        time.sleep(float(seconds))
    else:
        answers = session.declare_subscriber("pong")
        while not publisher.matching_status.matching:
            time.sleep(0.01)

        def sample_ns() -> int:
            began_ns = time.perf_counter_ns()
            publisher.put(PAYLOAD)
            answers.recv()
            return time.perf_counter_ns() - began_ns

        report(sample_ns)
