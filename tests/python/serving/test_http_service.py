"""The example's service answers as its model does."""

import http.client
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

transformers = pytest.importorskip("transformers")
ROOT = Path(__file__).parents[3]


def test_it_answers_as_the_model_does_and_stops_on_sigterm(tmp_path, device):
    texts = [line for line in (ROOT / "docs" / "concepts.md").read_text().splitlines() if line]
    tokenizer = transformers.BertTokenizerFast().train_new_from_iterator(texts, 300)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(config).eval()
    for part in tokenizer, model:
        part.save_pretrained(tmp_path)

    def post(text):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", "/", text.encode())
        return json.load(connection.getresponse())

    options = f"--model={tmp_path}", f"--device={device.replace('host', 'cpu')}", "--port=0"
    with subprocess.Popen(
        [sys.executable, ROOT / "examples" / "http_service.py", *options],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
    ) as service:
        try:
            port = int(service.stdout.readline().split()[-1])
            with ThreadPoolExecutor(8) as threads:
                answers = list(threads.map(post, texts))
        finally:
            service.terminate()
    assert service.returncode == 0
    for text, answer in zip(texts, answers, strict=True):
        score, best = model(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0).max(0)
        assert answer == {"label": f"LABEL_{best}", "score": pytest.approx(score.item(), abs=1e-3)}
