import pytest
from unicode_rbnf import RbnfEngine

from lightning_tts.text.normalization.normalize import normalize


def cases(table):
    rows = [line.strip().split(" | ") for line in table.strip().splitlines()]
    return pytest.mark.parametrize(("written", "spoken"), rows)


def read(text, language):
    return normalize(text, language, keep_punctuation=True)


@cases("""
    ¿Año 21? | ¿año veintiuno?
    ¡El Sr. Muñoz pagó 21,50 €! | ¡el señor muñoz pagó veintiún euros con cincuenta céntimos!
    $1 y £21, o 2.000.000€ | un dólar y veintiuna libras, o dos millones de euros
    $1,200.05 o 5 M€ | mil doscientos dólares con cinco centavos o cinco millones de euros
    el 1er piso, 3.ª puerta, 2º | el primer piso, tercera puerta, segundo
    1.234 es el 3,5 %. | mil doscientos treinta y cuatro es el tres coma cinco por ciento.
    0.125 o 3-5 km | cero punto ciento veinticinco o tres a cinco kilómetros
    a la 1:05, Ud. y el n.º 7 | a la una y cinco, usted y el número siete
    21 años, 200 casas, 1 día, 1 vez | veintiún años, doscientas casas, un día, una vez
    el 21 de mayo, 1 es 21 % | el veintiuno de mayo, uno es veintiuno por ciento
    en 2021 muchas | en dos mil veintiuno muchas
""")
def test_spanish(written, spoken):
    assert read(written, "es") == spoken


@cases("""
    1.234,5 | eintausendzweihundertvierunddreißig komma fünf
    1,05 € oder 5,- € | ein euro und fünf cent oder fünf euro
    1 Mio. € und 2,5 Mrd. Euro | eine million euro und zwei komma fünf milliarden euro
    1 kWh, 1 Kind, mit 1 Kind, es ist 1 | eine kilowattstunde, ein kind, mit einem kind, es ist eins
    am 3.5.1984 | am dritten mai neunzehnhundertvierundachtzig
    der 2. Platz in der 3. Reihe | der zweite platz in der dritten reihe
    Es sind 5. Dann | es sind fünf. dann
    um 1:30 Uhr | um ein uhr dreißig
    z. B. D. H. Lawrence | zum beispiel d. h. lawrence
""")
def test_german(written, spoken):
    assert read(written, "de") == spoken


@cases("""
    1 234,5 | mille deux cent trente-quatre virgule cinq
    1,50 € ou 2 M€ | un euro et cinquante centimes ou deux millions d'euros
    21 £, 1 personne, 1 jour | vingt-et-une livres sterling, une personne, un jour
    1 h 05 ou 14h30 | une heure cinq ou quatorze heures trente
    le 1er, la 1re, le 2e | le premier, la première, le deuxième
    M. Dupont a 5 % | monsieur dupont a cinq pour cent
""")
def test_french(written, spoken):
    assert read(written, "fr") == spoken


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("it", "1.234,5", "milleduecentotrentaquattro virgola cinque"),
        ("ru", "-2\xa0000,5", "минус две тысячи запятая пять"),
        ("ru", "5 %", "пять процентов"),
        ("tr", "%5", "yüzde beş"),
        ("hi", "1,00,000", "एक लाख"),
        ("ar", "٣٫٥", "ثلاثة فاصل خمسة"),
        ("de_CH", "1’000 CHF", "eintausend schweizer franken"),
        ("fr_BE", "75 €", "septante-cinq euros"),
    ],
)
def test_any_language_has_its_own_marks_and_units(language, written, spoken):
    assert read(written, language) == spoken


def test_a_number_that_the_rules_would_misread_is_given_as_digits():
    assert read("3000", "sl") == "tri nič nič nič"
    assert read("21", "zu") == "21"


def test_every_language_tells_these_amounts_apart():
    amounts = ["15", "1.5", "-15", "15 km", "15 €", "3000", "2000", "20000000", "9" * 13]
    for language in RbnfEngine.get_supported_languages():
        assert len({read(amount, language) for amount in amounts}) == len(amounts), language
