"""Loading of a YAML config file without YAML's implicit type conversions.

By default, PyYAML reads 077 as 63, 1.10 as 1.1 and NO as false, and silently keeps the last value
of a duplicate key.
"""

from pathlib import Path
from typing import Any

import yaml

from r2flow.utils.errors import InputError

BOOL_TAG = "tag:yaml.org,2002:bool"
MERGE_TAG = "tag:yaml.org,2002:merge"
NULL_TAG = "tag:yaml.org,2002:null"
STRING_TAG = "tag:yaml.org,2002:str"
# The only keys whose values yes, no, true and false are Booleans, and not names or levels.
BOOLEAN_KEYS = {"selection", "event", "general", "centre", "include_intercept"}
# In the mappings under these keys, every scalar is a string, including null.
VERBATIM_KEYS = {"missing", "levels"}


def load_config(path: Path) -> dict[str, Any]:
    """Return the unvalidated content of the YAML file at `path`.

    Numbers remain strings, which the schema converts for its numeric fields. Invalid YAML or a
    duplicate key raises `InputError`.
    """
    loader = yaml.SafeLoader(path.read_bytes())
    try:
        document = loader.get_single_node()
        if document is None:
            return {}
        _set_string_tags(document, key_path=(), file_name=path.name, visited_ids=set())
        return loader.construct_document(document)
    except yaml.YAMLError as error:
        raise InputError(f"{path.name} is not valid YAML: {error}") from None


def _set_string_tags(
    node: yaml.Node, key_path: tuple[str, ...], file_name: str, visited_ids: set[int]
) -> None:
    """Tag the scalars in the tree `node` as strings, in place, and reject duplicate keys.

    Parameters
    ----------
    node
        The subtree to process. Booleans and nulls keep their tags where the schema expects them.
    key_path
        The mapping keys that lead from the top level to `node`.
    file_name
        The name of the config file, for error messages.
    visited_ids
        The `id` of each processed node. A YAML alias refers to such a node, and is skipped.
    """
    if id(node) in visited_ids:
        return
    visited_ids.add(id(node))
    if isinstance(node, yaml.MappingNode):
        lines_by_key: dict[str, int] = {}
        for key_node, value_node in node.value:
            if key_node.tag != MERGE_TAG:
                _register_key(key_node, lines_by_key, file_name)
                if isinstance(key_node, yaml.ScalarNode):
                    key_node.tag = STRING_TAG
            _set_string_tags(value_node, (*key_path, str(key_node.value)), file_name, visited_ids)
    elif isinstance(node, yaml.SequenceNode):
        for item_node in node.value:
            _set_string_tags(item_node, key_path, file_name, visited_ids)
    elif not _should_keep_tag(node.tag, key_path):
        node.tag = STRING_TAG


def _register_key(key_node: yaml.Node, lines_by_key: dict[str, int], file_name: str) -> None:
    """Add `key_node` to `lines_by_key`. A duplicate raises an `InputError` about `file_name`."""
    key = str(key_node.value)
    line_number = key_node.start_mark.line + 1
    if key in lines_by_key:
        raise InputError(
            f"{file_name}, line {line_number}: the key '{key}' repeats that of line "
            f"{lines_by_key[key]}. Keep one; if a new study or model begins, it needs a dash."
        )
    lines_by_key[key] = line_number


def _should_keep_tag(tag: str, key_path: tuple[str, ...]) -> bool:
    """Return whether the scalar at `key_path` keeps the implicit `tag` that YAML resolved."""
    if not VERBATIM_KEYS.isdisjoint(key_path[:-1]):
        return False
    if tag == BOOL_TAG:
        return bool(key_path) and key_path[-1] in BOOLEAN_KEYS
    return tag == NULL_TAG
