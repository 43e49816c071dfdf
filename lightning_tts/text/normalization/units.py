"""The symbols of units and currencies. Their names in each language come from CLDR, by Babel."""

import re
from decimal import Decimal

from babel.units import format_unit

UNITS = {
    "%": "concentr-percent",
    "‰": "concentr-permille",
    "°": "angle-degree",
    "°C": "temperature-celsius",
    "℃": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "℉": "temperature-fahrenheit",
    "nm": "length-nanometer",
    "mm": "length-millimeter",
    "cm": "length-centimeter",
    "m": "length-meter",
    "km": "length-kilometer",
    "cm²": "area-square-centimeter",
    "m²": "area-square-meter",
    "km²": "area-square-kilometer",
    "ml": "volume-milliliter",
    "mL": "volume-milliliter",
    "cl": "volume-centiliter",
    "l": "volume-liter",
    "L": "volume-liter",
    "cm³": "volume-cubic-centimeter",
    "m³": "volume-cubic-meter",
    "mg": "mass-milligram",
    "g": "mass-gram",
    "kg": "mass-kilogram",
    "ms": "duration-millisecond",
    "min": "duration-minute",
    "h": "duration-hour",
    "m/s": "speed-meter-per-second",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
    "Hz": "frequency-hertz",
    "kHz": "frequency-kilohertz",
    "MHz": "frequency-megahertz",
    "GHz": "frequency-gigahertz",
    "V": "electric-volt",
    "W": "power-watt",
    "kW": "power-kilowatt",
    "MW": "power-megawatt",
    "kWh": "energy-kilowatt-hour",
    "kcal": "energy-kilocalorie",
    "kB": "digital-kilobyte",
    "KB": "digital-kilobyte",
    "MB": "digital-megabyte",
    "GB": "digital-gigabyte",
    "TB": "digital-terabyte",
}
CURRENCIES = {
    "$": "USD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₴": "UAH",
    "₪": "ILS",
    "US$": "USD",
    "A$": "AUD",
    "AU$": "AUD",
    "C$": "CAD",
    "CA$": "CAD",
    "HK$": "HKD",
    "MX$": "MXN",
    "NZ$": "NZD",
    "R$": "BRL",
} | {code: code for code in "AUD BRL CAD CHF CNY EUR GBP INR JPY MXN USD".split()}


def unit_phrase(unit: str, count: Decimal, language: str) -> str:
    """The unit's name in the plural that `count` takes, with {} where the number goes."""
    return re.sub(r"\d+", "{}", format_unit(count, unit, format="0", locale=language))
