"""Finds the guards of a source file, and imports it with a switch on each.

A condition is one of these:

- the test of an `if`, a `while` or a `case`;
- the test of `a if test else b`, where one side is None, False or an unchanged parameter;
- the filter of a search, `next((x for ... if test), None)`;
- what a function that is declared to give a `bool` returns, or a `when=lambda`.

Each term of a condition, through `and`, `or`, `not`, `all` and `any`, is a guard. To break it is
to give it the value that lets the rewrite go ahead: away from a branch that gives None or False,
skips or raises, and into any other. Terms that would break alike, as in `a or b`, are one guard.
"""

import ast
import importlib.machinery
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Guard:
    file: str
    line: int
    name: str
    """Its function and its text, which outlast changes of line numbers."""
    broken: bool
    """The value that it has when it is broken."""

    @property
    def key(self):
        return f"{self.file}: {self.name}"


class Switches:
    """At most one guard is broken at a time."""

    def __init__(self):
        self.guards, self.broken = [], None
        self.deciding = set()
        """The guards that have had the other value, so that breaking them would change the run."""
        self._code = {}

    def install(self, files):
        for file in files:
            assert ".".join(file.with_suffix("").parts[1:]) not in sys.modules, file
            tree = _Finder(self.guards, str(file)).visit(ast.parse(file.read_text()))
            self._code[file.resolve()] = compile(ast.fix_missing_locations(tree), file, "exec")
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and spec.origin and (code := self._code.get(Path(spec.origin).resolve()))):
            return None
        spec.loader.exec_module = lambda module: self._run(code, vars(module))
        return spec

    def _run(self, code, namespace):
        namespace["__guard__"] = self._passing
        exec(code, namespace)

    def _passing(self, number, broken, value):
        if bool(value) != broken:
            self.deciding.add(number)
        return broken if number == self.broken else value


class _Finder(ast.NodeTransformer):
    def __init__(self, guards, file):
        self._guards, self._file, self._functions, self._names = guards, file, [], Counter()

    def visit_FunctionDef(self, node):
        self._functions.append(node)
        self.generic_visit(node)
        return self._functions.pop()

    def visit_If(self, node):
        if self._functions:
            node.test = self._switched(node.test, not _declines(node.body[-1]))
        return self.generic_visit(node)

    def visit_While(self, node):
        node.test = self._switched(node.test, True)
        return self.generic_visit(node)

    def visit_match_case(self, node):
        node.guard = node.guard and self._switched(node.guard, True)
        return self.generic_visit(node)

    def visit_IfExp(self, node):
        parameters = [x.arg for function in self._functions for x in function.args.args]
        for is_refusal in (_is_no, lambda side: getattr(side, "id", None) in parameters):
            if is_refusal(node.body) or is_refusal(node.orelse):
                node.test = self._switched(node.test, is_refusal(node.orelse))
                break
        return self.generic_visit(node)

    def visit_Call(self, node):
        match node:
            case ast.Call(ast.Name("next"), [ast.GeneratorExp() as search, ast.Constant(None)]):
                for loop in search.generators:
                    loop.ifs = [self._switched(test, True) for test in loop.ifs]
        return self.generic_visit(node)

    def visit_keyword(self, node):
        if node.arg == "when" and isinstance(node.value, ast.Lambda):
            node.value.body = self._switched(node.value.body, True)
        return self.generic_visit(node)

    def visit_Return(self, node):
        if getattr(self._functions[-1].returns, "id", None) == "bool":
            node.value = self._switched(node.value, True)
        return self.generic_visit(node)

    def _switched(self, node, broken):
        match node:
            case ast.Constant():
                pass
            case ast.UnaryOp(ast.Not()):
                node.operand = self._switched(node.operand, not broken)
            case ast.Call(ast.Name("bool"), [inner]):
                node.args = [self._switched(inner, broken)]
            case ast.Call(ast.Name("all" | "any" as name), [ast.GeneratorExp() as each]) if (
                name == "all"
            ) == broken:
                each.elt = self._switched(each.elt, broken)
            case ast.BoolOp(op, terms) if isinstance(op, ast.And) == broken:
                node.values = [self._switched(term, broken) for term in terms]
            case ast.BoolOp(_, terms):  # any one term that is broken decides the whole
                text = ast.unparse(node)
                is_compound = [isinstance(term, ast.BoolOp) for term in terms]
                node.values = [
                    self._switched(term, broken) if compound else term
                    for term, compound in zip(terms, is_compound)
                ]
                return node if all(is_compound) else self._switch(node, text, broken)
            case _:
                return self._switch(node, ast.unparse(node), broken)
        return node

    def _switch(self, node, text, broken):
        name = f"{self._functions[-1].name if self._functions else ''}: {text}"
        self._names[name] += 1
        if self._names[name] > 1:
            name += f" #{self._names[name]}"
        arguments = [ast.Constant(len(self._guards)), ast.Constant(broken), node]
        self._guards.append(Guard(self._file, node.lineno, name, broken))
        return ast.copy_location(ast.Call(ast.Name("__guard__", ast.Load()), arguments, []), node)


def _is_no(node):
    return node is None or ast.unparse(node) in ("None", "False")


def _declines(statement):
    if isinstance(statement, ast.Return):
        return _is_no(statement.value)
    return isinstance(statement, ast.Continue | ast.Break | ast.Raise)
