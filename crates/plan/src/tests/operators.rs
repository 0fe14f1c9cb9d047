//! Shifts, `||`, hex literals, and the functions that go with them.

use expect_test::expect;

use super::check_each;

#[test]
fn bits_are_shifted_and_text_is_joined() {
    check_each(
        "",
        "SELECT hi << 8 | lo AS word, lo >> 4 & 0x0F AS nibble, (hi << 8) / 10 AS tenth, missing << 1 AS nothing FROM demo
         SELECT 1 << 63 AS top, 1 << 64 AS gone, -8 >> 1 AS half, -1 >> 99 AS sign, 0xFFFFFFFFFFFFFFFF >> 60 AS low FROM demo
         SELECT 1.5 << 1 FROM demo
         SELECT 1 << -1 FROM demo
         SELECT 0x10000000000000000 FROM demo
         SELECT id || '/' || hi + 1 AS path, id || missing AS nothing, id || 'x' = 'd1x' AS same FROM demo",
        r#"{"id":"d1","hi":1,"lo":171}"#,
        expect![[r#"
            -- SELECT hi << 8 | lo AS word, lo >> 4 & 0x0F AS nibble, (hi << 8) / 10 AS tenth, missing << 1 AS nothing FROM demo
            {"nibble":10,"tenth":25.6,"word":427}
            -- SELECT 1 << 63 AS top, 1 << 64 AS gone, -8 >> 1 AS half, -1 >> 99 AS sign, 0xFFFFFFFFFFFFFFFF >> 60 AS low FROM demo
            {"gone":0,"half":-4,"low":15,"sign":-1,"top":9223372036854775808}
            -- SELECT 1.5 << 1 FROM demo
            error: cannot compute a number (1.5) << a number (1): it takes a whole number, and a count of bits that is not negative
            -- SELECT 1 << -1 FROM demo
            error: cannot compute a number (1) << a number (-1): it takes a whole number, and a count of bits that is not negative
            -- SELECT 0x10000000000000000 FROM demo
            refused: line 1, column 8: this number has more than 64 bits
            -- SELECT id || '/' || hi + 1 AS path, id || missing AS nothing, id || 'x' = 'd1x' AS same FROM demo
            {"path":"d1/2","same":true}
        "#]],
    );
}

#[test]
fn bad_bytes_fail_their_row_with_the_cause() {
    check_each(
        "",
        "SELECT unpack(decode(data, 'hex'), 1, 'u16le') AS v, unpack(list, 0, 'I16BE') AS w FROM demo
         SELECT unpack(decode(data, 'hex'), 2, 'u16le') FROM demo
         SELECT unpack(decode('7fc00000', 'hex'), 0, 'f32be') FROM demo
         SELECT unpack(data, 0, 'u16') FROM demo
         SELECT decode('abc', 'hex') FROM demo
         SELECT pack(300, 'u8') FROM demo
         SELECT try_cast(data AS float) AS f, nullif(7, 'n/a') AS n FROM demo",
        r#"{"data":"0x01 02 03","list":[255,254]}"#,
        expect![[r#"
            -- SELECT unpack(decode(data, 'hex'), 1, 'u16le') AS v, unpack(list, 0, 'I16BE') AS w FROM demo
            {"v":770,"w":-2}
            -- SELECT unpack(decode(data, 'hex'), 2, 'u16le') FROM demo
            error: unpack(bytes, offset, type): u16le at offset 2 passes the end of 3 bytes
            -- SELECT unpack(decode('7fc00000', 'hex'), 0, 'f32be') FROM demo
            error: unpack(bytes, offset, type): the bytes at offset 0 are NaN, which no format can carry
            -- SELECT unpack(data, 0, 'u16') FROM demo
            refused: line 1, column 8: unpack(bytes, offset, type): a string ("u16") is not a type such as u8, i16be, u32le or f32be; above 8 bits, end in be or le
            -- SELECT decode('abc', 'hex') FROM demo
            error: decode(s, encoding): a string ("abc") is not hex
            -- SELECT pack(300, 'u8') FROM demo
            error: pack(x, type): a number (300) does not fit u8; round it, or use a wider type
            -- SELECT try_cast(data AS float) AS f, nullif(7, 'n/a') AS n FROM demo
            {"n":7}
        "#]],
    );
}

#[test]
fn a_time_is_truncated_in_the_servers_zone_across_summer_time() {
    check_each(
        "",
        "SELECT date_trunc('hour', t) AS h, date_trunc('day', t) AS d, date_trunc('quarter', t) AS q FROM demo",
        r#"option zone Europe/Berlin
           {"t":"2030-10-27T00:30:00Z"}
           {"t":"2030-10-27T01:30:00Z"}
           {"t":"2030-03-31T12:10:00+05:30"}"#,
        expect![[r#"
            -- SELECT date_trunc('hour', t) AS h, date_trunc('day', t) AS d, date_trunc('quarter', t) AS q FROM demo
            {"d":"2030-10-27T00:00:00+02:00","h":"2030-10-27T02:00:00+02:00","q":"2030-10-01T00:00:00+02:00"}
            {"d":"2030-10-27T00:00:00+02:00","h":"2030-10-27T02:00:00+01:00","q":"2030-10-01T00:00:00+02:00"}
            {"d":"2030-03-31T00:00:00+05:30","h":"2030-03-31T12:00:00+05:30","q":"2030-01-01T00:00:00+05:30"}
        "#]],
    );
}

#[test]
fn the_new_words_are_still_names() {
    check_each(
        "",
        "SELECT distinct, if, filter, year, distinct * 2 AS twice, count(distinct) AS n FROM demo WHERE distinct IS NOT NULL",
        r#"{"distinct":1,"if":2,"filter":3,"year":4}"#,
        expect![[r#"
            -- SELECT distinct, if, filter, year, distinct * 2 AS twice, count(distinct) AS n FROM demo WHERE distinct IS NOT NULL
            {"distinct":1,"filter":3,"if":2,"n":1,"twice":2,"year":4}
        "#]],
    );
}
