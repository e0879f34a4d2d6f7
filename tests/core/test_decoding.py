import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkact.core.decoding import decode

PROGRAM = "def total(prices):\n    return sum(price for price in prices if price)\n" * 60


@pytest.mark.parametrize("around", ["", PROGRAM])
@pytest.mark.parametrize(
    ("text", "saved_as", "encoding"),
    [
        ("# 计算总价\r\n", "gbk", "gb18030"),
        ("价格：￥5", "gbk", "gb18030"),
        ("Größe;Preis\nÄpfel;5 €\n", "cp1252", "cp1252"),
        ("1,男\n2,女\n" * 30, "gbk", "gb18030"),
        ("狀態,數量\n已出貨,3\n", "cp950", "big5hkscs"),
        ("商品名,数量\nりんご,3\n", "cp932", "cp932"),
        ("이름,수량\n사과,3\n", "cp949", "cp949"),
        ("Город;Сумма\nМосква;5\n", "cp1251", "cp1251"),
        ("Miasto;Ilość\nŁódź;5\n", "cp1250", "cp1250"),
        ("".join(f"£{n},20°C\n" for n in range(40)), "cp1252", "cp1252"),
        ("envoi à Paris", "cp1252", "cp1252"),
        ("café", "cp1252", "cp1252"),
        ("上下" * 40 + "上😀", "utf-16", "utf_16"),
        ("你好", "utf-8-sig", "utf_8"),
        ("# coding: cp1252\n±§¶¤¦¬ \ufffd\n", "utf-8", "utf_8"),
        ("", "utf-8", "utf_8"),
    ],
)
def test_text_as_people_save_it(around, text, saved_as, encoding):
    text = around + text + around
    assert decode(text.encode(saved_as)) == (text, encoding)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text())
def test_valid_utf8_is_never_misread(text):
    assert decode(text.encode()) == (text.removeprefix("\ufeff"), "utf_8")


def test_bytes_that_fit_no_encoding_are_marked():
    assert decode("我们的名字\n".encode() + b"\xff") == ("我们的名字\n\ufffd", "utf_8")


def test_text_that_is_cut_in_a_character_loses_only_that():
    assert decode("价格表".encode()[:-1]).text == "价格\ufffd"
    assert decode("客户名称和价格".encode("gbk")[:-1]).text == "客户名称和价\ufffd"
