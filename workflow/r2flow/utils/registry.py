"""Discovery of the families and the priors, so that adding one requires only a new module."""

import inspect
import pkgutil
from importlib import import_module


def find_concrete_classes[T](package_name: str, base_class: type[T]) -> list[type[T]]:
    """Import the modules of `package_name`, and return their concrete subclasses of `base_class`.

    The classes are ordered by module name, and within a module by definition order.
    """
    classes: list[type[T]] = []
    for module_info in pkgutil.iter_modules(import_module(package_name).__path__):
        module = import_module(f"{package_name}.{module_info.name}")
        for member in vars(module).values():
            is_local_class = inspect.isclass(member) and member.__module__ == module.__name__
            if is_local_class and issubclass(member, base_class) and not inspect.isabstract(member):
                classes.append(member)
    return classes
