"""Send chat completion requests to the user's endpoint. Only this module reads the API key."""

import json
import os
import re
from urllib.parse import urlsplit

import openai

from calipers.errors import InputError, quote_value
from calipers.judge.cache import Reply
from calipers.judge.prompts import Prompt
from calipers.judge.settings import KEY_VARIABLE, JudgeSettings
from calipers.runtime.proxies import create_http_client

# Shorter keys are placeholders such as "1" or "none", and redacting those would corrupt the replies.
_MIN_SECRET_LENGTH = 8
# The client adds such headers from OPENAI_* environment variables, whatever the host.
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|passw|cookie|credential|signature|^openai-", re.IGNORECASE)
# A path segment of the endpoint that may be a token: long, and with a digit.
_PATH_TOKEN = re.compile(r"(?=[^/]*\d)[^/]{20,}")


class Endpoint:
    def __init__(self, settings: JudgeSettings) -> None:
        self.url, self.model = settings.endpoint.rstrip("/"), settings.model
        self.request_parameters = settings.request_parameters
        self._key_variable, self._key = settings.key_variable or KEY_VARIABLE, _read_api_key(settings.key_variable)
        self._secrets = _PATH_TOKEN.findall(urlsplit(self.url).path)
        if len(self._key) >= _MIN_SECRET_LENGTH:
            self._secrets.insert(0, self._key)
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # by default, the client sends OPENAI_API_KEY to any host
            timeout=settings.timeout,
            max_retries=settings.retries,
            http_client=create_http_client(lambda: openai.DefaultHttpxClient(follow_redirects=False)),
        )
        credential_headers = [name for name in self.client.default_headers if _CREDENTIAL_HEADER.search(name)]
        self._headers: dict[str, str | openai.Omit] = {
            name: openai.Omit() for name in credential_headers if name.lower() != "authorization"
        }
        self._headers["Authorization"] = f"Bearer {self.client.api_key}"

    def build_cache_key(self, prompt: Prompt) -> object:
        """Return all the values that determine the reply to `prompt`."""
        return self.url, self.model, self.request_parameters, prompt

    def fetch_reply(self, prompt: Prompt) -> Reply:
        """Return the reply to `prompt`, which may be `failed`. Raise `InputError` if every request would fail."""
        try:
            response = self.client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=[{"role": "system", "content": prompt[0]}, {"role": "user", "content": prompt[1]}],
                extra_body=self.request_parameters,
                extra_headers=self._headers,
            )
            return self._parse_response(response.text)
        except openai.APITimeoutError:
            return Reply("The request timed out.", failed=True)
        except openai.APIConnectionError as error:
            # The class is compared by name, because its module depends on the version of openai.
            if type(error.__cause__).__name__ != "ConnectError":
                return Reply("The connection broke.", failed=True)
            cause = f"Cannot connect to {self.url}: {error.__cause__}."
            remedy = "Check --endpoint, and that the server runs."
        except openai.APIStatusError as error:
            body = self._redact_secrets(str(error.body))[:300]
            if (description := self._describe_fatal_status(error.status_code, body)) is None:
                return Reply(f"HTTP {error.status_code}: {body}", failed=True)
            cause, remedy = description
        # Raised outside the handlers, so that its `__context__` does not reference the request and its headers.
        raise InputError(
            self._redact_secrets(cause), self._redact_secrets(remedy), code="judge_endpoint", option="endpoint"
        )

    def _describe_fatal_status(self, status: int, body: str) -> tuple[str, str] | None:
        """Return the cause and the remedy for an HTTP `status` that every request would get, else None."""
        if status == 401:  # `body` is omitted, because it may quote part of the key
            reason = "refused the key" if self._key else "wants a key"
            remedy = f"Put a valid one in the environment variable {self._key_variable}."
            return f"{self.url} {reason} (HTTP 401).", remedy
        if status == 404:
            remedy = f"Check --model {quote_value(self.model)}, and --endpoint."
            return f"{self.url} answered HTTP 404: {body!r}.", remedy
        if status < 400:
            return f"{self.url} redirects (HTTP {status}), which is not followed.", "Give --endpoint the final address."
        return None

    def _parse_response(self, body: str) -> Reply:
        try:
            choice = json.loads(body)["choices"][0]
            text = choice["message"].get("content") or choice["message"].get("refusal") or ""
            return Reply(self._redact_secrets(text), cut_short=choice.get("finish_reason") == "length")
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            # `body` is not quoted, because it could contain the key in any escaped form.
            return Reply("The answer is not a chat completion.", failed=True)

    def _redact_secrets(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # a lone surrogate cannot be stored
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text


def _read_api_key(variable: str | None) -> str:
    """Return the key in the environment `variable`, by default `KEY_VARIABLE`, which may be unset."""
    key = os.environ.get(variable or KEY_VARIABLE, "").strip()
    if variable and not key:  # `variable` is not quoted, in case the user passed the key itself
        raise InputError(
            "The variable that --key-variable names is not set.",
            "Export the key, and give only the name.",
            code="invalid_option",
            option="key_variable",
        )
    if re.search(r"""[^!-~]|["'\\]""", key):
        raise InputError(
            f"{variable or KEY_VARIABLE} has a space, a quote, a backslash or a character outside printable ASCII.",
            "Copy the key again.",
            code="invalid_option",
            option="key_variable",
        )
    return key
