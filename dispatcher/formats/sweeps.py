"""Reads `after` and `matrix` as files write them, and gives each copy of a sweep its variables."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter

from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.raw import Json
from dispatcher.formats.parsing.scalars import described, field_name, is_null
from dispatcher.formats.schema import TextByName, file_type, list_of, read_with, validated
from dispatcher.model.errors import Invalid
from dispatcher.model.matrix import Matrix, MatrixAxis, MatrixRow
from dispatcher.model.pipelines import Dependency, dependency_from_text
from dispatcher.model.specs import JobSpec, PodSet


def spec_of_copy(spec: JobSpec, copy: int) -> JobSpec:
    """The spec as an agent gets it.

    A job file's values are plain variables there, which every agent knows. With manifests, whose pod
    templates only the agent builds, the matrix has just the copy's row.
    """
    if spec.matrix is None:
        return replace(spec, after=()) if spec.after else spec
    values = spec.matrix.values_of(copy)
    if spec.manifests:
        return replace(spec, matrix=Matrix(rows=(MatrixRow(values),)), after=())
    sets = tuple(_with_variables(pods, values) for pods in spec.pod_sets)
    return replace(spec, pod_sets=sets, copies=spec.job_count, matrix=None, after=())


def _with_variables(pods: PodSet, values: Mapping[str, str]) -> PodSet:
    if not pods.template:
        return replace(pods, env={**pods.env, **values})
    template = json.loads(pods.template)
    add_variables(template["spec"], values)
    return replace(pods, env={**pods.env, **values}, template=json.dumps(template, ensure_ascii=False))


def add_variables(pod_spec: Json, values: Mapping[str, str]) -> None:
    """They come first, so that a container's own variables can refer to them."""
    # Kubernetes reads `$$` as `$`.
    ours = [{"name": name, "value": value.replace("$", "$$")} for name, value in values.items()]
    for key in ("initContainers", "containers"):
        for container in pod_spec.get(key) or ():
            own = [each for each in container.get("env") or () if each.get("name") not in values]
            container["env"] = ours + own


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_mapping(value: object) -> object:
    if isinstance(value, str) and not is_null(value):
        dependency = dependency_from_text(value)
        return {"job": dependency.job, "when": dependency.when.value}
    return value if isinstance(value, dict) else {"job": value}


def read_matrix(value: object) -> Matrix:
    if isinstance(value, Mapping):
        return Matrix(axes=tuple(_axis(scalars.text(name), values) for name, values in value.items()))
    if isinstance(value, list | tuple):
        return Matrix(rows=tuple(map(MatrixRow, validated(_ROWS, value))))
    raise Invalid(
        "", f"must be a mapping such as {{lr: [0.1, 0.01]}}, or a list of mappings, not {described(value)}"
    )


def _axis(name: str, values: object) -> MatrixAxis:
    listed = values if isinstance(values, list | tuple) else [] if is_null(values) else [values]
    try:
        return MatrixAxis(name, tuple(map(scalars.text, listed)))
    except Invalid as fault:
        raise fault.within(field_name([name])) from None


_ROWS: TypeAdapter[Any] = TypeAdapter(list_of(TextByName))
SWEEP_KEYS = {
    "after": Annotated[
        list_of(Annotated[file_type(Dependency), BeforeValidator(_as_mapping)]), BeforeValidator(_as_list)
    ],
    "matrix": Annotated[Any, read_with(read_matrix)],
}
