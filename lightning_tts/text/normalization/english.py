"""Spells out English text: abbreviations, dates, times, fractions and amounts."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from unicode_rbnf import FormatPurpose

from lightning_tts.text.normalization.abbreviations import Abbreviations, spell_signs
from lightning_tts.text.normalization.amounts import Grammar, spell_amounts
from lightning_tts.text.normalization.numbers import spell_digits, spell_number
from lightning_tts.text.normalization.patterns import (
    any_of,
    full_stop,
    substitute,
    word_after,
    word_before,
)
from lightning_tts.text.normalization.roman import spell_roman_numerals
from lightning_tts.text.normalization.units import UNITS, unit_phrase

_MONTHS = (
    "January February March April May June July August September October November December"
).split()
_SHORT_MONTHS = {month[:3]: month for month in _MONTHS if month != "May"} | {"Sept": "September"}
_ABBREVIATIONS = Abbreviations(
    "en",
    leading={
        "approx": "approximately",
        "capt": "captain",
        "col": "colonel",
        "dr": "doctor",
        "drs": "doctors",
        "ft": "fort",
        "gen": "general",
        "gov": "governor",
        "hon": "honorable",
        "lt": "lieutenant",
        "maj": "major",
        "mr": "mister",
        "mrs": "missus",
        "ms": "miz",
        "mt": "mount",
        "prof": "professor",
        "rev": "reverend",
        "sen": "senator",
        "sgt": "sergeant",
        "st": "saint",
        "vs": "versus",
    },
    trailing={
        "ave": "avenue",
        "blvd": "boulevard",
        "bros": "brothers",
        "co": "company",
        "corp": "corporation",
        "dept": "department",
        "esq": "esquire",
        "etc": "et cetera",
        "inc": "incorporated",
        "jr": "junior",
        "ltd": "limited",
        "rd": "road",
        "sr": "senior",
    },
    numbering={
        "apt": "apartment",
        "ch": "chapter",
        "ext": "extension",
        "fig": "figure",
        "no": "number",
        "nos": "numbers",
        "p": "page",
        "pp": "pages",
        "vol": "volume",
    },
)
_CUSTOMARY_UNITS = {
    "ft": "length-foot",
    "′": "length-foot",
    "″": "length-inch",
    "yd": "length-yard",
    "yds": "length-yard",
    "mi": "length-mile",
    "sq ft": "area-square-foot",
    "oz": "mass-ounce",
    "lb": "mass-pound",
    "lbs": "mass-pound",
    "fl oz": "volume-fluid-ounce",
    "tsp": "volume-teaspoon",
    "tbsp": "volume-tablespoon",
    "gal": "volume-gallon",
    "sec": "duration-second",
    "secs": "duration-second",
    "min": "duration-minute",
    "mins": "duration-minute",
    "hr": "duration-hour",
    "hrs": "duration-hour",
    "yr": "duration-year",
    "yrs": "duration-year",
    "MPH": "speed-mile-per-hour",
    "kph": "speed-kilometer-per-hour",
}
_ALL_UNITS = UNITS | _CUSTOMARY_UNITS
_GRAMMAR = Grammar(
    currencies={
        "$": ("dollar/dollars", "cent/cents"),
        "£": ("pound/pounds", "penny/pence"),
        "€": ("euro/euros", "cent/cents"),
        "¥": ("yen", None),
        "₹": ("rupee/rupees", "paisa/paise"),
    },
    scales=dict.fromkeys(["k", "K", "thousand"], "thousand")
    | dict.fromkeys(["m", "M", "mn", "MM", "million", "Million"], "million")
    | dict.fromkeys(["b", "B", "bn", "billion", "Billion"], "billion")
    | dict.fromkeys(["T", "tn", "trillion", "Trillion"], "trillion"),
    units=_ALL_UNITS,
    singular_after=("a", "an"),
    years=range(1100, 2100),
    range_word=" to ",
)
_SIGNS = {
    "%": "percent",
    "&": "and",
    "@": "at",
    "+": "plus",
    " = ": "equals",
    "−": "minus",
    "±": "plus or minus",
    "×": "times",
    "÷": "divided by",
    "§": "section",
}
_ADDRESS_SIGNS = {
    ".": "dot",
    "/": "slash",
    ":": "colon",
    "-": "dash",
    "_": "underscore",
    "?": "question mark",
    "=": "equals",
    "#": "hash",
    "www": "double you double you double you",
    "http": "h t t p",
    "https": "h t t p s",
}
_WEB_ADDRESS = re.compile(
    r"(?<![\w.@+-])(?:(?:https?://|www\.|[\w.+-]+@(?=[\w-]+\.\w))[\w.:-]*\w"
    r"|\w[\w.-]*\.(?:com|org|net|edu|gov|info|io|ai|dev|uk)\b(?:\.[a-z]{2}\b)?)(?:/[\w./?=#&%-]*\w)?"
)
_FRACTION_DENOMINATORS = {*range(2, 11), 16, 32, 64, 100, 1000}  # not 9/11 or 12/25

_START = r"(?<!\d)(?<!\d[.,/:])"  # not within a longer number
_END = r"(?![.,/:]?\d)"
_MONTH = f"(?:{'|'.join(_MONTHS)})"
_DAY = r"(3[01]|[12]\d|0?[1-9])"
_DIALLING = "call calls called calling dial dials dialed dialled dialing dialling phone phoned"
_AFTER_DIALLING = rf"(?=\d)(?i:{'|'.join(f'(?<={verb} )' for verb in _DIALLING.split())})"
_MERIDIEM = r"(?: ?(?ai:([ap])(?:\. ?m\b\.?|m\b\.?)))"


def spell_out(text: str, language: str) -> str:
    """Every variety of English is read alike."""
    text = _WEB_ADDRESS.sub(_web_address, text) if "." in text else text
    text = re.sub(r"\b(Mrs?|Ms|Dr|St|vs)(?= [A-Z])", r"\1.", text)
    text = re.sub(r"\b(?:St|Dr|st)\b\.?", _street, text)
    text = spell_roman_numerals(text)
    if re.search(r"[\d¼-¾⅐-⅞]", text):
        text = _rewrite_notations(_ABBREVIATIONS.expand_numbering(text))
        for pattern, spell in _NUMBER_RULES:
            text = substitute(pattern, spell, text)
        text = spell_amounts(text, "en", _GRAMMAR)
    text = re.sub(r"[*#](?<=[a-z] .)(?= [a-z]|[.,])", _telephone_key, text)
    return spell_signs(_ABBREVIATIONS.expand(text), _SIGNS)


def _web_address(match: re.Match[str]) -> str:
    return " ".join(_ADDRESS_SIGNS.get(x, x) for x in re.findall(r"[^\W_]+|.", match[0]))


def _rewrite_notations(text: str) -> str:
    """Turn the other ways to write a number or a unit into the one that is spelled out."""
    text = substitute("[¼-¾⅐-⅞]", _plain_fraction, text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _plain_fraction(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0]).replace("\N{FRACTION SLASH}", "/")


def _without_stop(match: re.Match[str]) -> str:
    return match[1] + full_stop(match, "en")


def _month(match: re.Match[str]) -> str:
    return _SHORT_MONTHS[match[1]] + full_stop(match, "en")


def _street(match: re.Match[str]) -> str:
    """St. and Dr. name a road when a name comes before them, and none follows."""
    before, after, stop = word_before(match), word_after(match), full_stop(match, "en")
    if match[0].islower():
        is_road = bool(before and stop)
    else:
        follows_name = bool(before) and not before[0].islower()
        touches_word = match.string[match.end() : match.end() + 1].isalpha()
        is_road = follows_name and not touches_word and (bool(stop) or not after[:1].isupper())
    if not is_road:
        return match[0]
    return f"drive{stop}" if match[0].startswith("D") else f"street{stop}"


def _telephone_key(match: re.Match[str]) -> str:
    return "star" if match[0] == "*" else "pound"


def _cardinal(digits: str) -> str:
    return spell_number(str(int(digits)), "en")


def _ordinal(digits: str) -> str:
    return spell_number(str(int(digits.replace(",", ""))), "en", FormatPurpose.ORDINAL)


def _pair(digits: str) -> str:
    """Two digits that follow others: the minutes of a time, or a short year."""
    return f"oh {_cardinal(digits)}" if 0 < int(digits) < 10 else spell_number(digits, "en")


def _date(match: re.Match[str]) -> str:
    first, second, year = int(match["month"]), int(match["day"]), match["year"]
    month, day = (first, second) if first <= 12 else (second, first)
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return match[0]
    year = _pair(year) if len(year) == 2 else spell_number(year, "en", FormatPurpose.YEAR)
    return f"{_MONTHS[month - 1]} {_ordinal(str(day))}, {year}"


def _days_of_month(match: re.Match[str]) -> str:
    month, *days = filter(None, match.groups())
    return f"{month} {' to '.join(map(_ordinal, days))}"


def _day_before_month(match: re.Match[str]) -> str:
    article, *days = match.groups()
    return f"{article or 'the '}{' to '.join(map(_ordinal, filter(None, days)))} of"


def _time(match: re.Match[str]) -> str:
    hours, minutes, seconds, meridiem = match.groups()
    words = [_cardinal(hours)]
    if int(minutes or 0):
        words.append(_pair(minutes))
    elif not meridiem:
        words.append("o'clock")
    if int(seconds or 0):
        phrase = unit_phrase("duration-second", Decimal(seconds), "en")
        words += ["and", phrase.format(_cardinal(seconds))]
    if meridiem:
        words.append(f"{meridiem}.m.")
    return " ".join(words)


def _telephone_number(match: re.Match[str]) -> str:
    return ", ".join(spell_digits(group, "en") for group in re.findall(r"\d+", match[0]))


def _fraction(match: re.Match[str]) -> str:
    whole, numerator, denominator, unit = match[1], int(match[2]), int(match[3]), match[4]
    if not 0 < numerator < denominator or denominator not in _FRACTION_DENOMINATORS:
        return match[0]
    singular = {2: "half", 4: "quarter"}.get(denominator) or _ordinal(match[3]).removeprefix("one ")
    if numerator != 1:
        words = f"{_cardinal(match[2])} {singular}s"
    elif whole:
        words = f"an {singular}" if denominator == 8 else f"a {singular}"
    else:
        words = f"one {singular}"
    if whole:
        words = f"{_cardinal(whole)} and {words}"
    if unit:
        return unit_phrase(_ALL_UNITS[unit], Decimal(2 if whole else 1), "en").format(words)
    return words


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", spell_number(match[1], "en", FormatPurpose.YEAR)) + "s"


_Spell = Callable[[re.Match[str]], str]
_REWRITES: list[tuple[str, str | _Spell]] = [
    (r"(?<=\d)(?:'| ?ft\.?) ?(\d\d?)(?:\"|''| ?in\b)", r"′ \1″"),  # 5'10"
    (r"(?<=\d)(?<!\d{4}) ?in(?=\.)", "″"),  # 3 in.
    (r"\b(sq|fl)\. ?(?=ft|oz)", r"\1 "),  # sq. ft.
    (rf"(?<=\d)-(?=\w\w)(?={any_of(_ALL_UNITS)}\b)", " "),  # a 10-km race
    (rf"(?<=\d)( ?{any_of(_CUSTOMARY_UNITS)})\.(?!\d)", _without_stop),  # 6 ft. tall
    (rf"\b({any_of(_SHORT_MONTHS)})\b(?:\.?(?= \d)|(?<=\d ...)\.?)", _month),  # Dec. 5, 5 Dec.
    (r"(?<![\d.])(\d\d?) ?¢", lambda match: f"$0.{match[1]:0>2}"),  # 50¢
    (r"\B\.(?=\d\d[ -](?i:calib|magnum|pistol|revolver|rifle|special))", ""),  # a .22 rifle
    (r"(?<![^\s(])-(?=(?:\d{1,3} )?\d{1,3}/\d)", "minus "),  # -1/2
    (r"\B#(?=\d)", "number "),  # #1
    (r"(?<=\d) ?x ?(?=\d)", " by "),  # 2x4
    (r"(?<=\d)/(?=(?:hour|day|night|week|month|year|person)\b)", " per "),  # $5/month
    # A range whose first end has a suffix of its own: 9am-5pm, 1st-3rd, $5k-$10k.
    (r"(\d(?:[%°kKM]|°[CF]|s|st|nd|rd|th|/\d|:\d\d| ?[apAP]\.?[mM]\.?))-(?=[$£€]?\d)", r"\1 to "),
]
# In order: each rule sees only the digits that those above it have left.
_NUMBER_RULES: list[tuple[str, _Spell]] = [
    (rf"{_START}(?P<year>[12]\d\d\d)-(?P<month>[01]\d)-(?P<day>[0-3]\d)(?!-?\d)", _date),
    (rf"{_START}(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>[12]\d\d\d|\d\d){_END}", _date),
    (rf"{_START}(?P<month>\d\d?)[-.](?P<day>\d\d?)[-.](?P<year>[12]\d\d\d){_END}", _date),
    # A round pair, such as 500-1000, is a range.
    (
        rf"{_START}(?:\b1[- ])?(?:(?:\(\d{{3}}\) ?|\d{{3}}[-.])\d{{3}}[-.]\d{{4}}"
        rf"|(?<![$£€])(?!\d\d0-[1-9]\d\d0)\d{{3}}-\d{{4}}){_END}",
        _telephone_number,
    ),
    # A short number that is dialled, unlike the count in "called 250 people".
    (
        rf"\b911(?= (?:call|operator|dispatch|emergency))|{_AFTER_DIALLING}\d{{3,11}}(?<!00){_END}"
        r"(?=[.,;:!?)\"]|$| (?:and|at|for|from|if|immediately|in|now|on|or|right|to|today|when)\b)",
        _telephone_number,
    ),
    (rf"{_START}(\d\d?):([0-5]\d)(?::([0-5]\d))?(?!\d){_MERIDIEM}?", _time),
    (rf"{_START}(1[0-2]|[1-9])(?:\.([0-5]\d))?(){_MERIDIEM}", _time),
    (
        rf"{_START}(?<![$£€#-])\b([Tt]he )?{_DAY}(?:-{_DAY})?(?= {_MONTH}\b(?! {_DAY}\b))",
        _day_before_month,
    ),
    (
        rf"\b({_MONTH}) {_DAY}(?:-{_DAY})?\b{_END}(?!%| (?:hundred|thousand|[mb]illion))",
        _days_of_month,
    ),
    (
        rf"{_START}(?:(\d{{1,3}})[ -])?(\d{{1,3}})/(\d{{1,4}}){_END}(?:(?:st|nd|rd|th)s?\b)?"
        rf"(?: ?({any_of(_ALL_UNITS)})(?!\w))?",
        _fraction,
    ),
    (
        r"(?<!\d)(?<!\d\.)(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?i:st|nd|rd|th)\b",
        lambda match: _ordinal(match[1]),
    ),
    (rf"{_START}\b([1-9]\d{{0,2}}0)'?s\b", _decade),
]
