"""Kafka's config providers, and the encoding of the files that hold credentials."""

import pytest

from harness import programs
from harness.client import Client
from harness.codes import Code
from harness.process import free_port, run
from harness.sasl import LoginError, log_in
from harness.secured import login_module

PACKAGE = "org.apache.kafka.common.config.provider"
PROVIDERS = {
    "config.providers": "env,file,dir",
    "config.providers.env.class": f"{PACKAGE}.EnvVarConfigProvider",
    "config.providers.file.class": f"{PACKAGE}.FileConfigProvider",
    "config.providers.dir.class": f"{PACKAGE}.DirectoryConfigProvider",
}
JAAS_KEY = "listener.name.sasl_plaintext.plain.sasl.jaas.config"


def format_jaas(**passwords):
    users = " ".join(f'user_{user}="{password}"' for user, password in passwords.items())
    return f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"


def create_sasl_broker(lab, settings):
    """Return an unstarted broker, and the address of its SASL listener."""
    broker = lab.broker(settings, start=False)
    address = f"{broker.host}:{free_port()}"
    broker.settings["listeners"] += f",SASL_PLAINTEXT://{address}"
    broker.settings["sasl.enabled.mechanisms"] = "PLAIN"
    broker.settings["connection.failed.authentication.delay.ms"] = 0
    return broker, address


def authenticates(address, user, password):
    with Client(address) as client:
        try:
            log_in(client, "PLAIN", user, password)
        except LoginError:
            return False
        return True


def get_start_error(broker):
    """Start the broker from its file as it is, and return what it logs if it exits."""
    result = run(broker.command, check=False, env=broker.env, seconds=20)
    assert result.returncode != 0
    return result.stderr


def test_each_provider_supplies_a_password(own_lab, tmp_path):
    (tmp_path / "users.properties").write_text("bob=from-a-file\n")
    (tmp_path / "cy").write_text("from-a-directory")
    references = {
        "ann": "${env:ANN_PASSWORD}",
        "bob": f"${{file:{tmp_path}/users.properties:bob}}",
        "cy": f"${{dir:{tmp_path}:cy}}",
    }
    settings = {
        **PROVIDERS,
        "config.providers.env.param.allowlist.pattern": "ANN_.*",
        "config.providers.file.param.allowed.paths": tmp_path,
        JAAS_KEY: format_jaas(**references),
    }
    broker, address = create_sasl_broker(own_lab, settings)
    broker.env["ANN_PASSWORD"] = "from-a-variable"
    broker.start()
    passwords = {"ann": "from-a-variable", "bob": "from-a-file", "cy": "from-a-directory"}
    for user, password in passwords.items():
        assert authenticates(address, user, password)
        assert not authenticates(address, user, references[user])

    client_file = tmp_path / "client.properties"
    client_settings = {
        **PROVIDERS,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": login_module("PLAIN", "bob", references["bob"]),
    }
    client_file.write_text("".join(f"{key}={value}\n" for key, value in client_settings.items()))
    flags = ["--bootstrap-server", address, "--command-config", client_file]
    assert run([programs.zooka(), "topics", "--list", *flags]).stderr == ""


@pytest.mark.zooka_only
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "undeclared provider"),
        (PROVIDERS, "the variable is not set"),
        ({**PROVIDERS, "config.providers.env.class": "com.example.Vault"}, "Java plug-in"),
    ],
)
def test_an_unresolved_reference_stops_the_start(own_lab, settings, expected):
    broker, _ = create_sasl_broker(own_lab, {**settings, JAAS_KEY: format_jaas(a="${env:UNSET}")})
    broker.write_settings()
    assert expected in get_start_error(broker)


@pytest.mark.zooka_only
def test_dynamic_settings_are_resolved_and_no_secret_is_shown(own_lab):
    settings = {**PROVIDERS, "password.encoder.secret": "s", JAAS_KEY: format_jaas(ann="old")}
    broker, address = create_sasl_broker(own_lab, {**settings, "broker.rack": "${env:RACK}"})
    broker.env |= {"SECRET": "hush-1234", "RACK": "hush-rack"}
    with broker.start().connect() as client:

        def alter(key, value):
            configs = [{"name": key, "config_operation": 0, "value": value}]
            resource = {"resource_type": 4, "resource_name": "1", "configs": configs}
            [result] = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
            assert "hush" not in str(result)
            return result.error_code

        assert alter(JAAS_KEY, format_jaas(ann="${env:UNSET}")) == Code.INVALID_REQUEST
        assert alter("log.retention.ms", "${env:SECRET}") == Code.INVALID_REQUEST
        assert authenticates(address, "ann", "old")
        assert alter(JAAS_KEY, format_jaas(ann="${env:SECRET}")) == Code.NONE
        assert authenticates(address, "ann", "hush-1234")
        assert alter("ssl.provider", "${env:SECRET}") == Code.NONE
        resource = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
        response = client.call("DescribeConfigs", 4, resources=[resource], include_synonyms=True)
    values = {entry.name: entry.value for entry in response.results[0].configs}
    assert (values["ssl.provider"], values["broker.rack"]) == ("${env:SECRET}", "${env:RACK}")
    assert "hush" not in str(response) + broker.stderr()


@pytest.mark.zooka_only
@pytest.mark.parametrize("source", ["properties", "jaas", "environment"])
def test_a_latin_1_password_stops_the_start(own_lab, tmp_path, source):
    broker, _ = create_sasl_broker(own_lab, {})
    broker.write_settings()
    jaas = format_jaas(ann="café")
    if source == "properties":
        lines = f"# café\n{JAAS_KEY}={jaas}\n".encode("latin-1")
        broker.settings_file.write_bytes(lines + broker.settings_file.read_bytes())
    elif source == "jaas":
        jaas_file = tmp_path / "jaas.conf"
        jaas_file.write_text(f"KafkaServer {{ // café\n{jaas}\n}};", "latin-1")
        broker.env["KAFKA_OPTS"] = f"-Djava.security.auth.login.config={jaas_file}"
    else:
        broker.env["KAFKA_SSL_KEY_PASSWORD"] = b"caf\xe9".decode(errors="surrogateescape")
    expected = '"ssl.key.password" is not UTF-8'
    if source != "environment":
        expected = "line 2: a character is not valid UTF-8"
    assert expected in get_start_error(broker)
