import json
import logging
import threading
import traceback

import pytest

from calipers import InputError

KEY = "made-up-key-0123456789"


def test_retry_after_is_honoured(mock):
    mock.answer = lambda request: (429, "{}", ("Retry-After", "1")) if len(mock.requests) == 1 else "Rating: 3"
    assert mock.judge(["x"], retries=1)["rating"].to_list() == [3]
    assert mock.requests[1].received_at - mock.requests[0].received_at >= 1


def test_failures_are_unscored_and_only_they_are_requested_again(mock):
    default_answer = mock.answer
    mock.answer = lambda request: (500, "broken") if request.blocks["answer"] == "2" else default_answer(request)
    judged = mock.judge(["1", "2", "word", "1"], retries=1)
    assert judged["rating"].to_list() == [1, None, None, 1]
    assert judged["judge_status"].to_list() == ["scored", "failed", "unparsable", "scored"]
    assert judged["judge_reply"][1] == "HTTP 500: broken"
    assert len(mock.requests) == 4
    mock.answer = default_answer
    assert mock.judge(["1", "2", "word", "1"])["rating"].to_list() == [1, 2, None, 1]
    assert len(mock.requests) == 5


def test_a_slow_reply_times_out(mock):
    test_finished = threading.Event()
    mock.answer = lambda request: test_finished.wait(30) and None
    judged = mock.judge(["1"], timeout=0.2, retries=1)
    test_finished.set()
    assert judged.select("rating", "judge_status", "judge_reply").row(0) == (None, "failed", "The request timed out.")
    assert len(mock.requests) == 2


def make_completion(content, finish_reason="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]})


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ((200, "<html>Rating: 5"), "failed"),
        ((200, '{"choices": []}'), "failed"),
        ((200, '{"choices": [{"message": 3}]}'), "failed"),
        ((200, "null"), "failed"),
        ((200, "not gzip", ("Content-Encoding", "gzip")), "failed"),
        ((400, "too long"), "failed"),
        (None, "failed"),
        (make_completion(5), "failed"),
        (make_completion(None), "unparsable"),
        (make_completion("\ud83d \x00"), "unparsable"),
        (make_completion("Rating: 1", "length"), "unparsable"),
    ],
)
def test_malformed_response_gives_no_rating(mock, answer, status):
    mock.answer = lambda request: answer
    for _ in range(2):
        assert mock.judge(["1"]).select("rating", "judge_status").row(0) == (None, status)
    assert len(mock.requests) == (2 if status == "failed" else 1)


def test_concurrency_is_used_and_bounded(mock):
    barrier = threading.Barrier(3, timeout=20)
    mock.answer = lambda request: (barrier.wait(), threading.Event().wait(0.05), "Rating: 2")[-1]
    assert mock.judge(list("abcdefghijkl"), concurrency=3)["rating"].to_list() == [2] * 12
    assert mock.peak_concurrency == 3


def test_options_that_affect_the_reply_change_the_cache_key(mock, other_mock):
    data = {"answer": ["1"], "gold": ["2"]}
    changes = [{}, {"model": "other"}, {"criterion": "Be harsh."}, {"highest": 9}, {"reference": "gold"}]
    changes += [{"question": "gold"}, {"parameters": ["temperature=null", "seed=3", "user=me"]}]
    for change in [*changes, *changes, {"timeout": 9, "concurrency": 1}, {"endpoint": other_mock.url}]:
        mock.judge(data, **change)
    assert (len(mock.requests), len(other_mock.requests)) == (len(changes), 1)
    assert mock.requests[0].body["temperature"] == 0
    assert mock.requests[-1].body | {"messages": 0} == {"model": "mock", "messages": 0, "seed": 3, "user": "me"}


def test_corrupt_cache_entry_is_requested_again(mock, tmp_path):
    mock.judge(["1"], cache=tmp_path / "kept")
    next((tmp_path / "kept").rglob("*.json")).write_text('{"text": "Rat')
    assert mock.judge(["1"], cache=tmp_path / "kept")["rating"].to_list() == [1]
    assert len(mock.requests) == 2


def test_echoed_key_is_redacted_from_output_cache_and_logs(mock, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CALIPERS_JUDGE_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    replies = {"reply": f"{KEY}\nRating: 2", "error": (400, json.dumps({"error": KEY})), "junk": (200, KEY)}
    mock.answer = lambda request: replies[request.blocks["answer"]]
    judged = mock.judge(list(replies))
    assert {request.headers["Authorization"] for request in mock.requests} == {f"Bearer {KEY}"}
    assert judged["rating"].to_list() == [2, None, None]
    (cache_file,) = tmp_path.rglob("*.json")
    assert KEY not in judged.write_ndjson() + cache_file.read_text() + caplog.text


@pytest.mark.parametrize(("status", "message"), [(401, "refused the key"), (404, "model="), (307, "redirects")])
def test_permanent_http_error_stops_the_run(mock, other_mock, monkeypatch, status, message):
    monkeypatch.setenv("MY_KEY", KEY)
    mock.answer = lambda request: (status, KEY, ("Location", f"{other_mock.url}/chat/completions"))
    with pytest.raises(InputError, match=message) as caught:
        mock.judge(list("abcdefgh"), key_variable="MY_KEY", concurrency=2)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(mock.requests) <= 2
    assert not other_mock.requests


def test_misplaced_key_is_absent_from_the_error(mock, monkeypatch):
    monkeypatch.setenv("TORN", f"{KEY}\n{KEY}")
    addresses = [f"{mock.url}?key={KEY}", mock.url.replace("//", f"//me:{KEY}@")]
    for options in [{"key_variable": KEY}, {"key_variable": "TORN"}, *({"endpoint": url} for url in addresses)]:
        with pytest.raises(InputError) as caught:
            mock.judge(["1"], **options)
        assert KEY not in str(caught.value)
    assert not mock.requests


def test_openai_environment_credentials_are_not_sent(mock, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    mock.judge(["1"])
    assert KEY not in str(mock.requests[0].headers)


def test_unreachable_server_raises_an_input_error(mock):
    mock.stop()
    with pytest.raises(InputError, match="Cannot connect"):
        mock.judge(["1"])
