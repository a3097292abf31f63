import ipaddress
import random

import phonenumbers
import polars as pl
import pytest

from infra.config.dataset import IdSpelling
from infra.data.identifiers.types import normalise, scopes
from infra.errors import InputError

# The vault hashes these spellings, so a change here would orphan every stored binding.
SPELLINGS = [
    (
        "supi",
        "imsi-001010000000001",
        [
            "001010000000001",
            " IMSI-001010000000001\t",
            "'001010000000001",
            '="001010000000001"',
            "001 01 0000000001",
        ],
    ),
    ("supi", "imsi-262011234567890", ["262011234567890.0", "imsi262011234567890"]),
    ("supi", "nai-Ann@example.org", ["NAI-Ann@example.org"]),
    (
        "gpsi",
        "msisdn-491701234567",
        [
            "+49 170 1234567",
            "00491701234567",
            "491701234567",
            "+49 (0) 170 123-4567",
            "+49 0170 1234567",
            "tel:+49.170.1234567",
            "MSISDN-491701234567",
            "\u202a+49\u00a0170\u20111234567\u202c",
        ],
    ),
    ("gpsi", "msisdn-390212345678", ["+39 02 1234 5678"]),
    ("gpsi", "extid-Meter7@example.org", ["EXTID-Meter7@example.org"]),
    (
        "pei",
        "imei-01234567890123",
        ["imei-012345678901237", "imeisv-0123456789012399", "01-234567-890123-7"],
    ),
    ("guti", "5g-guti-00101cafe0100000abc", ["5G-GUTI-00101CAFE0100000ABC", "00101cafe0100000abc"]),
    ("s_tmsi", "004100000abc", ["004100000ABC", "0x4100000abc"]),
    ("amf_ue_ngap_id", "1099511627775", ["0xFFFFFFFFFF"]),
    ("ran_ue_ngap_id", "7", ["007", "7.0", "0x07"]),
    ("c_rnti", "17921", ["0x4601", "0X4601", " 17921 "]),
    ("ipv4", "10.0.0.1", ["010.000.000.001", "::FFFF:10.0.0.1", "10.0.0.1/32", " 10.0.0.1"]),
    (
        "ipv6",
        "20010db8000000000000000000000001",
        [
            "2001:db8::1",
            "2001:0DB8:0:0:0:0:0:1",
            "[2001:db8::1]",
            "2001:db8::1/128",
            "2001:db8::0.0.0.1",
            "2001:db8::1%eth0",
        ],
    ),
    (
        "ipv6",
        "20010db8abcd00120000000000000000/64",
        ["2001:db8:abcd:12::0/64", "2001:DB8:ABCD:12::5/64"],
    ),
    ("mac", "02000a0b0c0d", ["02-00-0A-0B-0C-0D", "2:0:a:b:c:d", "0200.0a0b.0c0d"]),
    ("app", "0042-Ab", [" 0042-Ab "]),
    ("app", "123e4567-e89b-12d3-a456-426614174000", ["123E4567-E89B-12D3-A456-426614174000"]),
]


def values(kind, texts, **spelling):
    return normalise(kind, pl.Series(texts), IdSpelling(**spelling))["value"].to_list()


@pytest.mark.parametrize(("kind", "normal", "others"), SPELLINGS)
def test_every_spelling_of_an_identifier_is_one_value(kind, normal, others):
    assert values(kind, [normal, *others, None]) == [normal] * (len(others) + 1) + [None]
    assert values(kind, others) == [normal] * len(others)


def test_a_national_number_takes_its_country_from_the_region():
    texts = [
        "0170/1234567",
        "(0170) 123 45 67",
        "1701234567",
        "491701234567",
        "msisdn-491701234567",
    ]
    assert values("gpsi", texts, region="DE") == ["msisdn-491701234567"] * 5
    assert values("gpsi", ["+44 7700 900123"], region="DE") == ["msisdn-447700900123"]


