import pytest

from lightning_tts.text.normalization.normalize import normalize


def cases(table):
    rows = [line.strip().split(" | ") for line in table.strip().splitlines()]
    return pytest.mark.parametrize(("written", "spoken"), rows)


def read(text):
    return normalize(text, "en", keep_punctuation=True)


@cases("""
    In 1905, 12,000 men | in nineteen oh five, twelve thousand men
    1,500 men | one thousand five hundred men
    the 21st of the 1980s | the twenty-first of the nineteen eighties
    3.14 is 5%. | three point one four is five percent.
    .5 or −4 or -4 | point five or minus four or minus four
    dial 007 on an MP3 | dial zero zero seven on an mp three
    1,00,000 | one hundred thousand
    2 000 000 or 2 100 | two million or two one hundred
    1,2,3 | one,two,three
    a .22 rifle | a twenty-two rifle
    #1 is 2 + 2 = 4 | number one is two plus two equals four
""")
def test_numbers(written, spoken):
    assert read(written) == spoken


@cases("""
    £1 or $2 million | one pound or two million dollars
    $3.50, $.75, 5¢ | three dollars fifty cents, seventy-five cents, five cents
    $5.5M or £2bn | five point five million dollars or two billion pounds
    US$8, 20€, 5 CHF | eight us dollars, twenty euros, five swiss francs
    -$5 or $-1.01 | minus five dollars or minus one dollar one cent
    $0.00 or $1.999 | zero dollars or one point nine nine nine dollars
    $1200 | one thousand two hundred dollars
    a $5 bill | a five dollar bill
    a $10 T-shirt | a ten dollar t-shirt
    $5/month | five dollars per month
""")
def test_money(written, spoken):
    assert read(written) == spoken


@cases("""
    20°C | twenty degrees celsius
    1 km at 100 km/h | one kilometer at one hundred kilometers per hour
    6 ft. tall | six feet tall
    It is 6 ft. Then 5 ms. | it is six feet. then five milliseconds.
    5'10" or 3 in. wide | five feet ten inches or three inches wide
    a 10-km race | a ten kilometer race
    5m people, 5 m apart | five m people, five meters apart
    5 in all, 2 girls | five in all, two girls
""")
def test_units(written, spoken):
    assert read(written) == spoken


@cases("""
    at 9:05 or 10:00 | at nine oh five or ten o'clock
    5:05pm, 7 AM, 6:00 p.m. | five oh five p.m., seven a.m., six p.m.
    1:23:01 | one twenty-three and one second
    5 amps | five amps
    12/25/2026 | december twenty-fifth, twenty twenty-six
    25/12/09 | december twenty-fifth, oh nine
    2026-01-02 | january second, twenty twenty-six
    Dec. 25, 1999 | december twenty-fifth, nineteen ninety-nine
    3 May 1999 | the third of may nineteen ninety-nine
    In May 5 million left | in may five million left
    31/31/2026 | thirty-one/thirty-one/twenty twenty-six
""")
def test_times_and_dates(written, spoken):
    assert read(written) == spoken


@cases("""
    1/2 cup | one half cup
    2½ cups, 3/4 full | two and a half cups, three quarters full
    1 1/8 lbs. of it | one and an eighth pounds of it
    24/7 since 9/11 | twenty-four/seven since nine/eleven
    -1/2 or -1½ | minus one half or minus one and a half
    pages 3-5 | pages three to five
    1914–18 | nineteen fourteen to eighteen
    $5-10 million | five to ten million dollars
    9am-5pm. | nine a.m. to five p.m.
    May 3-5 | may third to fifth
    500-1000 men | five hundred to one thousand men
    the 1980s-90s | the nineteen eighties to nineties
    50-50 | fifty-fifty
    555-0123 | five five five, zero one two three
    (212) 555-1000 | two one two, five five five, one zero zero zero
""")
def test_fractions_ranges_and_telephone_numbers(written, spoken):
    assert read(written) == spoken


@cases("""
    Dr. Müller, Mr.Lee and Ms Day | doctor müller, mister lee and miz day
    St. Louis, Bury St. Edmunds | saint louis, bury saint edmunds
    Oak St. and Elm Dr. | oak street and elm drive.
    On 5th St. The end | on fifth street. the end
    Ft. Worth | fort worth
    No. 1? No. I won't | number one? no. i won't
    Lee Jr. Day, etc. Then | lee junior day, et cetera. then
    press * or # to go on | press star or pound to go on
""")
def test_abbreviations_and_signs(written, spoken):
    assert read(written) == spoken


@cases("""
    Henry VIII's wives | henry the eighth's wives
    Charles I. was king | charles the first was king
    World War I and Rocky III | world war one and rocky three
    Chapter XLIV. The end | chapter forty-four. the end
    the part I like | the part i like
    I told Henry I would | i told henry i would
    Robert I. Bouck, Malcolm X | robert i. bouck, malcolm x
    An IV drip, type C | an iv drip, type c
""")
def test_roman_numerals_but_not_their_look_alikes(written, spoken):
    assert read(written) == spoken
