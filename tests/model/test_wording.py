import pytest

from dispatcher.model.resources import GPU
from dispatcher.model.wording import share_text


@pytest.mark.parametrize(
    ("deserved", "allocated", "words"),
    [
        ({}, {"cpu": 0}, ""),
        ({"pods": 3}, {"pods": 1}, ""),
        ({"cpu": 2000, "pods": 1}, {"cpu": 500, "pods": 2}, "under its share by cpu 1.5"),
        ({GPU: 8, "cpu": 9000}, {GPU: 8, "cpu": 1000}, "at its share"),
        ({}, {GPU: 8}, f"over its share by {GPU} 8"),
        ({GPU: 8, "cpu": 1000}, {GPU: 2, "cpu": 3000}, f"over its share by cpu 2 and under it by {GPU} 6"),
    ],
)
def test_a_share_is_put_into_words(deserved, allocated, words):
    assert share_text(deserved=deserved, allocated=allocated) == words
    assert share_text(deserved=deserved, allocated=allocated, person=True) == words.replace("its", "their")