@pytest.mark.parametrize("region", ["DE", "GB", "US", "IT", "FR", "IN", "RU", "JP"])
def test_a_foreign_number_without_a_plus_keeps_its_own_country(region):
    mobile = phonenumbers.PhoneNumberType.MOBILE
    others = ["DE", "GB", "US", "IT", "FR", "IN", "TR", "PL", "CN", "NG", "BR", "AT", "ES"]
    examples = [
        phonenumbers.example_number_for_type(each, mobile) for each in [region] * 20 + others
    ]
    texts = [*(f"{each.country_code}{each.national_number}" for each in examples), "447700900000"]
    assert values("gpsi", texts, region=region) == [f"msisdn-{text}" for text in texts]
    assert values("gpsi", texts[-1:], region=region) == ["msisdn-447700900000"]


def test_a_number_that_is_valid_at_home_and_abroad_follows_its_column():
    assert values("gpsi", ["15123000005", "0170 1234567"], region="DE")[0] == "msisdn-4915123000005"
    coded = ["15123000005", "491701234567", "491701234568"]
    assert values("gpsi", coded, region="DE")[0] == "msisdn-15123000005"
    from_a_spreadsheet = [*coded, "491701234569", "1701234560"]  # It drops both + and 0.
    assert values("gpsi", from_a_spreadsheet, region="DE")[0] == "msisdn-4915123000005"


def test_among_national_and_foreign_numbers_one_that_is_valid_as_either_is_not_guessed():
    mixed = ["15123000005", "1701234567", "447400123456"]
    found = normalise("gpsi", pl.Series(mixed), IdSpelling(region="DE"))
    assert found["problem"].to_list() == ["country", None, None]
    for prefer, code in (("home", "49"), ("abroad", "")):
        settled = [f"msisdn-{code}15123000005", *found["value"][1:]]
        assert values("gpsi", mixed, region="DE", prefer=prefer) == settled


@pytest.mark.parametrize(
    "region", ["DE", "GB", "US", "IT", "FR", "IN", "BR", "AR", "RU", "JP", "AU", "HU"]
)
def test_phone_numbers_agree_with_libphonenumber(region):
    chance, texts, truth = random.Random(1), [], []
    for kind in (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE):
        for _ in range(5):
            number = phonenumbers.example_number_for_type(region, kind)
            number.national_number += chance.randrange(1000) - number.national_number % 1000
            e164, *spelt = (phonenumbers.format_number(number, form) for form in range(4))
            texts += [e164, e164[1:], *spelt]
            truth += [f"msisdn-{e164[1:]}"] * 5
    assert values("gpsi", texts, region=region) == truth


def test_ipv6_agrees_with_the_standard_library():
    chance, texts, truth = random.Random(2), [], []
    for _ in range(500):
        groups = [
            chance.choice([0, 0, chance.getrandbits(chance.choice([4, 16]))]) for _ in range(8)
        ]
        address = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
        length = chance.randrange(1, 128)
        network = ipaddress.ip_network((address, length), strict=False)
        texts += [address.compressed, address.exploded.upper(), f"{address}/{length}"]
        truth += [address.packed.hex()] * 2 + [f"{network.network_address.packed.hex()}/{length}"]
    for _ in range(2000):
        texts.append(
            ":".join(chance.choices(["", "1", "abcd"], [1, 4, 4], k=chance.randrange(1, 11)))
        )
        try:
            truth.append(ipaddress.IPv6Address(texts[-1]).packed.hex())
        except ValueError:
            truth.append(None)
    assert values("ipv6", texts) == truth


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Float64, pl.Decimal(20, 2)])
@pytest.mark.parametrize("kind", ["supi", "gpsi", "app", "pei"])
def test_a_number_equals_the_same_digits_as_text(kind, dtype):
    numbers = pl.Series([262011234567890]).cast(dtype)
    assert values(kind, numbers) == values(kind, ["262011234567890"]) != [None]


