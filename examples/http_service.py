"""An HTTP service in which several web workers share one text classifier.

    python examples/http_service.py --port 8000
    curl -d 'A fine film.' localhost:8000

The workers tokenize, and need no GPU. This process has the model, and gets their texts in batches.
"""

import argparse
import json
import multiprocessing
import os
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

import baton

MOST_BYTES = 1 << 20


def serve_http(http: ThreadingHTTPServer, client: baton.Client, tokenizer: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = min(int(self.headers.get("Content-Length", 0)), MOST_BYTES)
            text = self.rfile.read(length).decode(errors="replace")
            # Texts of about the same length get the same shape, and so can share a batch.
            tokens = tokenizer(text, truncation=True, padding=True, pad_to_multiple_of=32)
            request = {key: np.array(tokens[key]) for key in ("input_ids", "attention_mask")}
            try:
                label, score = client.call(request, timeout=60)
            except (baton.Timeout, baton.ServerLost) as error:
                self.send_error(503, explain=str(error))
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"label": label, "score": float(score)}).encode())

    http.RequestHandlerClass = Handler
    http.serve_forever()


def main() -> None:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    parser = argparse.ArgumentParser(description="Classifies the text of each POST request.")
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    name = f"classifier-{os.getpid()}"

    http = ThreadingHTTPServer(("127.0.0.1", given.port), BaseHTTPRequestHandler)
    http.socket.listen(256)
    arguments = http, baton.Client(name), AutoTokenizer.from_pretrained(given.model)
    for _ in range(given.workers):
        multiprocessing.get_context("fork").Process(
            target=serve_http, args=arguments, daemon=True
        ).start()

    model = AutoModelForSequenceClassification.from_pretrained(given.model).to(given.device)

    def classify(batch: dict[str, Any]) -> tuple[list[str], Any]:
        scores, best = model(**batch).logits.softmax(dim=1).max(dim=1)
        return [model.config.id2label[index] for index in best.tolist()], scores

    with baton.Server(name, classify, max_delay=0.002, device=given.device) as server:
        signal.signal(signal.SIGTERM, lambda *_: server.stop())
        print(f"listening on port {http.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
