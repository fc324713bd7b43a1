"""What counts as a secret or as a local path."""

import pytest

from covey import InputError
from covey.config.environments.stored_options import require_secrets
from covey.privacy.redaction import SECRET, for_sharing, masked, options_holding, without_secrets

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


AMBIGUOUS_NAMES = "key groq_key mapsKey KEYS secret_access token_a reward_token pass first_pass bot_tok sig pin cookie"
GENERATED = """gsk_4fT9xQ2mLp0ZrV7b pk.eyJ1IjoiYW5uIn0.Zk3 9f86d081884c7d659a2feaa0c55ad015 XQv7k my-secret-value
123e4567-e89b-12d3-a456-426614174000 wJalrXUtnFEMI/K7MDENG/bPxRfiCY qhzvtkwplmxnrbsdgfjcyaeu"""


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES.split())
def test_under_an_ambiguous_name_the_value_decides(name):
    for value in GENERATED.split():
        assert without_secrets({"llm": {name: value}}) == {"llm": {name: SECRET}}, value
    for value in ("coin", "Gem", "avail_actions", "agent_0", "gem2", "X", "actionMask", ["coin", "gem"], 7):
        assert without_secrets({"llm": {name: value}}) == {"llm": {name: value}}


@pytest.mark.parametrize(
    "value",
    ["lbforaging:Foraging-15x15-2p-3f-v3", "3s5z_vs_3s6z", "WORLD.RGB", "grid10x10", "pos3d", "player1", 123456],
)
def test_the_name_of_a_task_or_an_entry_is_no_secret_key(value):
    assert without_secrets({"key": value}) == {"key": value}


@pytest.mark.parametrize("name", ["api_key", "password", "token", "dbpass", "secret_key_base"])
def test_a_short_word_is_a_secret_under_a_name_that_says_so(name):
    assert without_secrets({name: "w0mbat", "db": {name: "zebra"}}) == {name: SECRET, "db": {name: SECRET}}


def test_a_key_of_a_table_holds_no_secret_and_no_path():
    stored = for_sharing({"maps": {"/home/ann/a.xml": 1}, "weights": {"redis://:pa55-key@cache.test": 2}})
    assert stored == {"maps": {".../a.xml": 1}, "weights": {"redis://:<secret>@cache.test": 2}}
    assert [*options_holding(".../", stored), *options_holding(SECRET, stored)] == ["maps", "weights"]


def test_the_request_for_a_secret_is_left_whole_in_a_report():
    with pytest.raises(InputError, match="only by a command that takes it") as refusal:
        require_secrets({"api_key": SECRET, "token": SECRET}, "env")
    assert for_sharing(str(refusal.value)) == str(refusal.value)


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
        ("https://sim.test/v1?key=abc123&x=1", "https://sim.test/v1?key=<secret>&x=1"),
        ("https://sim.test/c?sv=1&sig=Zk3%2Fq9Lm", "https://sim.test/c?sv=1&sig=<secret>"),
        ("https://t0kenOfAnn@git.test/r.git", "https://<secret>@git.test/r.git"),
        ("postgres://ann:k3y/six@db.test/city", "postgres://ann:<secret>@db.test/city"),
        ('{"password": "k3y seven", "token": 3}', '{"password": "<secret>", "token": 3}'),
        ("X-API-Key: k3y-eight", "X-API-Key: <secret>"),
        ("Authorization: Token k3y-nine", "Authorization: Token <secret>"),
        ("user: ann\npassword: k3y-ten", "user: ann\npassword: <secret>"),
        ("host=db password='k3y eleven' port=1", "host=db password='<secret>' port=1"),
        ("ssh://git@git.test/r.git", "ssh://git@git.test/r.git"),
        ("https://sim.test:8080/maps/a@2?key=name", "https://sim.test:8080/maps/a@2?key=name"),
        ("auth:make", "auth:make"),
        ("Basic scenario", "Basic scenario"),
    ],
)
def test_a_secret_is_known_by_its_form(value, stored):
    assert without_secrets({"server": value}) == without_secrets({"server": stored}) == {"server": stored}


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
