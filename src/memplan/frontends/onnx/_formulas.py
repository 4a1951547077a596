"""Lengths as formulas in the open dimensions, and proven bounds on them.

A formula is a polynomial with whole coefficients, so that the sums and products of shape arithmetic cancel
exactly. Its variables are symbols, which have a range, and calls of other functions such as ``max``. Bounds
come from interval arithmetic. They may be too wide, but they are never too narrow.
"""

from __future__ import annotations

import heapq
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from typing import Any, cast
from weakref import WeakValueDictionary

# The least and the greatest value. Either may be infinite.
Range = tuple[Any, Any]
# A function in interval arithmetic: from the ranges of its operands to a range that holds every result.
Function = Callable[..., Range]

ANYTHING: Range = (-math.inf, math.inf)

# Past these, a formula is replaced by a new symbol with the same range.
_MOST_DEPTH = 60
_MOST_TERMS = 200
# How often a search for a bound may halve a range.
_MOST_SPLITS = 400

_serials = itertools.count()


class Variable:
    """A symbol or a call. Two are equal only if they are the same object."""

    def __init__(self, range_: Range, symbols: frozenset[Symbol], depth: int) -> None:
        self.range = range_
        self.symbols = symbols
        self.depth = depth
        self.serial = next(_serials)


class Symbol(Variable):
    """An unknown number. ``from_data`` is false for the length of an input."""

    def __init__(self, range_: Range, name: str, from_data: bool) -> None:
        super().__init__(range_, frozenset([self]), 0)
        self.name = name
        self.from_data = from_data


class Call(Variable):
    def __init__(self, function: Function, operands: tuple[Any, ...]) -> None:
        formulas = [each for each in operands if isinstance(each, Formula)]
        super().__init__(
            function(*map(range_of, operands)),
            frozenset().union(*(each.symbols for each in formulas)),
            1 + max((variable.depth for each in formulas for variable in each.variables), default=0),
        )
        self.function = function
        self.operands = operands


Monomial = tuple[Variable, ...]


