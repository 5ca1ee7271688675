"""Turns the probed ranges of sizes into few rules, each for a range of nodes."""
import math
from typing import Iterator, NamedTuple

from .probe import LARGEST, Piece
from .tuner import Answer

# A size that a rule gives between its first and last number of nodes may be off by this share, or
# by one byte. It may never be on the wrong side of a size with this few significant bits.
TOLERANCE = 1e-4
ROUND_BITS = 6


class Span(NamedTuple):
    """The sizes, including both ends, at which one answer has one place among the preferences."""
    least: int
    most: int


class Rule(NamedTuple):
    answer: Answer
    first_nodes: int
    last_nodes: int
    first: Span
    last: Span


def spans_at(place: int, pieces: list[Piece]) -> list[tuple[Answer, Span]]:
    spans: list[tuple[Answer, Span]] = []
    for least, most, answers in pieces:
        if place >= len(answers):
            continue
        if spans and spans[-1][0] == answers[place] and spans[-1][1].most + 1 == least:
            least = spans.pop()[1].least
        spans.append((answers[place], Span(least, most)))
    return spans


def is_sliver(span: Span) -> bool:
    """Whether the span is a few bytes wide, and holds no power of two.

    Rounding in the tuner makes ranges overlap by a few bytes at their borders. Each such overlap
    would take a rule of its own.
    """
    return (span.most - span.least < TOLERANCE * span.least and
            (span.least - 1).bit_length() == span.most.bit_length())


def round_size_at_or_below(size: int) -> int:
    spare = max(size.bit_length() - ROUND_BITS, 0)
    return size >> spare << spare


def follows_a_line(first_nodes: int, sizes: list[int], is_least: bool) -> bool:
    """Whether the tuner's interpolation between the first and last of `sizes` gives the others."""
    first, last = sizes[0], sizes[-1]
    if first == last or LARGEST in (first, last):
        return all(size == first for size in sizes)
    width = math.log((first_nodes + len(sizes) - 1) / first_nodes)
    for step, size in enumerate(sizes):
        fitted = round(first * (last / first) ** (math.log(1 + step / first_nodes) / width))
        if abs(fitted - size) > max(1, TOLERANCE * size):
            return False
        if round_size_at_or_below(fitted - is_least) != round_size_at_or_below(size - is_least):
            return False
    return True


def split_track(answer: Answer, first_nodes: int, track: list[Span]) -> Iterator[Rule]:
    """Covers a span's course over consecutive numbers of nodes with rules, each as long as fits."""
    def fits(count: int) -> bool:
        return (follows_a_line(first_nodes, [span.least for span in track[:count]], True) and
                follows_a_line(first_nodes, [span.most for span in track[:count]], False))

    while track:
        count = next(count for count in range(len(track), 0, -1) if fits(count))
        yield Rule(answer, first_nodes, first_nodes + count - 1, track[0], track[count - 1])
        first_nodes, track = first_nodes + count, track[count:]


def rules_at(place: int, found: dict[int, list[Piece]]) -> Iterator[Rule]:
    """Yields the rules for the answers that have this place among the preferences."""
    tracks: list[tuple[Answer, int, list[Span]]] = []
    for nodes, pieces in found.items():
        for answer, span in spans_at(place, pieces):
            if is_sliver(span):
                continue
            # A span continues the track of the same answer that it overlaps at one node fewer.
            track = next((spans for known, start, spans in tracks
                          if known == answer and start + len(spans) == nodes and
                          spans[-1].least <= span.most and span.least <= spans[-1].most), None)
            if track is None:
                tracks.append((answer, nodes, [span]))
            else:
                track.append(span)
    for answer, start, spans in tracks:
        yield from split_track(answer, start, spans)


def rules_of(found: dict[int, list[Piece]]) -> Iterator[Rule]:
    """Yields the rules for first preferences, then those for second preferences, and so on."""
    places = max(len(piece.answers) for pieces in found.values() for piece in pieces)
    for place in range(places):
        yield from sorted(rules_at(place, found), key=lambda rule: (rule.first_nodes, rule.first))
