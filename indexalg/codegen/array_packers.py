"""Whole packers for numpy, torch and Triton, each a function that checks its arguments.

A layout of plain digits is padded, reshaped and transposed, and any other is indexed by arithmetic
on `arange`s. For Triton, a kernel takes the place of both. Words are taken apart before the
elements are moved, and put together afterwards.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence, Set
from string import Template, ascii_lowercase
from typing import NamedTuple

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.size_solving import closed_forms, equations_of
from indexalg.algebra.domain.widths import MOST_CEILING
from indexalg.algebra.prove.predicates import defined_everywhere, with_safe_divisors
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum
from indexalg.arrays.library import ArrayCall
from indexalg.codegen.copies import Copy, Packers, Side, schedule_of, steps_of_copy
from indexalg.codegen.overflow import width_of
from indexalg.codegen.printing import CodePrinter, sides_of
from indexalg.codegen.python_source import (
    TRITON_IMPORTS,
    PythonModule,
    TritonModule,
    python_file,
    python_function,
)
from indexalg.codegen.routines import free_names
from indexalg.expr.arithmetic import ceiling_division, for_indices, substitute
from indexalg.expr.conditions import Comparison, compare, conjunction, exprs_of
from indexalg.expr.form import (
    Expr,
    has_indices,
    index_atom,
    positions,
    size,
    size_atom,
    size_names,
    uses_of_all,
)
from indexalg.expr.operators import Operator
from indexalg.expr.printing import as_tuple
from indexalg.expr.spelling import CLOSED, SUM, Helper, Spelling, enclosing
from indexalg.expr.tables import TableOperator, declared_in, is_lookup
from indexalg.maps.words import Words
from indexalg.nests.nest import all_loops, always_defined


class _Library(NamedTuple):
    """`$xp` is the module, and `$array` the array in hand."""

    module: str
    alias: str
    adopt: str
    device: str  # the last arguments of a call that makes an array
    cast: str
    comparable: str  # follows an array that is compared with one of int64
    table: str
    permute: str
    flip: str
    put: str  # elements of the array into the result
    pad: str
    copy: str
    dense: str  # copies only an array whose order is not row-major
    nonzero: str
    integers: str  # the types of a size that is taken as it is
    is_masked: str
    is_inexact: str  # whether the array holds anything but plain integers
    changes_pad: str  # whether the array's dtype would wrap `$pad_value`, cut it or overflow


_NUMPY = _Library(
    module="numpy",
    alias="np",
    adopt="$xp.asarray($array)",
    device="",
    cast="astype",
    comparable="",
    table="$xp.asarray($table, dtype=$xp.$dtype)",
    permute="transpose",
    flip="$xp.flip($array, $axes)",
    put="$result$written = $array$read",
    pad="$xp.pad($array, $pairs, constant_values=$value)",
    copy="$array.copy()",
    dense="$xp.ascontiguousarray($array)",
    nonzero="nonzero()",
    integers="$int",
    is_masked="$xp.ma.is_masked($array)",
    is_inexact='$array.dtype.kind not in "biu"',
    changes_pad="$xp.asarray($pad_value).astype($array.dtype) != $pad_value"
    ' if $array.dtype.kind in "biuSU" else $array.dtype.char in "ef"'
    " and $xp.finfo($array.dtype).max < $xp.fabs($pad_value * 1.0) < $xp.inf"
    " or $array.dtype.isbuiltin == 2"  # as of ml_dtypes, which `finfo` does not know
    " and $xp.isfinite($pad_value) > $xp.isfinite($xp.asarray($pad_value).astype($array.dtype))",
)
_TORCH = _Library(
    module="torch",
    alias="torch",
    adopt="$xp.as_tensor($array)",
    device=", device=$array.device",
    cast="to",
    comparable=".float()",
    table="$xp.as_tensor($table, dtype=$xp.$dtype, device=$array.device).contiguous()",
    permute="permute",
    flip="_${prefix}_flip($array, $axes)",
    put="_${prefix}_bits($result, $array)$written = _${prefix}_bits($array, $array)$read",
    pad="$xp.constant_pad_nd($array, $flat, $value)",
    copy="$array.clone(memory_format=$xp.contiguous_format)",
    dense="$array.contiguous()",
    nonzero="nonzero(as_tuple=True)",
    integers="($int, $xp.SymInt)",
    is_masked="",
    is_inexact="$array.is_floating_point() or $array.is_complex()",
    changes_pad="$pad_value and not ($array.is_floating_point() or $array.is_complex())"
    " and $xp.as_tensor($pad_value).to($array.dtype).item() != $pad_value",
)
_BUILTINS = "ValueError", "isinstance", "int"  # that a packer uses, and a size could hide
_HELPERS = {
    "to_words": '''\
def _${prefix}_to_words($array, count, bits, width, least, flip):
    """The last axis as `count` words, in int64. A value's code is `(value - least) ^ flip`."""
    words = $xp.zeros((*$array.shape[:-1], count), dtype=$xp.int64$device)
    for k in range(width):
        word, shift = divmod(k * bits, width)
        values = $array[..., k::width].$cast($xp.int64)
        fits = (values == $array[..., k::width]$comparable) & ((values - least) >> bits == 0)
        if not fits.all():
            raise ValueError(f"a value is not one of {least} to {least + 2**bits - 1}")
        codes, length = (values - least) ^ flip, values.shape[-1]
        words[..., word::bits][..., :length] |= codes << shift
        if shift + bits > width:
            words[..., word + 1 :: bits][..., :length] |= codes >> (width - shift)
    return words''',
    "from_words": '''\