class Formula:
    """A polynomial that is not a constant. ``==`` compares the terms, so equal formulas have equal values."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.variables = frozenset(variable for monomial in terms for variable in monomial)
        self.symbols: frozenset[Symbol] = frozenset().union(*(each.symbols for each in self.variables))
        self._hash = hash(frozenset(terms.items()))

    @cached_property
    def range(self) -> Range:
        return _range_of_terms(self, lambda variable: variable.range)

    @cached_property
    def most(self) -> Any:
        return _search(self, None)

    @cached_property
    def without_remainders(self) -> Length:
        """With each ``a % k`` written as ``a - k * (a // k)``, a padded length divides exactly."""
        return sum(times * math.prod(map(_expanded, monomial)) for monomial, times in self.terms.items())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __add__(self, other: Length) -> Length:
        return _polynomial([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Length) -> Length:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _polynomial((_monomial(a + b), i * j) for (a, i), (b, j) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        return _floor_quotient(self, other)

    def __rfloordiv__(self, other: Length) -> Length:
        return _floor_quotient(other, self)


Length = int | Formula


def symbol(range_: Range, name: str = "", from_data: bool = True) -> Length:
    """A new unknown, or the number itself if the range holds only one."""
    return _formula_of(Symbol(range_, name, from_data))


_calls: WeakValueDictionary[object, Call] = WeakValueDictionary()


def call(function: Function, *operands: Any) -> Length:
    """``function`` of these numbers and formulas. The same call always gives the same variable."""
    variable = _calls.setdefault((function, operands), Call(function, operands))
    return symbol(variable.range) if variable.depth > _MOST_DEPTH else _formula_of(variable)


def _formula_of(variable: Variable) -> Length:
    low, high = variable.range
    return cast(int, low) if low == high else Formula({(variable,): 1})


def _terms(length: Length) -> Mapping[Monomial, int]:
    return length.terms if isinstance(length, Formula) else {(): length}


def _monomial(variables: Iterable[Variable]) -> Monomial:
    return tuple(sorted(variables, key=lambda variable: variable.serial))


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Length:
    summed: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        summed[monomial] += coefficient
    kept = {monomial: coefficient for monomial, coefficient in summed.items() if coefficient}
    if not any(kept):
        return kept.get((), 0)
    formula = Formula(kept)
    too_large = len(kept) > _MOST_TERMS or max(map(len, kept)) > _MOST_DEPTH
    return symbol(formula.range) if too_large else formula


def depends_on_data(length: Length) -> bool:
    return isinstance(length, Formula) and any(each.from_data for each in length.symbols)


# Bounds


def range_of(number: Any) -> Range:
    """A range that holds every value. It is quick to find, and may be wide."""
    return number.range if isinstance(number, Formula) else (number, number)


def range_within(formula: Formula, box: Mapping[Symbol, Range]) -> Range:
    """The same, when some symbols are kept to narrower ranges."""
    known: dict[Variable, Range] = {each: box.get(each, each.range) for each in formula.symbols}

    def of_number(number: Any) -> Range:
        return _range_of_terms(number, of_variable) if isinstance(number, Formula) else (number, number)

    def of_variable(variable: Variable) -> Range:
        if isinstance(variable, Call) and variable not in known:
            known[variable] = variable.function(*map(of_number, variable.operands))
        return known[variable]

    return of_number(formula)


def _range_of_terms(formula: Formula, of_variable: Callable[[Variable], Range]) -> Range:
    low = high = 0
    for monomial, coefficient in formula.terms.items():
        term = _product((coefficient, coefficient), *map(of_variable, monomial))
        low += term[0]
        high += term[1]
    return low, high


def most(length: Length) -> Any:
    """A number that ``length`` never exceeds, or infinity. It is usually the largest value itself."""
    return length.most if isinstance(length, Formula) else length


def most_elements(shape: Iterable[Length]) -> int:
    """The same for the product of finite lengths, which need not all be largest at once."""
    lengths = list(shape)
    return int(min(math.prod(map(most, lengths)), most(call(_product, *lengths))))


def never_less(a: Length, b: Length) -> bool:
    """Whether ``a >= b`` is proven for every value of the symbols."""
    excess = b - a
    return bool((_search(excess, 0) if isinstance(excess, Formula) else excess) <= 0)


def _search(formula: Formula, goal: int | None) -> Any:
    """Branch and bound for the largest value. It ends early once it knows on which side of ``goal`` that is.

    The boxes in the queue always cover all values of the symbols, so the highest of their bounds holds
    whenever the search stops.
    """
    symbols = sorted((each for each in formula.symbols if _is_finite(each.range)), key=lambda s: s.serial)

    def bound(ranges: Iterable[Range]) -> Any:
        return range_within(formula, dict(zip(symbols, ranges, strict=True)))[1]

    queue = [(-formula.range[1], 0, [each.range for each in symbols])]
    reached = bound((each.range[0], each.range[0]) for each in symbols)
    for split in range(_MOST_SPLITS):
        highest = -queue[0][0]
        box = queue[0][2]
        reached = max(reached, bound((high, high) for _, high in box))
        if highest <= reached or (goal is not None and not reached <= goal < highest):
            break
        heapq.heappop(queue)
        for half in _halves(box):
            # Among equal bounds the newest box goes first, so that the search dives to a single point.
            heapq.heappush(queue, (-min(highest, bound(half)), -split, half))
    return -queue[0][0]


def _halves(box: list[Range]) -> list[list[Range]]:
    """The box, cut across the range that is widest for the size of its numbers."""
    widths = [(high - low) / (abs(low) + abs(high) + 1) for low, high in box]
    at = widths.index(max(widths))
    low, high = box[at]
    middle = (low + high) // 2
    return [[*box[:at], half, *box[at + 1 :]] for half in ((low, middle), (middle + 1, high))]


def _is_finite(range_: Range) -> bool:
    return bool(range_[0] > -math.inf and range_[1] < math.inf)


# Functions in interval arithmetic


def monotone(function: Callable[..., Any]) -> Function:
    """For a function that only rises or only falls with each operand, and so has its extremes at corners."""

    def on_ranges(*ranges: Range) -> Range:
        corners = [function(*corner) for corner in itertools.product(*ranges)]
        return ANYTHING if any(each != each for each in corners) else (min(corners), max(corners))

    return on_ranges


def _product(*ranges: Range) -> Range:
    low = high = 1
    for other in ranges:
        # Zero times an endless range is zero.
        corners = [a * b if a and b else 0 for a in (low, high) for b in other]
        low = min(corners)
        high = max(corners)
    return low, high


def _hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _floored(dividend: Range, divisor: Range) -> Range:
    """A run that divides by zero fails, so zero is left out of the divisor."""
    low, high = divisor
    sides = [side for side in ((low, min(high, -1)), (max(low, 1), high)) if side[0] <= side[1]]
    on_one_side = monotone(lambda a, b: a * b if abs(a) == math.inf else int(a // b))
    return _hull(on_one_side(dividend, side) for side in sides) if sides else (0, 0)


def _remainder(dividend: Range, divisor: Range) -> Range:
    low, high = dividend
    step = divisor[0]
    if step == divisor[1] != 0 and _is_finite(dividend) and low // step == high // step:
        return low % step, high % step
    return min(divisor[0] + 1, 0), max(divisor[1] - 1, 0)


def _largest(*ranges: Range) -> Range:
    return max(low for low, _ in ranges), max(high for _, high in ranges)


def _smallest(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), min(high for _, high in ranges)


def _broadcast(*ranges: Range) -> Range:
    others = [each for each in ranges if each != (1, 1)] or [(1, 1)]
    return next((each for each in others if not each[0] <= 1 <= each[1]), _hull(others))


def _less(a: Range, b: Range) -> Range:
    return int(a[1] < b[0]), int(a[0] < b[1])


def _equal(a: Range, b: Range) -> Range:
    return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])


def _chosen(condition: Range, a: Range, b: Range) -> Range:
    if condition[0] != condition[1]:
        return _hull([a, b])
    return a if condition[0] else b


# Arithmetic on lengths. A condition is a length that is 0 or 1.


def maximum(a: Length, b: Length) -> Length:
    if never_less(a, b):
        return a
    return b if never_less(b, a) else _joined(_largest, a, b)


def minimum(a: Length, b: Length) -> Length:
    if never_less(b, a):
        return a
    return b if never_less(a, b) else _joined(_smallest, a, b)


def broadcast(a: Length, b: Length) -> Length:
    """The length of the result when two axes are broadcast. Each is either that length or 1."""
    if a == b or b == 1 or (isinstance(a, int) and a != 1):
        return a
    if a == 1 or isinstance(b, int) or never_less(b, 2):
        return b
    if never_less(a, 2):
        return a
    return maximum(a, b) if never_less(a, 1) and never_less(b, 1) else _joined(_broadcast, a, b)


def _joined(function: Function, *lengths: Length) -> Length:
    """A call whose operands are a set, so that ``max(max(a, b), a)`` is ``max(a, b)``."""
    operands = {each for length in lengths for each in _operands_of(function, length) or [length]}
    return call(function, *sorted(operands, key=_sort_key))


def _operands_of(function: Function, length: Length) -> tuple[Any, ...]:
    match list(_terms(length).items()):
        case [((Call() as variable,), 1)] if variable.function is function:
            return variable.operands
    return ()


def _sort_key(length: Length) -> list[tuple[list[int], int]]:
    return sorted(([each.serial for each in monomial], times) for monomial, times in _terms(length).items())


def less(a: Any, b: Any) -> Length:
    return 0 if a == b else call(_less, a, b)


def equal(a: Any, b: Any) -> Length:
    return 1 if a == b else call(_equal, a, b)


def where(condition: Length, a: Any, b: Any) -> Any:
    if isinstance(condition, int):
        return a if condition else b
    if a == b or _operands_of(_equal, condition) in ((a, b), (b, a)):
        return b
    return call(_chosen, condition, a, b)


def remainder(a: Length, b: Length) -> Length:
    """``a % b``, which has the sign of ``b``."""
    return 0 if _exact_quotient(a, b) is not None else call(_remainder, a, b)


def ceil_quotient(a: Length, b: Length) -> Length:
    """``a / b`` rounded up, for a positive ``b``."""
    return (a + b - 1) // b


def _floor_quotient(a: Length, b: Length) -> Length:
    for pair in ((a, b), (_without_remainders(a), _without_remainders(b))):
        if (exact := _exact_quotient(*pair)) is not None:
            return exact
    if isinstance(b, int) and b > 0:
        whole = _polynomial((monomial, times // b) for monomial, times in _terms(a).items() if not times % b)
        return whole + call(_floored, a - whole * b, b)
    # Intervals cannot see that a factor above and below the line is the same number.
    shared = reduce(operator.and_, map(Counter, (*_terms(a), *_terms(b))))
    factor = _polynomial([(_monomial(shared.elements()), 1)])
    return call(_floored, _exact_quotient(a, factor), _exact_quotient(b, factor))


def _without_remainders(length: Length) -> Length:
    return length.without_remainders if isinstance(length, Formula) else length


def _expanded(variable: Variable) -> Length:
    formula = _formula_of(variable)
    match _operands_of(_remainder, formula):
        case (Formula() as dividend, int(step)) if step > 0:
            return dividend.without_remainders - step * (dividend.without_remainders // step)
    return formula


def _exact_quotient(a: Length, b: Length) -> Length | None:
    """The polynomial that gives ``a`` when multiplied by ``b``, if there is one. This is long division."""
    if b == 0:
        return None
    divisor, divisor_times = _leading_term(b)
    quotient: Length = 0
    for _ in range(_MOST_TERMS):
        if a == 0:
            return quotient
        monomial, times = _leading_term(a)
        if times % divisor_times or not divisor <= monomial:
            break
        term = _polynomial([(_monomial((monomial - divisor).elements()), times // divisor_times)])
        quotient += term
        a -= term * b
    return None


def _leading_term(length: Length) -> tuple[Counter[Variable], int]:
    terms = _terms(length)
    monomial = max(terms, key=lambda each: (len(each), [variable.serial for variable in reversed(each)]))
    return Counter(monomial), terms[monomial]
