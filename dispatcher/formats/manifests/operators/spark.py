"""Works out the pods of a SparkApplication.

Spark builds each pod from a template and its settings, and the operator's webhook then adds to it. A setting
may be a field of the driver or the executor, or a key of `sparkConf`. If both are given, the field wins.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.quantities import parse_quantity
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.formats.pods import requested
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import CPU, MEMORY

_MIB = 2**20
_SIZE = re.compile(r"([0-9]{1,18})(b|[kmgtp]b?)?")
_LEAST_OVERHEAD_MIB = 384
_JVM_OVERHEAD, _OTHER_OVERHEAD = 0.1, 0.4
_DEVICE = re.compile(r"spark\.(driver|executor)\.resource\.([^.]+)\.amount")
_CLAIM = re.compile(
    r"spark\.kubernetes\.(driver|executor)\.volumes\.persistentVolumeClaim\.([^.]+)\.options\.claimName"
)
# These settings would send pods to another scheduler, namespace or cluster, or could undo their template.
_DROPPED = re.compile(
    r"spark\.(master|submit\.deployMode)|spark\.kubernetes\.(namespace|context|driver\.master"
    r"|((driver|executor)\.)?scheduler\..*|(driver|executor)\.(podTemplate.*|pod\.featureSteps"
    r"|(label|annotation)\.multicluster-dispatcher/.*))"
)
# The webhook would write these over the template's, where the dispatcher reads, sets or removes them.
_MOVED = ("priorityClassName", "schedulerName", "terminationGracePeriodSeconds")


def slots(application: Field) -> Iterator[Slot]:
    """Also gives both roles a template, since only a template can carry our gate."""
    spec = application["spec"]
    if not spec:
        raise spec.invalid("is required; add it")
    if spec["mode"].text() not in ("", "cluster"):
        raise spec["mode"].invalid("runs the driver inside the operator, where it has no room; use `cluster`")
    if re.match(r"v?[012](\.|$)", spec["sparkVersion"].text()):
        raise spec["sparkVersion"].invalid(
            "has no pod templates, by which pods are placed; use Spark 3.4 or later"
        )
    least, most = _executors(spec)
    for name in ("driver", "executor"):
        role = _with_template(spec, name)
        marks = (role.at("template.metadata.labels"), application.at("metadata.labels"), role["labels"])
        labels = {key: value.text() for each in marks for key, value in each.items()}
        labels["sparkoperator.k8s.io/app-name"] = application.at("metadata.name").text()
        yield Slot(
            role=name,
            template=role["template"],
            count=1 if name == "driver" else most,
            min=least if name == "executor" and least < most else None,
            merged=Field({"metadata": {"labels": labels}, "spec": _pod_spec(spec, name)}, role, "template"),
            marked=role,
            on_demand=name == "executor",
        )


def dropped_settings(application: Field) -> list[Field]:
    return [field for key, field in application.at("spec.sparkConf").items() if _DROPPED.fullmatch(key)]


def warnings(application: Field) -> Iterator[Invalid]:
    spec = application["spec"]
    yield from (field.invalid("is ignored") for field in dropped_settings(application))
    if (enabled := _dynamic(spec, "enabled")).flag() and not _dynamic(spec, "maxExecutors"):
        yield enabled.invalid("gets the job no more executors than it starts with; set maxExecutors")


def _with_template(spec: Field, name: str) -> Field:
    role = spec.value[name] = spec[name].mapping()
    template = role["template"] = spec[name]["template"].mapping()
    pod = template["spec"] = spec[name].at("template.spec").mapping()
    pod["containers"] = pod.get("containers") or [{"name": f"spark-kubernetes-{name}"}]
    pod.update({key: role.pop(key) for key in _MOVED if role.get(key) is not None})
    for key in ("memory", "memoryOverhead"):  # The operator takes even a bare number only as text.
        if role.get(key) is not None:
            role[key] = spec[name][key].text()
    return spec[name]


def _executors(spec: Field) -> tuple[int, int]:
    """The fewest executors with which the application starts, and the most that it may use."""
    instances = _first(spec.at("executor.instances"), spec["sparkConf"]["spark.executor.instances"])
    if not _dynamic(spec, "enabled").flag():
        return instances.count(1), instances.count(1)
    least = max(1, _dynamic(spec, "minExecutors").count(0))
    initial = max(least, instances.count(0), _dynamic(spec, "initialExecutors").count(0))
    most = _dynamic(spec, "maxExecutors")
    if most.count(initial) < least:
        raise most.invalid(f"is below the {least} that the application needs; raise it")
    return least, most.count(initial)


def _dynamic(spec: Field, key: str) -> Field:
    setting = spec["sparkConf"][f"spark.dynamicAllocation.{key}"]
    own = spec["dynamicAllocation"]
    return _first(own[key], setting) if own["enabled"].flag() else setting


def _pod_spec(spec: Field, name: str) -> Json:
    role, conf = spec[name], spec["sparkConf"]
    template = role.at("template.spec")
    listed = list(template["containers"])
    main = next((each for each in listed if each["name"].text() == f"spark-kubernetes-{name}"), listed[0])
    for container in (*role["sidecars"], *role["initContainers"]):
        requested(container["resources"])  # This reports a bad amount where the file has it.
    selector = {
        **template["nodeSelector"].mapping(),
        **_with_prefix(conf, "spark.kubernetes.node.selector."),
        **spec["nodeSelector"].mapping(),
        **_with_prefix(conf, f"spark.kubernetes.{name}.node.selector."),
        **role["nodeSelector"].mapping(),
    }
    others = [each.value for each in listed if each is not main]
    return {
        **template.mapping(),
        **{key: role[key].value for key in ("affinity", "hostNetwork") if role[key]},
        "nodeSelector": selector,
        "containers": [_container(spec, name, main), *others, *_values(role["sidecars"])],
        "initContainers": _values(template["initContainers"], role["initContainers"]),
        "tolerations": _values(template["tolerations"], role["tolerations"]),
        "volumes": [*_values(template["volumes"]), *_volumes(spec, name)],
    }


def _container(spec: Field, name: str, main: Field) -> Json:
    role, conf = spec[name], spec["sparkConf"]
    cores = _first(
        role["coreRequest"],
        conf[f"spark.kubernetes.{name}.request.cores"],
        role["cores"],
        conf[f"spark.{name}.cores"],
    )
    requests = {
        **main.at("resources.requests").mapping(),
        CPU: "1" if cores.value is None else _amount(CPU, cores),
        MEMORY: _amount(MEMORY, Field(f"{_memory_mib(spec, name)}Mi", role, "memory")),
        **dict(_devices(spec, name)),
    }
    image = _first(
        role["image"],
        spec["image"],
        conf[f"spark.kubernetes.{name}.container.image"],
        conf["spark.kubernetes.container.image"],
    )
    return {
        **main.mapping(),
        "image": image.text(),
        "resources": {**main["resources"].mapping(), "requests": requests},
        "env": _values(main["env"], role["env"]),
        "envFrom": _values(main["envFrom"], role["envFrom"]),
    }


def _memory_mib(spec: Field, name: str) -> int:
    """The heap and its overhead, and for an executor also the memory off the heap and for Python."""
    role, conf = spec[name], spec["sparkConf"]
    heap = _mib(_first(role["memory"], conf[f"spark.{name}.memory"]), 1024)
    factor = _first(
        conf[f"spark.{name}.memoryOverheadFactor"],
        conf["spark.kubernetes.memoryOverheadFactor"],
        spec["memoryOverheadFactor"],
    )
    language = spec["type"].text()
    usual = _OTHER_OVERHEAD if language in ("Python", "R") else _JVM_OVERHEAD
    share = usual if factor.value is None else factor.read(scalars.number)
    if not 0 <= share <= 1000:
        raise factor.invalid("must be a fraction of the memory, such as 0.4")
    least = _mib(conf[f"spark.{name}.minMemoryOverhead"], _LEAST_OVERHEAD_MIB)
    stated = _first(role["memoryOverhead"], conf[f"spark.{name}.memoryOverhead"])
    total = heap + _mib(stated, max(int(share * heap), least))
    if name == "executor" and conf["spark.memory.offHeap.enabled"].flag():
        total += _mib(conf["spark.memory.offHeap.size"], 0, bare_unit="b")
    if name == "executor" and language == "Python":
        total += _mib(conf["spark.executor.pyspark.memory"], 0)
    return total


def _mib(field: Field, default: int, bare_unit: str = "m") -> int:
    """Reads a size as Spark does, for which `1g` is 1024 MiB."""
    if field.value is None:
        return default
    if not (match := _SIZE.fullmatch(field.text().strip().lower())):
        raise field.invalid(
            f"{quoted(field.text())} is not a size that Spark reads; use a whole number such as 512m or 4g"
        )
    return (int(match[1]) << 10 * "bkmgtp".index((match[2] or bare_unit)[0])) // _MIB


def _devices(spec: Field, name: str) -> Iterator[tuple[str, str]]:
    conf = spec["sparkConf"]
    for key, amount in conf.items():
        if (match := _DEVICE.fullmatch(key)) and match[1] == name:
            vendor = conf[f"spark.{name}.resource.{match[2]}.vendor"]
            if not vendor:
                raise amount.invalid(f"needs {vendor.path[-1]} beside it, such as nvidia.com")
            resource = f"{vendor.text()}/{match[2]}"
            yield resource, _amount(resource, amount)
    if (gpu := spec[name]["gpu"])["name"] and gpu["quantity"].count(0):
        yield gpu["name"].text(), _amount(gpu["name"].text(), gpu["quantity"])


def _volumes(spec: Field, name: str) -> Iterator[Json]:
    role = spec[name]
    mounted = {mount["name"].text() for mount in role["volumeMounts"]}
    yield from (volume.value for volume in spec["volumes"] if volume["name"].text() in mounted)
    for key, claim in spec["sparkConf"].items():
        # Spark itself creates a claim that is named OnDemand, or after its executor.
        is_named = not re.search("OnDemand|SPARK_EXECUTOR_ID", claim.text())
        if (match := _CLAIM.fullmatch(key)) and match[1] == name and is_named:
            yield {"name": match[2], "persistentVolumeClaim": {"claimName": claim.text()}}
    yield from ({"secret": {"secretName": secret["name"].text()}} for secret in role["secrets"])
    maps = [spec["sparkConfigMap"], spec["hadoopConfigMap"], *(each["name"] for each in role["configMaps"])]
    yield from ({"configMap": {"name": each.text()}} for each in maps if each)


def _amount(resource: str, field: Field) -> str:
    field.read(lambda value: parse_quantity(resource, value))
    return field.text()


def _first(*fields: Field) -> Field:
    return next((field for field in fields if field.value is not None), fields[0])


def _values(*lists: Field) -> list[object]:
    return [item.value for each in lists for item in each]


def _with_prefix(conf: Field, prefix: str) -> Json:
    return {key.removeprefix(prefix): field.text() for key, field in conf.items() if key.startswith(prefix)}