def _${prefix}_from_words($array, count, bits, width, least, flip):
    """The last axis as `count` values, in int8."""
    values = $xp.empty((*$array.shape[:-1], count), dtype=$xp.int8$device)
    for k in range(width):
        (word, shift), length = divmod(k * bits, width), len(range(k, count, width))
        codes = $array[..., word::bits][..., :length].$cast($xp.int64) >> shift
        if shift + bits > width:
            high = $array[..., word + 1 :: bits][..., :length].$cast($xp.int64)
            codes = codes & (2 ** (width - shift) - 1) | high << (width - shift)
        values[..., k::width] = ((codes & (2**bits - 1)) ^ flip) + least
    return values''',
    "bits": '''\
def _${prefix}_bits($array, source):
    """As plain integers, if torch cannot index or flip the elements of `source`."""
    is_unsigned = source.dtype in ($xp.uint16, $xp.uint32, $xp.uint64)
    is_narrow = source.is_floating_point() and source.itemsize == 1 and not source.requires_grad
    integers = {1: $xp.int8, 2: $xp.int16, 4: $xp.int32, 8: $xp.int64}
    return $array.view(integers[source.itemsize]) if is_unsigned or is_narrow else $array''',
    "flip": """\
def _${prefix}_flip($array, axes):
    flipped = _${prefix}_bits($array, $array).flip(axes)
    return flipped if flipped.dtype == $array.dtype else flipped.view($array.dtype)""",
}


_BLOCK = 1024  # iterations
# Triton writes a function of the kernel's parameters, in which these names mean something else.
_OF_THE_LAUNCHER = "backend", "options", "params", "specialization", "specialize_impl"


class _Kernels(TritonModule):
    """Those of Triton. A program takes one block of the iterations of a copy's loops."""

    def __init__(self, prefix: str, exprs: Iterable[Expr], declared: Container[str]) -> None:
        super().__init__(f"{prefix}_jit", exprs)
        self._declared = declared
        self.functions: list[str] = []

    def add(self, copy: Copy) -> tuple[str, Expr]:
        """The name of a new kernel, and how many programs it takes."""
        nest, loops = schedule_of(copy)
        count, box = math.prod(nest.extents), copy.box(nest.extents)
        offsets, where = defined_everywhere(nest.values, box), nest.where
        if declared_in(offsets):  # an entry that breaks its promise must not reach past an array
            for offset, side in zip(offsets, (copy.source, copy.target)):
                if declared_in([offset]):
                    where += Comparison(offset), compare(offset, "<", math.prod(side.shape))
        exprs = *offsets, *sides_of(where)
        domain = Domain((0,) * len(loops), nest.extents, copy.sizes)
        width = width_of(domain, box, (*exprs, count + _BLOCK), f"{copy.suffix} function")

        names = self.namespace()
        names.reserve(_OF_THE_LAUNCHER)
        variables = names.parameters(loops, copy.free)
        source, target, lane, inside = map(names.fresh, ("source", "target", "lane", "inside"))
        free = [variables[size_atom(name)] for name in copy.free]
        of_sizes = CodePrinter(self, names, variables, (), box, width)
        integer = of_sizes.integer
        lines = [
            f"{x} = tl.cast({x}, {integer})"
            for n, x in zip(copy.free, free)
            if n not in self._declared
        ]
        lines += [
            f"{lane} = tl.cast(tl.program_id(0), {integer})*{_BLOCK} + tl.arange(0, {_BLOCK})",
            f"{inside} = {lane} < {of_sizes.at_least(count, SUM)}",
        ]
        for loop in reversed(range(len(loops))):
            x, extent = variables[index_atom(loop)], of_sizes.at_least(nest.extents[loop], CLOSED)
            lines.append(f"{x}, {lane} = {lane} % {extent}, {lane} // {extent}")
        printer = CodePrinter(self, names, variables, exprs, box, width)
        # Triton's interpreter fails on the `&` of a block and a scalar.
        tests = [f"{inside} = tl.where({printer.claim(claim)}, {inside}, False)" for claim in where]
        read, written = [
            printer.at_least(each, CLOSED)
            if has_indices(each)
            else f"0*{lane} + {printer.at_least(each, CLOSED)}"
            for each in offsets
        ]
        lines += [*printer.statements, *tests]
        lines.append(
            f"tl.store({target} + {written}, tl.load({source} + {read}, {inside}), {inside})"
        )
        name = f"_{self.prefix}_{copy.suffix}"
        self.functions.append(python_function(name, [source, target, *free], lines))
        return name, ceiling_division(count, _BLOCK)


class _ArrayModule(PythonModule):
    """The caller names the sizes, so every other name gives way to those."""

    def __init__(self, packers: Packers, prefix: str, language: str) -> None:
        sides = [side for copy in packers.copies for side in (copy.source, copy.target)]
        exprs = [e for s in sides for e in (*s.outputs, *s.shape, *exprs_of(s.where))]
        exprs += [e for copy in packers.copies for e in exprs_of(copy.sizes.assumptions())]
        prefix, free = f"{prefix}_packer", free_names(*packers.layouts)
        while any(name.startswith(f"_{prefix}_") for name in free):
            prefix += "_"
        super().__init__(prefix, [*exprs, *packers.copies[0].logical.shape])
        self.library = _NUMPY if language == "numpy" else _TORCH
        self.kernels = (
            _Kernels(self.prefix, exprs, packers.tables) if language == "triton" else None
        )
        self.declared = packers.tables
        names = self.namespace()
        self.variables = names.parameters((), free)
        own = "array", "pad_value", "result", "stored", "size", *_BUILTINS
        self.own = {name: names.fresh(name) for name in own}
        self.own |= {"xp": names.fresh(self.library.alias), "prefix": self.prefix}
        self.constants = {table: names.fresh(f"table{k}") for table, k in self.tables.items()}

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        if not isinstance(op, TableOperator):
            return super().helper(op, helper, width)
        operands = [self.constants[op.table]] if op.is_known else []
        table, *at = operands + [f"${x}" for x in ascii_lowercase[: op.arity + 1 - len(operands)]]
        search = f'{self.own["xp"]}.searchsorted({table}, {at[0]}, side="right")'
        return enclosing(f"{table}[{', '.join(at)}]" if is_lookup(op) else search, op.arity + 1)

    def filled(self, template: str, **blanks: object) -> str:
        """The helpers that `template` calls are added to the module."""
        for helper in re.findall(r"(?<!def )_\$\{prefix\}_(\w+)", template):
            self.helpers[helper] = self.filled(_HELPERS[helper], array="array")
        template = template.replace("$device", self.library.device)
        return Template(template).substitute(self.library._asdict() | self.own | blanks)


class _Function:
    """One packer. Each statement puts the next array under the name of its argument."""

    def __init__(self, module: _ArrayModule, copy: Copy) -> None:
        self._module, self._copy, self._library = module, copy, module.library
        self._array = module.own["array"]
        self._names = module.namespace()
        self._names.reserve([*module.variables.values(), *module.own.values()])
        self._names.reserve(module.constants.values())
        self._variables = self._names.parameters(copy.names, ()) | module.variables
        self._lines: list[str] = []

    def text(self, name: str) -> str:
        copy, module = self._copy, self._module
        source, target, pad = copy.source, copy.target, module.own["pad_value"]
        optional = self._check_arguments()
        if source.words:
            self._regroup("from_words", source.shape[-1], source.words, "")
            if not source.words.is_signed and not target.words:
                self._assign("$array.$cast($xp.uint8)")
        elif target.words:
            message = f'"{self._array} must hold integers"'
            self._refuse_if(module.filled(self._library.is_inexact), message)
        if target.is_padded:
            self._add("$pad_value = 0 if $pad_value is None else $pad_value")
        if target.is_padded and target.words:  # it need only fit the bits, which is checked later
            self._add(f"if {self._library.changes_pad}:")
            self._add("    $array = $array.$cast($xp.float32)")
        elif target.is_padded:
            message = module.filled('f"{$array.dtype} cannot hold the pad_value {$pad_value}"')
            self._refuse_if(module.filled(self._library.changes_pad), message)
        plain = copy._replace(
            source=source._replace(words=None), target=target._replace(words=None)
        )
        if source.layout and target.layout and (module.kernels is None or copy.has_blanks):
            self._move(plain._replace(target=copy.logical, suffix="convert_from"), "0")
            plain = plain._replace(source=copy.logical)
        self._move(plain, pad if target.layout else "0")
        if target.words:
            self._regroup("to_words", target.storage_shape[-1], target.words, target.words.word)
        free = [module.variables[size_atom(n)] + "=None" * (n in optional) for n in copy.free]
        parameters = [self._array, *[f"{pad}=0"] * bool(target.layout), *["*"] * bool(free), *free]
        *lines, last = self._lines
        statements = [f'"""{copy.summary}"""', *lines, f"return {last.partition(' = ')[2]}"]
        return python_function(name, parameters, statements)

    def _add(self, template: str, **blanks: object) -> None:
        self._lines.append(self._module.filled(template, **blanks))

    def _assign(self, template: str, **blanks: object) -> None:
        self._add(f"$array = {template}", **blanks)

    def _printer(self, exprs: Sequence[Expr]) -> CodePrinter:
        """Its definitions go straight into the function."""
        printer = CodePrinter(self._module, self._names, self._variables, exprs, Scope({}))
        self._lines += printer.statements
        printer.statements = self._lines
        return printer

    def _texts(self, exprs: Sequence[Expr]) -> list[str]:
        return list(map(self._printer(()).text, exprs))

    # The arguments

    def _refuse_if(self, test: str, message: str) -> None:
        self._lines += [f"if {test}:", f"    raise {self._module.own['ValueError']}({message})"]

    def _check_arguments(self) -> set[str]:
        """Gives the sizes that may be left out."""
        copy, module = self._copy, self._module
        if self._library.is_masked:
            message = f'"{self._array} would lose its mask"'
            self._refuse_if(module.filled(self._library.is_masked), message)
        self._assign(self._library.adopt)
        sizes = [module.variables[size_atom(n)] for n in copy.free if n not in module.declared]
        if sizes:  # numpy's integers wrap around, and a kernel takes neither those nor tensors
            is_plain = f"$size is None or $isinstance($size, {self._library.integers})"
            plain = f"$size if {is_plain} else $size.__index__()"
            self._add(f"$all = [{plain} for $size in $all]", all=as_tuple(sizes))
        shapes = {self._array: copy.source.storage_shape}
        for table, name in module.constants.items():
            source = f"_{module.prefix}_table{module.tables[table]}"
            self._add(f"{name} = {self._library.table}", table=source, dtype="int64")
        for table in [module.declared[name] for name in copy.free if name in module.declared]:
            assert table.declaration is not None
            name = module.variables[size_atom(table.text)]
            dtype = table.declaration.dtype if module.kernels else "int64"
            self._add(f"{name} = {self._library.table}", table=name, dtype=dtype)
            shapes[name] = table.shape
        for name, shape in shapes.items():
            self._refuse_if(f"{name}.ndim != {len(shape)}", f'"{name} must have rank {len(shape)}"')
        optional = self._solve_sizes(shapes)
        # An array may be empty, though a layout assumes by default that it is not.
        sides = [copy.logical, *[side for side in (copy.source, copy.target) if side.where]]
        filled = [Comparison(extent - 1) for side in sides for extent in side.shape]
        given = [
            c for side in (copy.source, copy.target) if side.layout for c in side.layout.condition
        ]
        for claim in copy.sizes.assumptions():
            if not declared_in(exprs_of([claim])) and (claim in given or claim not in filled):
                fails = with_safe_divisors(claim.negated(), copy.sizes.scope)
                assumed, broken = map(self._printer(()).claim, (claim, fails))
                self._refuse_if(broken, repr(f"the layout assumes that {assumed}"))
        for name, shape in shapes.items():
            wanted = as_tuple(self._texts(shape))
            message = f'f"{name} has the shape {{{name}.shape}}, and must have {{{wanted}}}"'
            self._refuse_if(f"{name}.shape != {wanted}", message.replace('"right"', "'right'"))
        if copy.ceiling:
            message = '"at these sizes, the arithmetic on indices could pass 64 bits"'
            self._refuse_if(self._printer(()).relation(copy.ceiling, ">", MOST_CEILING), message)
        if words := copy.source.words:
            test = module.filled(f"$array.dtype != $xp.{words.word}")
            self._refuse_if(test, f'"{self._array} must hold words of {words.word}"')
        return optional

    def _solve_sizes(self, shapes: Mapping[str, Sequence[Expr]]) -> set[str]:
        """Read those that were left out off the shapes. Gives the ones that may be."""
        allowed, exprs = self._copy.sizes, [n for shape in shapes.values() for n in shape]
        texts = [f"{name}.shape[{k}]" for name, shape in shapes.items() for k in range(len(shape))]
        self._variables |= {size_atom(text): text for text in texts}
        extents = dict(zip(texts, exprs))

        def solved(extents: Mapping[str, Expr], known: Set[str]) -> dict[str, Expr]:
            forms = closed_forms(equations_of(tuple(extents.values()), allowed), frozenset(known))
            values = substitute(list(forms.values()), for_indices(map(size, extents)))
            return dict(zip(forms, values))

        certain = solved(extents, set())
        ways = list(certain.items())
        # An extent such as `m*n` gives either size, if the caller gives the other.
        for text, expr in extents.items():
            for name in sorted(set(size_names([expr])).difference(certain)):
                ways += solved({text: expr}, set(allowed.names) - {name}).items()
        for name, value in ways:
            needs = [n for n in size_names([value]) if n not in certain and n not in extents]
            own, *others = [self._variables[size_atom(each)] for each in (name, *needs)]
            test = " and ".join([f"{own} is None", *[f"{each} is not None" for each in others]])
            self._lines += [f"if {test}:", f"    {own} = {self._texts([value])[0]}"]
        for name in dict.fromkeys([name for name, _ in ways if name not in certain]):
            own = self._variables[size_atom(name)]
            self._refuse_if(f"{own} is None", f'"the shapes do not give {own}; pass it"')
        return {name for name, _ in ways}

    # The moves

    def _regroup(self, helper: str, count: Expr, words: Words, dtype: str) -> None:
        coding = words.bits, words.width, words.least, words.flip
        call = f"_${{prefix}}_{helper}($array, $arguments)"
        arguments = ", ".join(self._texts([count, *coding]))
        self._assign(f"{call}.$cast($xp.{dtype})" if dtype else call, arguments=arguments)

    def _allocate(self, copy: Copy, value: str) -> None:
        shape = as_tuple(self._texts(copy.target.shape))
        call = f"full($shape, {value}" if copy.target.is_padded or copy.where else "empty($shape"
        self._add(f"$result = $xp.{call}, dtype=$array.dtype$device)", shape=shape)

    def _move(self, copy: Copy, value: str) -> None:
        if 0 in copy.logical.shape:
            self._allocate(copy, value)
            self._assign("$result")
        elif (kernels := self._module.kernels) is not None:
            self._launch(kernels, copy, value)
        elif (steps := steps_of_copy(copy)) is not None:
            self._take_steps(steps, copy.source.shape, value)
        elif copy.logical.shape:
            self._index(copy, value)
        else:  # one element, which is given an axis to be indexed by
            self._variables[index_atom(0)], row = self._names.fresh("i"), Side(all_loops(1), (1,))
            if copy.target.layout:
                self._assign("$array[None]")
                self._index(copy._replace(source=row, logical=row), value)
            else:
                self._index(copy._replace(target=row, logical=row), value)
                self._assign("$array.reshape(())")

    def _launch(self, kernels: _Kernels, copy: Copy, value: str) -> None:
        kernel, programs = kernels.add(copy)
        self._allocate(copy, value)
        free = "".join(f", {self._variables[size_atom(name)]}" for name in copy.free)
        self._add("with $xp.cuda.device_of($array):")
        launch = f"    {kernel}[$grid]($array.contiguous(), $result{free})"
        self._add(launch, grid=as_tuple(self._texts([programs])))
        self._assign("$result")

    def _take_steps(self, steps: Sequence[ArrayCall], shape: Sequence[Expr], value: str) -> None:
        is_new = False  # whether the array is no view of a larger one, or of the caller's
        last = steps[-1][1] if steps and steps[-1][0] == "reshape" else None
        for name, argument in steps if last is None else steps[:-1]:
            if name == "pad":
                shape = [extent + low + high for extent, (low, high) in zip(shape, argument)]
                is_new = self._pad(argument, shape, value)
            elif name == "reshape":
                shape = argument
                self._assign("$array.reshape($shape)", shape=as_tuple(self._texts(shape)))
            elif name == "flip":
                self._assign(self._library.flip, axes=argument)
            else:
                self._assign(f"$array.{self._library.permute}({argument})")
                shape = [shape[axis] for axis in argument]
        self._assign(self._library.dense if is_new else self._library.copy)
        if last is not None:  # of a dense array, so that it does not copy again
            self._assign("$array.reshape($shape)", shape=as_tuple(self._texts(last)))

    def _pad(self, widths: Sequence[Sequence[Expr]], shape: Sequence[Expr], value: str) -> bool:
        """Pad to `shape`, where a negative width cuts. Gives whether that made a new array."""
        known = self._copy.sizes.scope
        grown = [[maximum(known, width, 0) for width in pair] for pair in widths]
        if any(map(any, grown)):
            texts = list(map(self._texts, grown))
            flat = as_tuple([width for pair in reversed(texts) for width in pair])
            pairs = as_tuple(list(map(as_tuple, texts)))
            self._assign(self._library.pad, pairs=pairs, flat=flat, value=value)
        slices = []
        for (low, high), (before, after), extent in zip(widths, grown, shape):
            start, stop = self._texts([before - low, before - low + extent])
            slices.append(f"{start * (before != low)}:{stop * (after != high)}")
        if is_cut := any(each != ":" for each in slices):
            self._assign("$array[$slices]", slices=", ".join(slices))
        return not is_cut

    def _index(self, copy: Copy, value: str) -> None:
        side, shape = copy.source if copy.source.layout else copy.target, copy.logical.shape
        indices = self._texts(all_loops(len(shape)))
        for axis, (name, extent) in enumerate(zip(indices, self._texts(shape))):
            spread = f"[:{', None' * (len(shape) - 1 - axis)}]" if axis < len(shape) - 1 else ""
            self._add(f"{name} = $xp.arange($extent$device){spread}", extent=extent)
        if copy.where:
            where = always_defined(copy.where, copy.box(shape))
            test = self._printer(()).claim(conjunction(where))
            blanks = {"test": test, "shape": as_tuple(self._texts(shape))}
            self._add("$stored = $xp.broadcast_to($xp.asarray($test$device), $shape)", **blanks)
            self._add(f"{as_tuple(indices)} = $stored.{self._library.nonzero}")
        cell = list(map(self._printer(side.outputs).text, side.outputs))
        used = positions(uses_of_all(side.outputs))
        is_whole = not copy.where and len(used) == len(shape)
        at_index, at_cell = f"[{', '.join(indices)}]", f"[{', '.join(cell)}]"
        # An axis that no cell depends on has one stored element at most, and may have none.
        idle = [x for k, x in enumerate(indices) if k not in used and (shape[k] != 1 or not used)]
        if idle:
            at_cell = f"[None][{', '.join([' + '.join(f'0*{x}' for x in idle), *cell])}]"
        if side is copy.source and is_whole:
            self._assign("$array$at", at=at_cell)
            self._assign(self._library.dense)
            return
        self._allocate(copy, value)
        ends = (
            (at_index, at_cell) if side is copy.source else (at_cell, "" if is_whole else at_index)
        )
        self._add(self._library.put, written=ends[0], read=ends[1])
        self._assign("$result")


def array_packers(packers: Packers, language: str, name: str) -> str:
    module = _ArrayModule(packers, name, language)
    functions = [_Function(module, each).text(f"{name}_{each.suffix}") for each in packers.copies]
    library, alias = module.library.module, module.own["xp"]
    imports = [f"import {library}" + f" as {alias}" * (alias != library)]
    hidden = [each for each in _BUILTINS if module.own[each] != each]
    imports += [f"from builtins import {each} as {module.own[each]}" for each in hidden]
    imports += [TRITON_IMPORTS] if module.kernels else []
    kernels = module.kernels.jitted(module.kernels.functions) if module.kernels else []
    definitions = [*module.constant_tables(), *module.helpers.values(), *kernels, *functions]
    return python_file(packers.description(module.namespace), imports, definitions)
