"""Python's integer arithmetic in z3, for proofs over all integers."""

import ast

import z3


class Term:
    """An operand of Python's operators that builds a z3 term. `//` and `%` round down."""

    def __init__(self, term):
        self.term = term

    def __neg__(self):
        return Term(-self.term)

    def __bool__(self):
        raise TypeError("a term has no truth value, and `if` on it would test only one side")


def lift(value):
    if isinstance(value, bool):
        return z3.BoolVal(value)
    return value.term if isinstance(value, Term) else z3.IntVal(value)


def _floor(a, b):
    return z3.If(b > 0, a / b, -a / -b)


_OPERATORS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "floordiv": _floor,
    "mod": lambda a, b: z3.If(b > 0, a % b, -(-a % -b)),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
}
for _name, _op in _OPERATORS.items():
    setattr(Term, f"__{_name}__", lambda a, b, op=_op: Term(z3.simplify(op(a.term, lift(b)))))
    setattr(Term, f"__r{_name}__", lambda a, b, op=_op: Term(z3.simplify(op(lift(b), a.term))))
Term.__pow__ = lambda a, n: a if n == 1 else a * a ** (n - 1)


def _lookup(entries, position):
    return Term(z3.Sum([z3.If(lift(position) == k, e, 0) for k, e in enumerate(entries)]))


FUNCTIONS = {
    "min": lambda a, b: Term(z3.If(lift(a) <= lift(b), lift(a), lift(b))),
    "max": lambda a, b: Term(z3.If(lift(a) >= lift(b), lift(a), lift(b))),
    "If": lambda test, a, b: Term(z3.If(lift(test), lift(a), lift(b))),
    "And": lambda *tests: Term(z3.And(*map(lift, tests))),
    "Or": lambda *tests: Term(z3.Or(*map(lift, tests))),
    "Not": lambda test: Term(z3.Not(lift(test))),
    "lookup": _lookup,
    "bisect": lambda entries, x: Term(z3.Sum([z3.If(e <= lift(x), 1, 0) for e in entries])),
}


class _AsCalls(ast.NodeTransformer):
    """What Python would decide by itself, as calls that build terms."""

    def _call(self, name, *operands):
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(each) for each in operands], [])

    def visit_IfExp(self, node):
        return self._call("If", node.test, node.body, node.orelse)

    def visit_BoolOp(self, node):
        return self._call(type(node.op).__name__, *node.values)

    def visit_UnaryOp(self, node):
        is_not = isinstance(node.op, ast.Not)
        return self._call("Not", node.operand) if is_not else self.generic_visit(node)

    def visit_Subscript(self, node):
        is_table = isinstance(node.value, ast.Tuple)
        return (
            self._call("lookup", node.value, node.slice) if is_table else self.generic_visit(node)
        )


def variables(names):
    return {name: Term(z3.Int(name)) for name in names}


def read(text, values):
    return eval(
        ast.unparse(_AsCalls().visit(ast.parse(str(text), mode="eval"))), {**FUNCTIONS, **values}
    )


def decide(claim, given=()):
    """`True` if z3 proves `claim`, `False` if it has a counterexample, `None` if it cannot say."""
    solver = z3.Solver()
    solver.set("rlimit", 2_000_000)
    solver.add(*given, z3.Not(claim))
    return {"unsat": True, "sat": False}.get(str(solver.check()))
