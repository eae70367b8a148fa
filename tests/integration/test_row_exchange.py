"""Two processes over Gloo, with a table that is trained by row."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

from helpers import prepare, walks
from row_exchange import WIDTH, train


def test_workers_send_only_their_rows_and_end_like_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    prepared, _ = prepare(walks(users=240, items=3000), tmp_path)
    spawn = multiprocessing.get_context("spawn")
    # A pool each, because a process keeps the rank with which it first joined.
    with ProcessPoolExecutor(1, spawn) as zero, ProcessPoolExecutor(1, spawn) as one:
        # With the larger microbatches, one worker has none.
        for tokens in (40, 4000):
            futures = [
                pool.submit(train, tmp_path, rank, 2, tokens)
                for rank, pool in enumerate((zero, one))
            ]
            alone, _ = train(tmp_path, 0, 1, tokens)
            (first, sent), (second, _) = (future.result(120) for future in futures)
            torch.testing.assert_close(first, second, rtol=0, atol=0)
            torch.testing.assert_close(first, alone, rtol=0, atol=1e-4)
            assert sent < len(prepared.catalogue) * WIDTH / 5
