"""Kafka's messages at any version, encoded and decoded from the schemas in Kafka's client jar.

A request is a dict with the schema's field names in snake case. A field that is left out gets its
default, and one that the version lacks is dropped. A response is a namespace with the same names.
"""

import json
import re
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from types import SimpleNamespace
from typing import Any

from harness import peers

_NUMBERS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "int64": "q",
    "float64": "d",
}
_NO_UUID = bytes(16)


class MalformedError(Exception):
    """The bytes do not follow the schema."""


@dataclass(frozen=True)
class Field:
    """A field of a message, or a whole message."""

    name: str
    type: str
    versions: range
    nullable: range
    flexible: range
    tag: int | None
    default: Any
    fields: tuple["Field", ...]


@dataclass(frozen=True)
class Api:
    key: int
    name: str
    request: Field
    response: Field


@cache
def apis() -> dict[str, Api]:
    """Return every API by its name, such as `Produce`."""
    return {
        name.removesuffix("Request"): Api(
            spec["apiKey"],
            name.removesuffix("Request"),
            message(name),
            message(name.removesuffix("Request") + "Response"),
        )
        for name, spec in _specs().items()
        if spec["type"] == "request"
    }


@cache
def in_zookeeper_mode() -> dict[str, range]:
    """Return the versions of each request that Kafka offers in ZooKeeper mode."""
    return {
        name.removesuffix("Request"): versions[:-1]
        if spec.get("latestVersionUnstable")
        else versions
        for name, spec in _specs().items()
        if "zkBroker" in spec.get("listeners", ())
        if (versions := _versions(spec["validVersions"]))
    }


@cache
def message(name: str) -> Field:
    """Return a schema by its name, such as `RequestHeader`."""
    spec = _specs()[name]
    common = {shared["name"]: shared["fields"] for shared in spec.get("commonStructs", [])}
    root = {**spec, "versions": spec["validVersions"]}
    return _field(root, common, _versions(spec["flexibleVersions"]))


@cache
def _specs() -> dict[str, Any]:
    [path] = peers.jars(peers.KAFKA).glob("kafka-clients-*.jar")
    with zipfile.ZipFile(path) as jar:
        names = [name for name in jar.namelist() if re.fullmatch(r"common/message/.*\.json", name)]
        specs = [json.loads(re.sub(rb"(?m)^\s*//.*$", b"", jar.read(name))) for name in names]
    return {spec["name"]: spec for spec in specs}


def _field(spec: Any, common: Mapping[str, Any], flexible: range) -> Field:
    kind = spec["type"]
    children = spec.get("fields") or common.get(kind.removeprefix("[]"), [])
    return Field(
        name=re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", spec["name"]).lower(),
        type=kind,
        versions=_versions(spec["versions"]),
        nullable=_versions(spec.get("nullableVersions", "none")),
        flexible=_versions(spec["flexibleVersions"]) if "flexibleVersions" in spec else flexible,
        tag=int(spec["tag"]) if "tag" in spec else None,
        default=_default(kind, spec.get("default")),
        fields=tuple(_field(child, common, flexible) for child in children),
    )


def _versions(text: str) -> range:
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), 1 << 15)
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def _default(kind: str, given: object) -> Any:
    if given == "null":
        return None
    if kind == "bool":
        return given in ("true", True)
    if kind in _NUMBERS:
        return int(str(given or 0), 0)
    if kind.startswith("[]"):
        return []
    return {"string": given or "", "bytes": b"", "records": b"", "uuid": _NO_UUID}.get(kind, {})


def varint(number: int) -> bytes:
    """Encode an unsigned varint."""
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(high) if high else bytes([low])


def encode(field: Field, version: int, value: Any, kind: str | None = None) -> bytes:
    kind = kind or field.type
    if kind in _NUMBERS:
        return struct.pack(f">{_NUMBERS[kind]}", value)
    if kind == "uuid":
        return bytes(value)
    if field.fields and not kind.startswith("[]"):
        return _encode_struct(field, version, value)
    if kind == "string" and value is not None:
        value = value.encode()
    length = -1 if value is None else len(value)
    if version in field.flexible:
        prefix = varint(length + 1)
    else:
        prefix = struct.pack(">h" if kind == "string" else ">i", length)
    if kind.startswith("[]"):
        return prefix + b"".join(encode(field, version, item, kind[2:]) for item in value or [])
    return prefix + (value or b"")


def _encode_struct(field: Field, version: int, values: Mapping[str, Any]) -> bytes:
    if unknown := values.keys() - {child.name for child in field.fields}:
        raise KeyError(f"{field.name} has no field {min(unknown)}")
    plain, tagged = [], []
    for child in field.fields:
        if version not in child.versions:
            continue
        if child.tag is None:
            default = child.default
            if default is None and version not in child.nullable:
                default = _default(child.type, None)
            plain.append(encode(child, version, values.get(child.name, default)))
        elif child.name in values:
            data = encode(child, version, values[child.name])
            tagged.append(varint(child.tag) + varint(len(data)) + data)
    if version in field.flexible:
        plain += [varint(len(tagged)), *tagged]
    return b"".join(plain)


def decode(field: Field, version: int, data: BytesIO, kind: str | None = None) -> Any:
    kind = kind or field.type
    if kind in _NUMBERS:
        layout = f">{_NUMBERS[kind]}"
        return struct.unpack(layout, _take(data, struct.calcsize(layout)))[0]
    if kind == "uuid":
        return _take(data, 16)
    if field.fields and not kind.startswith("[]"):
        absent = kind == field.type and version in field.nullable and _take(data, 1) == b"\xff"
        return None if absent else _decode_struct(field, version, data)
    if version in field.flexible:
        length = _take_varint(data) - 1
    else:
        length = decode(field, version, data, "int16" if kind == "string" else "int32")
    if length < 0:
        if version not in field.nullable:
            raise MalformedError(f"{field.name} may not be null at version {version}")
        return None
    if kind.startswith("[]"):
        return [decode(field, version, data, kind[2:]) for _ in range(length)]
    content = _take(data, length)
    return content.decode() if kind == "string" else content


def _decode_struct(field: Field, version: int, data: BytesIO) -> SimpleNamespace:
    present = [child for child in field.fields if version in child.versions]
    values = {
        child.name: decode(child, version, data) if child.tag is None else child.default
        for child in present
    }
    if version in field.flexible:
        by_tag = {child.tag: child for child in present}
        for _ in range(_take_varint(data)):
            tag = _take_varint(data)
            if tag not in by_tag:
                raise MalformedError(f"{field.name} has no tag {tag} at version {version}")
            content = BytesIO(_take(data, _take_varint(data)))
            values[by_tag[tag].name] = decode(by_tag[tag], version, content)
    return SimpleNamespace(**values)


def _take(data: BytesIO, size: int) -> bytes:
    content = data.read(size)
    if len(content) < size:
        raise MalformedError("the message ends inside a field")
    return content


def _take_varint(data: BytesIO) -> int:
    [byte] = _take(data, 1)
    return byte & 0x7F | _take_varint(data) << 7 if byte & 0x80 else byte
