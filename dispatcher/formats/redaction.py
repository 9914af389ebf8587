"""Hides what is private in a job that is shown, and refuses a job from which something was hidden."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dispatcher.formats.parsing.raw import mappings_in
from dispatcher.model.errors import Invalid
from dispatcher.model.specs import JobSpec

REDACTED = "(redacted)"

# This annotation holds a copy of its whole object.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PUBLIC_KEYS = frozenset({"apiVersion", "kind", "metadata", "type", "immutable"})
# Keys are compared in lower case, since some controllers ignore letter case in JSON.
_VARIABLES = frozenset({"env", "envs", "envvars", "env_vars", "extraenv", "environment"})
_SPARK_VARIABLES = ("spark.executorenv.", "spark.kubernetes.driverenv.")
_RAY_DOCUMENTS = frozenset({"runtimeenv", "runtimeenvyaml", "serveconfigv2"})  # They may hold `env_vars`.

_Mapping = dict[str, Any]
_Place = tuple[_Mapping, str]  # A mapping, and the key of a private value in it.


def redacted(spec: JobSpec, *, show_env: bool = False) -> JobSpec:
    """The job without the data of its Secrets and, unless `show_env`, without its variables' values."""
    manifests = _hidden(spec.manifests, show_env)
    if show_env:
        return replace(spec, manifests=manifests)
    sets = tuple(
        replace(
            pods,
            env=dict.fromkeys(pods.env, REDACTED),
            template=pods.template and _hidden((pods.template,), show_env)[0],
        )
        for pods in spec.pod_sets
    )
    return replace(spec, manifests=manifests, pod_sets=sets)


def check_nothing_hidden(spec: JobSpec) -> None:
    """A job that was read back would otherwise run with a placeholder. Its JSON must be valid."""
    if _has_hidden(spec.manifests):
        raise _hidden_value("manifests")
    for index, pods in enumerate(spec.pod_sets):
        if pods.template and _has_hidden((pods.template,)):
            raise _hidden_value(f"podSets[{index}].template")
        for name, value in pods.env.items():
            if value == REDACTED:
                raise _hidden_value(f"podSets[{index}].env.{name}")


def _hidden_value(field: str) -> Invalid:
    return Invalid(field, f"holds {REDACTED}, which stands for a value that was hidden; put in the real one")


def _has_hidden(texts: tuple[str, ...]) -> bool:
    if not any(REDACTED in text for text in texts):
        return False
    places = _private(list(map(json.loads, texts)), show_env=False)
    return any(holder[key] == REDACTED for holder, key in places if key != _LAST_APPLIED)


def _hidden(texts: tuple[str, ...], show_env: bool) -> tuple[str, ...]:
    documents = list(map(json.loads, texts))
    for holder, key in list(_private(documents, show_env)):
        holder[key] = REDACTED
    return tuple(json.dumps(each, ensure_ascii=False) for each in documents)


def _private(documents: list[Any], show_env: bool) -> Iterator[_Place]:
    mappings = list(mappings_in(documents))
    # A ConfigMap that fills variables holds their values.
    sources = [each.get(key) for each in mappings for key in ("configMapRef", "configMapKeyRef")]
    of_variables = set() if show_env else {_name(source) for source in sources if source}
    for mapping in mappings:
        kind = str(mapping.get("kind")).casefold()
        if kind == "secret" or (kind == "configmap" and _name(mapping.get("metadata")) in of_variables):
            for key in mapping.keys() - _PUBLIC_KEYS:  # Data under a misspelt key is just as private.
                yield from _values(mapping, key)
        if _LAST_APPLIED in mapping:
            yield mapping, _LAST_APPLIED
        if not show_env:
            yield from _variables(mapping)


def _variables(mapping: _Mapping) -> Iterator[_Place]:
    """It goes by keys wherever they are, since operators take variables outside their pod templates too."""
    for key, value in mapping.items():
        lower = key.casefold()
        if lower in _VARIABLES and isinstance(value, list):
            for variable in (each for each in value if isinstance(each, dict)):
                yield from ((variable, part) for part in variable if part.casefold() == "value")
        elif lower in _VARIABLES and isinstance(value, dict):
            yield from _values(mapping, key)
        elif lower.startswith(_SPARK_VARIABLES) or (lower in _RAY_DOCUMENTS and isinstance(value, str)):
            yield mapping, key


def _values(mapping: _Mapping, key: str) -> list[_Place]:
    data = mapping[key]
    return [(data, name) for name in data] if isinstance(data, dict) else [(mapping, key)]


def _name(holder: object) -> str:
    return str(holder.get("name")) if isinstance(holder, dict) else ""
