"""Prints what is public as a list of statements, each of which must stay true in every later release."""

import dataclasses
import enum
import inspect
import json
import pkgutil
import runpy
from importlib import import_module
from unittest import mock

import click
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

import dispatcher.api.v1
import dispatcher.client


def protos():
    for module in pkgutil.iter_modules(dispatcher.api.v1.__path__, "dispatcher.api.v1."):
        if module.name.endswith("_pb2"):
            file = FileDescriptorProto.FromString(import_module(module.name).DESCRIPTOR.serialized_pb)
            yield from _types(f"proto {file.package}", file.message_type, file.enum_type)
            for service in file.service:
                for call in service.method:
                    request = "stream " * call.client_streaming + call.input_type
                    response = "stream " * call.server_streaming + call.output_type
                    yield f"proto {file.package}.{service.name}.{call.name}({request}) returns {response}"


def _types(scope, messages, enumerations):
    for enumeration in enumerations:
        yield from (f"{scope}.{enumeration.name}.{each.name} = {each.number}" for each in enumeration.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        for field in message.field:
            label = FieldDescriptorProto.Label.Name(field.label)
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
            oneof = (
                f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            )
            yield f"{name}.{field.name} = {field.number}: {label} {kind}{oneof}"
        yield from _types(name, message.nested_type, message.enum_type)


def client():
    public = {name: getattr(dispatcher.client, name) for name in dispatcher.client.__all__}
    for name, value in public.items():
        name = f"client {name}"
        yield name
        for base in getattr(value, "__mro__", ())[1:]:
            if base in public.values() or base.__module__ == "builtins":
                yield f"{name} is a {base.__name__}"
        if isinstance(value, enum.EnumType):
            yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
        elif inspect.isfunction(value.__init__):
            yield from _arguments(name, value.__init__)
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for name in ("Client", "AsyncClient"):  # The methods of the other names are internal.
        for method, function in inspect.getmembers(public[name], inspect.isfunction):
            if not method.startswith("_") or method.endswith(("enter__", "exit__")):
                yield from _arguments(f"client {name}.{method}", function)


def _arguments(name, function):
    arguments = list(inspect.signature(function).parameters.values())[1:]
    gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [each.name for each in arguments if each.default is each.empty and each.kind not in gathering]
    yield f"{name} requires {required}" + " and is awaited" * inspect.iscoroutinefunction(function)
    for place, each in enumerate(arguments):
        if each.kind in gathering:
            yield f"{name} takes {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} in place {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by name"
        if isinstance(each.default, str | int | float | tuple | None):
            yield f"{name} has the default {each.name}={each.default!r}"


def commands():
    for module, program in (("dispatcher", "dispatcher"), ("agent", "dispatcher-agent")):
        with mock.patch.object(click.Command, "main", autospec=True) as main:
            runpy.run_module(module, run_name="__main__")
        yield from _command(f"command {program}", main.call_args.args[0])


def _command(name, command):
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield f"{name} requires {[max(each.opts, key=len) for each in options if each.required]}"
    yield f"{name} requires {sum(each.required for each in arguments)} arguments"
    for place, argument in enumerate(arguments):
        yield f"{name} takes {'any number of words' if argument.nargs < 0 else 'a word'} in place {place}"
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag} takes {'no' if option.is_flag else option.nargs} value"
            yield from (f"{name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
            if option.multiple:
                yield f"{name} {flag} may be repeated"
            if option.envvar:
                yield f"{name} {flag} reads {option.envvar}"
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from _command(f"{name} {word}", command.get_command(context, word))


if __name__ == "__main__":
    print(json.dumps({part.__name__: sorted(part()) for part in (protos, client, commands)}))