@pytest.mark.parametrize(
    ("kind", "problem", "texts"),
    [
        ("supi", "missing", ["", "  ", "N/A", "null", None]),
        ("app", "missing", ["", "NULL", None]),
        ("supi", "spreadsheet", ["2.6201E+14", "2,6201E+14", "2.62011e14", "3E+14"]),
        ("gpsi", "spreadsheet", ["4.91701E+11"]),
        ("app", "spreadsheet", ["1.23457E+17"]),
        ("app", "spreadsheet", [2.0**60]),
        ("supi", "spreadsheet", pl.Series([262011234567890], dtype=pl.Float32)),
        ("gpsi", "national", ["0170/1234567", "(030) 23125000"]),
        (
            "supi",
            "malformed",
            ["1234", "0010100000000012", "imsi-", "suci-0-001-01-0-0-0-1", "\u0661" * 9],
        ),
        ("gpsi", "malformed", ["call me", "+49", "+49 170 1234567 x12", "+49+1701234567"]),
        ("pei", "malformed", ["0123456789012", "01234567890123456"]),
        ("c_rnti", "malformed", ["65536", "-1", "0x", "1.5"]),
        ("ipv4", "malformed", ["10.0.0.256", "10.0.0", "10.0.0.0/24"]),
        (
            "ipv6",
            "malformed",
            ["1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8", "::1/129", "::1/", "12345::"],
        ),
        ("app", "malformed", ["x" * 2000]),
    ],
)
def test_an_unusable_identifier_has_a_reason(kind, problem, texts):
    assert normalise(kind, pl.Series(texts)).rows() == [(None, problem)] * len(texts)


def test_a_column_of_counters_is_in_one_base():
    assert values("c_rnti", ["4601", "4A1F", "4a1f", "1E10"]) == ["17921", "18975", "18975", "7696"]
    assert values("c_rnti", ["4601"]) == ["4601"]
    assert values("c_rnti", ["4601"], base=16) == ["17921"]
    assert values("s_tmsi", [str(0xABCD00000001)]) == ["abcd00000001"]
    stray = [*map(str, range(100)), "bad"]
    with pytest.raises(InputError, match="base = 10 or 16"):
        values("c_rnti", stray)
    assert values("c_rnti", stray, base=10)[-2:] == ["99", None]


def test_a_scope_in_several_columns_equals_the_same_in_one():
    apart = scopes([pl.Series([7, 7, 8]), pl.Series([" 0x00A1", None, "b"])])
    assert apart.to_list() == ["7/00a1", None, "8/b"]
    assert scopes([pl.Series(["7/00A1", "", "8 | B"])]).equals(apart)


@pytest.mark.parametrize("kind", sorted({kind for kind, *_ in SPELLINGS}))
def test_any_text_is_normalised_for_good_or_given_a_reason(kind):
    chance = random.Random(3)
    seeds = [text for _, normal, others in SPELLINGS for text in (normal, *others)]
    texts = [
        text[:cut] + chance.choice(["", *"0:.-/ +'e\u00e9\0"]) + text[cut + chance.randrange(2) :]
        for text in seeds * 10
        for cut in [chance.randrange(len(text))]
    ]
    base = {"base": 10} if kind.endswith(("_id", "rnti")) else {"base": 16}
    ids = normalise(kind, pl.Series(texts), IdSpelling(**base))
    assert (ids["value"].is_null() == ids["problem"].is_not_null()).all()
    usable = ids["value"].drop_nulls().to_list()
    assert usable and values(kind, usable, **base) == usable
    assert normalise(kind, pl.Series([], dtype=pl.String)).is_empty()


def test_a_long_column_keeps_its_order_across_slices(monkeypatch):
    given = pl.Series("id", ["001010000000001", None, "x", "IMSI-001010000000002", "1E+14"] * 3)
    whole = normalise("supi", given)
    monkeypatch.setattr("infra.data.parsing.cells._SLICE", 2)
    assert normalise("supi", given).equals(whole)
    assert whole["problem"].to_list()[:5] == [None, "missing", "malformed", None, "spreadsheet"]
