import inspect

import dart_exec


def test_every_error_has_the_common_base():
    errors = [getattr(dart_exec, name) for name in dart_exec.__all__ if name.endswith("Error")]
    assert len(errors) >= 5
    assert all(issubclass(error, dart_exec.DartExecError) for error in errors)


def test_everything_public_is_listed():
    seen = {name for name, value in vars(dart_exec).items() if not inspect.ismodule(value)}
    assert {name for name in seen if name[0] != "_"} | {"__version__"} == set(dart_exec.__all__)
