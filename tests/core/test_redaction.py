"""What counts as a secret or as a local path."""

import pytest

from covey.core.redaction import SECRET, for_sharing, masked, options_holding, without_secrets

SECRET_NAMES = """api_key apiKey API_KEY api-key apikey APIKey OPENAI_API_KEY X-Api-Key token hf_token
accessToken password db_password dbPass passwd secret client_secret aws_secret_access_key credentials auth
Authorization private_key license_key api_key_2 api_keys auth_header password_for_db"""
PLAIN_NAMES = """key obs_key mask_key num_tokens max_tokens maxTokens tokens tokenizer token_colour pad_token author
secret_room passengers compass bypass monkey api_key_file auth_mode keyboard"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_is_known_by_its_name_at_any_depth(name):
    options = {name: "hunter2-a", "servers": [{"port": 8080, name: "hunter2-b"}], "config": {"db": {name: 98765432}}}
    stored = without_secrets(options)
    assert stored == {name: SECRET, "servers": [{"port": 8080, name: SECRET}], "config": {"db": {name: SECRET}}}
    assert list(options_holding(SECRET, stored)) == [name, "servers", f"config.db.{name}"]
    assert without_secrets(stored) == stored


@pytest.mark.parametrize("name", PLAIN_NAMES.split())
def test_other_names_are_no_secrets(name):
    assert without_secrets({name: "avail_actions", "more": {name: 4096}}) == {
        name: "avail_actions",
        "more": {name: 4096},
    }


def test_a_switch_a_small_number_or_an_empty_value_is_no_secret():
    options = {"auth": False, "secret": 3, "api_key": "", "token": None, "allow_pass": True}
    assert without_secrets(options) == options


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("postgres://ann:p@ss:w0rd@db.test:5432/city", "postgres://ann:<secret>@db.test:5432/city"),
        ("https://sim.test/run?city=a&api_key=k3y-one&n=2", "https://sim.test/run?city=a&api_key=<secret>&n=2"),
        ("Server=db;Password=k3y-two;Port=1", "Server=db;Password=<secret>;Port=1"),
        ("sim --token k3y-three --fast", "sim --token <secret> --fast"),
        (["--password", "k3y-four", "--fast"], ["--password", SECRET, "--fast"]),
        ([("Authorization", "k3y-five")], [("Authorization", SECRET)]),
        ("Bearer abc.123.def", "Bearer <secret>"),
        ("https://sim.test:8080/a?max_tokens=4096", "https://sim.test:8080/a?max_tokens=4096"),
        (["token", "coin"], ["token", "coin"]),
        ("Basic scenario", "Basic scenario"),
    ],
)
def test_a_secret_is_known_by_its_form(value, stored):
    assert without_secrets({"server": value}) == {"server": stored}


def test_a_secret_that_was_seen_is_masked_in_messages():
    without_secrets({"url": "redis://:s3same-open@cache.test", "token": "t0ken(1)"})
    assert masked("'s3same-open' and t0ken(1) were refused") == "'<secret>' and <secret> were refused"


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("/home/ann/city/env.py:make", ".../env.py:make"),
        ("/Users/Ann Lee/my city/net.xml", ".../net.xml"),
        ("C:\\Users\\ann\\net.xml", ".../net.xml"),
        ("vmas:/home/ann/scenario.py", "vmas:.../scenario.py"),
        ("a=/home/ann/a.py:A,b=/home/ann/b.py:B", "a=.../a.py:A,b=.../b.py:B"),
        ("file:///home/ann/net.xml", "file://.../net.xml"),
        ("There is no file /home/ann/env.py. Check it.", "There is no file .../env.py. Check it."),
        ("https://sim.test/maps/a.xml", "https://sim.test/maps/a.xml"),
        ("maps/city/a.xml", "maps/city/a.xml"),
        ("pettingzoo:classic/rps-v2", "pettingzoo:classic/rps-v2"),
    ],
)
def test_what_is_shared_has_no_absolute_path(text, shared):
    assert for_sharing({"files": [text]}) == {"files": [shared]}
    assert for_sharing(shared) == shared
