"""The language of `data.where`. It is parsed into comparisons, and nothing in it is executed."""

import re
from dataclasses import dataclass

# Each spelling's operator, and whether it is negated.
_OPERATORS = {
    **dict.fromkeys(("=", "==", "is", "in"), ("in", False)),
    **dict.fromkeys(("!=", "<>", "is not", "not in"), ("in", True)),
    **{sign: (sign, False) for sign in ("<", "<=", ">", ">=")},
    **{f"is {word}": ("empty", False) for word in ("empty", "null")},
    **{f"is not {word}": ("empty", True) for word in ("empty", "null")},
    **{
        spelling: (f"{verb}s{rest}", "not" in spelling)
        for verb, rest in (("start", " with"), ("end", " with"), ("contain", ""))
        for spelling in (f"{verb}s{rest}", f"not {verb}s{rest}", f"does not {verb}{rest}")
    },
}
_TOKEN = re.compile(
    r"""\s*("(?:[^"]|"")*"|'(?:[^']|'')*'|`[^`]*`|[<>=!]+|[,()\[\]]"""
    r"""|[^\s<>=!,()\[\]"'`&|][^\s<>=!,()\[\]]*)"""
)
_QUOTES = "\"'`"
_MARKS = "<>=!,()[]"
_EXAMPLES = (
    "write conditions like `Quantity > 0`, `event in (view, purchase)` or `InvoiceNo does not "
    "start with C`, join them with `and` or `or`, and quote text that holds punctuation"
)


@dataclass(frozen=True)
class Value:
    text: str
    quoted: bool


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: str
    negated: bool
    values: tuple[Value, ...]
    text: str


@dataclass(frozen=True)
class Condition:
    """Holds if every comparison of any one alternative does."""

    alternatives: tuple[tuple[Comparison, ...], ...]

    @property
    def comparisons(self) -> list[Comparison]:
        return [each for alternative in self.alternatives for each in alternative]

    def __str__(self) -> str:
        return " or ".join(" and ".join(c.text for c in each) for each in self.alternatives)


def parse_conditions(text: str) -> list[Condition]:
    """Conditions that must all hold. A mistake is a ValueError, as a recipe's validator needs."""
    alternatives = tuple(
        tuple(map(_comparison, _split(tokens, "and"))) for tokens in _split(_tokens(text), "or")
    )
    if len(alternatives) > 1:
        return [Condition(alternatives)]
    # Apart, so that each has its own count of dropped rows.
    return [Condition(((each,),)) for each in alternatives[0]]


def _tokens(text: str) -> list[str]:
    tokens, at, text = [], 0, text.strip()
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None:
            raise ValueError(f"it cannot be read from `{text[at:].strip()}` on; {_EXAMPLES}")
        tokens.append(match[1])
        at = match.end()
    return tokens


def _split(tokens: list[str], word: str) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token.lower() == word:
            groups.append([])
        else:
            groups[-1].append(token)
    return groups


def _comparison(tokens: list[str]) -> Comparison:
    text = re.sub(r"(?<=[(\[]) | (?=[,)\]])", "", " ".join(tokens))
    mistake = ValueError(f"`{text}` is no condition; {_EXAMPLES}")
    spans = ((at, at + size) for at in range(1, len(tokens)) for size in (4, 3, 2, 1))
    for start, end in spans:
        spelling = " ".join(tokens[start:end]).lower()
        if spelling in _OPERATORS:
            break
    else:
        raise mistake
    operator, negated = _OPERATORS[spelling]
    rest, is_list = tokens[end:], spelling in ("in", "not in")
    if is_list and rest and rest[0] + rest[-1] in ("()", "[]"):
        rest = rest[1:-1]
    groups = [] if operator == "empty" and not rest else _split(rest, ",")
    column, *values = (_value(group) for group in (tokens[:start], *groups))
    if column is None or None in values or (len(values) != (operator != "empty") and not is_list):
        raise mistake
    return Comparison(column.text, operator, negated, tuple(filter(None, values)), text)


def _value(tokens: list[str]) -> Value | None:
    """One quoted text, or plain words."""
    if len(tokens) == 1 and (quote := tokens[0][0]) in _QUOTES:
        return Value(tokens[0][1:-1].replace(quote * 2, quote), quoted=True)
    if not tokens or any(token[0] in _QUOTES + _MARKS for token in tokens):
        return None
    return Value(" ".join(tokens), quoted=False)
