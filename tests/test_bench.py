"""The benchmark's choices. Its timings are not tested."""

import pytest

import speed as bench


@pytest.mark.parametrize(
    ("cores", "best", "tried"),
    [(16, 16, [16, 8]), (64, 4, [16, 8, 4, 2]), (6, 6, [6, 4]), (2, 0, [2, 1, 0])],
)
def test_the_baseline_gets_its_best_loaders_and_tries_one_step_past_them(
    monkeypatch, cores, best, tried
):
    monkeypatch.setattr(bench, "cpu_count", lambda: cores)
    asked = []

    def rate_with(loaders):
        asked.append(loaders)
        return 100 - abs(loaders - best)

    assert bench._best_loaders(rate_with) == best
    assert asked == tried
