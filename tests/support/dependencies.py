"""Which modules of a source tree use which, and the faults in that."""

import ast
import functools
import graphlib
import re
from collections import defaultdict

# Lowest first. A module may use its own layer and those before it.
# ".." is what kernels share.
C_LAYERS = ["..", "base", "runtime", "plan", "ops", "graph", "binding"]
KERNEL_LAYERS = [{"common", "arch"}, "*"]
PYTHON_LAYERS = [
    "_core",
    "_base",
    "_runtime",
    {"_formats", "_graph"},
    "_ops",
    {"_layers", "acl", "nn"},
    {"reference", "_moved"},
    "_explain",
    "__init__",
    {"_models", "checkpoints"},
    {"onnx", "tflite", "torch", "rig"},
    "__main__",
]

_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?!static|extern|typedef)\w[^;(){}=]*?\b(clq_\w+)(?:\([^;{}]*\) \{|(?:\[\w*\])* =)",
    re.MULTILINE,
)


def included_files(root):
    return {
        path.relative_to(root).as_posix(): set(_INCLUDE.findall(path.read_text()))
        for path in root.rglob("*")
        if path.suffix in (".c", ".h", ".cl")
    }


def c_uses(root):
    """A module is a header with its source file. It uses what it includes and what it names."""
    uses = defaultdict(set)
    for path, included in included_files(root).items():
        uses[path[:-2]] |= {each[:-2] for each in included}
    code = {
        path.relative_to(root).as_posix()[:-2]: _COMMENT_OR_STRING.sub("", path.read_text())
        for path in root.rglob("*.c")
    }
    homes = {name: module for module, text in code.items() for name in _DEFINITION.findall(text)}
    calls = {
        module: {homes[name] for name in re.findall(r"\bclq_\w+", text) if name in homes}
        for module, text in code.items()
    }
    return {module: (used | calls.get(module, set())) - {module} for module, used in uses.items()}


@functools.cache
def imported_names(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{each.name}" for each in node.names]
        elif isinstance(node, ast.Import):
            names += [each.name for each in node.names]
    return names


def python_uses(root):
    """Imports count wherever they stand, in functions and under TYPE_CHECKING too."""
    paths = {
        path.relative_to(root).with_suffix("").as_posix(): path
        for path in root.rglob("*")
        if path.suffix in (".py", ".pyi")
    }

    def module_of(dotted):
        """The longest start of the name that is a module."""
        parts = dotted.split(".")[1:]
        starts = ("/".join(parts[:count]) for count in range(len(parts), -1, -1))
        names = (name for each in starts for name in (each, f"{each}/__init__".lstrip("/")))
        return next(name for name in names if name in paths)

    return {
        module: {
            module_of(name)
            for name in imported_names(path.read_text())
            if name.split(".")[0] == root.name
        }
        - {module}
        for module, path in paths.items()
    }


def layer_of(module, layers):
    top = module.split("/")[0]
    for place, names in enumerate(layers):
        if names in (top, "*") or (isinstance(names, set) and top in names):
            return place
    raise AssertionError(f"{module} is in no layer")


def faults_in(uses, layers):
    faults = [
        f"{module} uses {each}, which lies above it"
        for module, used in sorted(uses.items())
        for each in sorted(used)
        if layer_of(each, layers) > layer_of(module, layers)
    ]
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        faults.append("a cycle: " + " -> ".join(reversed(error.args[1])))
    return faults
