"""Keeps whatever may be secret in a server's URL out of all that is stored or shown.

A token cannot be told from any other word, so all that follows the host counts as secret, and so does a login, unless
the path has only the usual words. Such a URL is replaced as soon as it is read by one that names an environment
variable, as in `http://host:8000/FACTGAP_URL_5D41402A`. The variable holds the whole URL, for the client that calls the
server and for the processes that a command starts. No other code ever has the secret, so none can write it.
"""

import base64
import hashlib
import logging
import os
import re
from functools import cache
from urllib.parse import unquote, urlsplit

from factgap_core.errors import FactgapError

_PREFIX = "FACTGAP_URL_"
_VARIABLE = re.compile(rf"{_PREFIX}[0-9A-F]{{8}}")
_USUAL_WORD = re.compile(r"|v\d(beta\d?)?|api|openai|ollama|inference|engines|compatible-mode|w|wiki|api\.php")
_LOGGERS_OF_URLS = ("httpx", "httpx2", "openai._base_client", "urllib3.connectionpool", "urllib3.util.retry")


def is_url(text: str) -> bool:
    return text.strip().lower().startswith(("http://", "https://"))


def hide_secrets(url: str) -> str:
    """The form in which a URL is kept. The `ValueError` for one that cannot be read quotes none of it."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        _ = parts.port  # which raises if it is no number
    except ValueError:
        parts = urlsplit("")
    if not (is_url(url) and parts.hostname) or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(
            "a URL is written as in http://localhost:8000/v1, with %2F, %3F, %23 and %40 for any /, ?, # and @ in a "
            "password or a token"
        )
    if _variable_in(url) or not _secrets_of(url):
        return url
    host = parts.netloc.rpartition("@")[2]
    variable = _PREFIX + _slow_digest(url, host)
    os.environ[variable] = url
    return f"{parts.scheme}://{host}/{variable}"


def whole_url(url: str) -> str:
    """The URL to call, for one that `hide_secrets` gave."""
    variable = _variable_in(url)
    if variable is None:
        return url
    if not os.environ.get(variable):
        raise FactgapError(
            f"{url} stands for a URL that may hold a secret, and so was not stored.",
            f"Give the whole URL in its place, or put it in the environment variable {variable}.",
        )
    for name in _LOGGERS_OF_URLS:  # a program that calls factgap may show their messages
        logging.getLogger(name).addFilter(_scrub_record)
    return os.environ[variable]


def hidden_urls() -> dict[str, str]:
    """The variables, for a process that inherits none."""
    return {name: url for name, url in os.environ.items() if _VARIABLE.fullmatch(name)}


def scrubbed(text: str) -> str:
    """For what a server or a library says, which may quote the URL that was called."""
    secrets = {secret for url in hidden_urls().values() for secret in _secrets_of(url)}
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = "".join(map(_as_typed_or_encoded, secret))
        text = re.sub(rf"(?:(?<![^\W_])|(?<=%\w\w)){pattern}(?![^\W_])", "[hidden]", text)
    return text


def _as_typed_or_encoded(character: str) -> str:
    encoded = "".join(f"%{byte:02x}" for byte in character.encode())
    return f"(?:{re.escape(character)}|(?i:{encoded}))"


def _scrub_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = scrubbed(record.getMessage()), ()
    return True


def _variable_in(url: str) -> str | None:
    parts = urlsplit(url)
    name = parts.path.removeprefix("/")
    is_all = "@" not in parts.netloc and not parts.query and not parts.fragment
    return name if is_all and _VARIABLE.fullmatch(name) else None


def _secrets_of(url: str) -> set[str]:
    """Each part that may be one, as it was typed and as a server reads it."""
    parts = urlsplit(url)
    found = [word for word in parts.path.split("/") if not _USUAL_WORD.fullmatch(word)]
    found += [pair.partition("=")[2] or pair for pair in parts.query.split("&")]
    found += [parts.fragment, parts.username or "", parts.password or ""]
    if parts.username or parts.password:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        found.append(base64.b64encode(login.encode()).decode())
    return {form for secret in found if secret for form in (secret, unquote(secret))}


@cache
def _slow_digest(url: str, host: str) -> str:
    """It tells two URLs of one host apart, and is slow so that it is of little use for guessing a password."""
    return hashlib.pbkdf2_hmac("sha256", url.encode(), host.encode(), 200_000)[:4].hex().upper()
