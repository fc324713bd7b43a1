"""What counts as a secret. Some names always hold one, and under ambiguous names the form of the value decides."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

# Names are matched in lower case, with an underscore between their words.
_KINDS_OF_KEY = (
    "api|access|secret|private|auth|licen[cs]e|client|consumer|subscription|account|service|app|application|session"
    "|admin|refresh|encryption|signing|ssh|aws|azure|openai|anthropic|gemini|google|hf|wandb"
)
_SECRET_NAME = re.compile(
    rf"(password|passwd|passphrase|pass_word|pass_phrase|credential|secret|({_KINDS_OF_KEY})_?(key|token))s?$"
    r"|(^|_)((db|user|admin|root|login|proxy)_?pass|pwd|pw|passcode|creds|o?auth|authori[sz]ation|authentication|jwt)$"
    r"|(^|_)(password|(api|secret)_?key|(access|api|auth)_token)_(?!(file|path|dir|env|var|name|url|type|length|len|size)$)"
)
_OFTEN_SECRET_NAME = re.compile(r"token$|(^|_)(pass|bearer|cookie)$")
_SOMETIMES_SECRET_NAME = re.compile(
    r"(key|token|pass)s?$|(^|_)(key|token|tok|secret|pass|pin|login|sig|signature|sas|salt|cookies?|webhook)(_|$)"
)
_NEVER_SECRET_NAME = re.compile(
    r"(^|_)(n|num|max|min|per|pad|bos|eos|sep|unk|cls|mask|start|stop|end)_?tokens?$"
    r"|(^|_)(obs|observation|state|action|mask|reward|info|sort|cache|rng|prng|seed)_?keys?$|_(file|path|dir|env|var)$"
)
_NAME_ENDING = re.compile(r"(_(\d+|value|string|str|text|header|hash|id|hex|json))+$")
_WORD = re.compile(r"[A-Z]+(?![a-z])s?|[A-Z]?[a-z]+|\d+")
_SMALLEST_SECRET_NUMBER = 1000  # a game may well have a secret that is a small number

_UNLIKE_A_SHORT_WORD = re.compile(r".{25}|\d{3}|[A-Za-z]{13}|[A-Za-z]{6}\d|\d[A-Za-z]{2}|\w[!@#$%^&*+=]+\w")
_UNLIKE_A_NAME = re.compile(r"(?i:secret|passw)|\d{12}|[a-z]{20}|[A-Z]{16}|[A-Za-z][-_]?\d{5}|[A-Za-z]{6}\d{3}")
_DIMENSIONS = re.compile(r"\d{1,4}([xv]\d{1,4})+(?![A-Za-z\d])|(?<!\d)\d[dD](?![A-Za-z\d])")  # as in 8x8, 5v5 and 2d

_SECRET_TEXT = re.compile(
    r"://[^\s/:@]*:(?P<password>(?!\d+/)(?:(?!://)[^\s?\"])+|[^\s/]+)@"
    r"|\b(?:Bearer|Basic) (?P<header>(?![A-Za-z][a-z]*(?:\s|$))[\w.~+/=-]{8,})"
    r"|(?P<block>-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*))"
    r"|(?<![\w-])(?P<key>(?:sk-|ghp_|github_pat_|glpat-|xox[abp]-)[\w-]{16,}|hf_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16})"
)
_USER_IN_URL = re.compile(r"(?P<web>https?)?://(?P<user>[^\s/:@]+)(?P<password>:[^\s/]*)?@")
# A colon needs a space, a quote or a header's hyphen beside it, since `auth:make` names a factory.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+(?:["']?\ *=\ *|["']\ *:\ *|:\ +)|\w+-[\w-]+:|--[\w.-]+\ +(?!-))
    (?=(?:(?:Bearer|Basic|Token)\ )?
    (?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)'|(?P<bare>\[[^\]]*\]|\{[^}]*\}|[^\s&;]+)))""",
    re.VERBOSE,
)
_NO_SECRET = re.compile(r"([0-9]{1,3}|(?i:true|false|none|null)|\.\.\.|<secret>|)[,}\]]*")


def is_secret_name(name: object) -> bool:
    """Whether it names a secret whatever the value looks like."""
    words = _words(name)
    return words == "token" or bool(_SECRET_NAME.search(_NAME_ENDING.sub("", words)))


def is_secret(name: object, value: Any, is_suspect: bool = False) -> bool:
    """Under an ambiguous name that `is_suspect`, or that often holds a secret, only a short word is none."""
    if is_secret_name(name):
        return any(texts_in(value))
    words = _words(name)
    if _NEVER_SECRET_NAME.search(words) or not _SOMETIMES_SECRET_NAME.search(words):
        return False
    is_suspect = is_suspect or bool(_OFTEN_SECRET_NAME.search(words))
    return any(_looks_secret(text, is_suspect) for text in texts_in(value))


def secrets_within(text: str) -> Iterator[tuple[int, int]]:
    """Where a text holds secrets: in a URL, or as named values in a query, a header, JSON or a command line."""
    for match in _SECRET_TEXT.finditer(text):
        yield match.span(match.lastgroup or 0)
    for match in _USER_IN_URL.finditer(text):
        if _looks_secret(match["user"], is_suspect=bool(match["web"]) and not match["password"]):
            yield match.span("user")
    for match in _ASSIGNMENT.finditer(text):
        value, is_in_query = match.lastgroup or 0, text.endswith(("?", "&"), 0, match.start())
        if not _NO_SECRET.fullmatch(match[value]) and is_secret(match["name"], match[value], is_in_query):
            yield match.span(value)


def texts_in(value: Any) -> Iterator[str]:
    """The parts of a value that could be secrets, as text. A switch, a fraction or a small number is none."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)
    elif isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, str) or (isinstance(value, int) and abs(value) >= _SMALLEST_SECRET_NUMBER):
        yield str(value)


def _words(name: object) -> str:
    return "_".join(_WORD.findall(name)).lower() if isinstance(name, str) else ""


def _looks_secret(text: str, is_suspect: bool) -> bool:
    """A generated key changes between capitals, small letters and digits far more often than a name does."""
    if re.fullmatch(r"[^@?=]+\.[a-z]{2,4}", text):  # a file's name
        return False
    if _UNLIKE_A_NAME.search(text) or (is_suspect and _UNLIKE_A_SHORT_WORD.search(text)):
        return True
    for part in re.findall(r"[A-Za-z\d]{5,}", _DIMENSIONS.sub("", text)):
        words = len(_WORD.findall(part))
        if words > 2 and len(part) / words < (2 if len(part) < 8 else 3.5 if re.search(r"\d", part) else 3):
            return True
    return False
