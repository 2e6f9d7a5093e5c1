"""Sends a large array to another program, by a ticket in a line of JSON."""

import json
import subprocess
import sys

import numpy as np

import baton

if sys.argv[1:] == ["reader"]:
    message = json.loads(input())
    print(message["label"], baton.redeem(message["ticket"]).sum())
else:
    with baton.Store(device="cpu") as store:
        message = {"label": "ones", "ticket": store.put(np.ones(10_000_000, np.int64))}
        reader = [sys.executable, __file__, "reader"]
        subprocess.run(reader, input=json.dumps(message), text=True, check=True)
