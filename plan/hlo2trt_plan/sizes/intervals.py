"""Closed intervals of whole numbers. Arithmetic is exact; callers model wrap-around."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass


def truncating_divide(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


@dataclass(frozen=True, slots=True)
class Interval:
    lo: int
    hi: int

    @staticmethod
    def around(numbers: Iterable[int]) -> Interval:
        ordered = sorted(numbers)
        return Interval(ordered[0], ordered[-1])

    @staticmethod
    def hull(intervals: Iterable[Interval]) -> Interval:
        return Interval.around(end for each in intervals for end in (each.lo, each.hi))

    @property
    def is_single(self) -> bool:
        return self.lo == self.hi

    @property
    def magnitude(self) -> int:
        return max(abs(self.lo), abs(self.hi))

    def __contains__(self, number: int) -> bool:
        return self.lo <= number <= self.hi

    def within(self, other: Interval) -> bool:
        return other.lo <= self.lo and self.hi <= other.hi

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.lo, other.lo), max(self.hi, other.hi))

    def __and__(self, other: Interval) -> Interval:
        """The overlap; `lo > hi` when there is none."""
        return Interval(max(self.lo, other.lo), min(self.hi, other.hi))

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.lo + other.lo, self.hi + other.hi)

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        return self.corners(other, int.__mul__)

    def __abs__(self) -> Interval:
        return Interval(max(self.lo, -self.hi, 0), self.magnitude)

    def corners(self, other: Interval, function: Callable[[int, int], int]) -> Interval:
        """The range of a function that is monotonic in each argument."""
        return Interval.around(
            function(a, b) for a in (self.lo, self.hi) for b in (other.lo, other.hi)
        )

    def divided(self, divisor: Interval, divide: Callable[[int, int], int]) -> Interval:
        """The quotients by every divisor but zero."""
        sides = (divisor & Interval(divisor.lo, -1), divisor & Interval(1, divisor.hi))
        parts = [self.corners(side, divide) for side in sides if side.lo <= side.hi]
        return parts[0] | parts[-1] if parts else Interval(0, 0)


BOOLEAN, TRUE, FALSE = Interval(0, 1), Interval(1, 1), Interval(0, 0)
