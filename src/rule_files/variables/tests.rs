use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::SiteVariables;
use super::env_file::{Fault, SyntaxError, read_into};

fn parse(text: &str) -> Result<SiteVariables, SyntaxError> {
    let mut variables = SiteVariables::default();
    read_into(text, &mut variables).map(|()| variables)
}

#[test]
fn values_are_read_as_people_write_them() {
    for (text, expected) in [
        ("A=1", "1"),
        ("# note\n; note\n\n  export A = Hall 7  \n", "Hall 7"),
        ("A=\nB=2", ""),
        ("A= # none\nB=2", ""),
        ("A=first\nA=last", "last"),
        ("A=pa$word$", "pa$word$"),
        ("A=plant/# # all of it", "plant/#"),
        ("A=#fff", "#fff"),
        ("A=a=b==", "a=b=="),
        ("A=it's", "it's"),
        (r"A=C:\new\data", r"C:\new\data"),
        (r#"A={"a": "b"}"#, r#"{"a": "b"}"#),
        ("A\u{a0}=\u{a0}Kühlraum", "Kühlraum"),
        (r"A=' ${B} \n # ' # note", r" ${B} \n # "),
        (r"A='it'\''s'", "it's"),
        ("A='one\ntwo'\nB=2", "one\ntwo"),
        (r#"A="\"\\\$\`\n\d \${B}""#, "\"\\$`\n\\d ${B}"),
        ("A=\"one \\\ntwo\"", "one two"),
        ("B=north\nA=${B}/${B}", "north/north"),
        ("B=\nA=\"${B:-south}/in\"", "south/in"),
    ] {
        assert_eq!(parse(text).unwrap().get("A").unwrap(), expected, "{text}");
    }
}

#[test]
fn a_fault_is_reported_with_its_line() {
    for (text, line, fault) in [
        ("A=1\n\ns3cret\nB=2", 3, Fault::NoAssignment),
        ("A: 1", 1, Fault::NoAssignment),
        ("=1", 1, Fault::NoAssignment),
        ("A='1\n2'\nB=\"open\nC=3", 3, Fault::UnclosedQuote),
        ("A=\"open\nB=\"2\"", 1, Fault::TextAfterQuote),
        ("A='it's'", 1, Fault::TextAfterQuote),
        ("A=“1”", 1, Fault::TypographicQuote),
        ("A=one \\\nB=two", 1, Fault::TrailingBackslash),
        ("A=${NO_SUCH_VARIABLE}", 1, Fault::UnsetReference),
        ("A=${", 1, Fault::UnsetReference),
        ("A=${=\0}", 1, Fault::UnsetReference),
    ] {
        assert_eq!(parse(text).unwrap_err(), SyntaxError { line, fault }, "{text}");
    }
}

#[test]
fn references_cannot_grow_without_bound() {
    let text = format!("A=x\n{}", "A=${A}${A}\n".repeat(64));
    assert_eq!(parse(&text).unwrap_err().fault, Fault::TooLarge);
}

#[test]
fn a_later_file_overrides_an_earlier_one_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["all.env", "site.env"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], "\u{feff}A=all\r\nB='s3cret'\r\n").unwrap();
    let utf16: Vec<u8> = "\u{feff}A=${A} and ü\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(&paths[1], utf16).unwrap();
    let variables = SiteVariables::read(&paths).unwrap();
    assert_eq!(variables.get("A").unwrap(), "all and ü");
    assert_eq!(variables.get("B").unwrap(), "s3cret");
    assert_eq!(format!("{variables:?}"), r#"{"A", "B"}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_value_can_be_written_in_either_kind_of_quotes(value in "[an'\"\\\\$`{}# \nü]{0,12}") {
        let single = format!("A='{}'", value.replace('\'', r"'\''"));
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
        for text in [single, format!("A=\"{escaped}\"")] {
            prop_assert_eq!(parse(&text).unwrap().get("A").unwrap(), value.clone());
        }
    }
}
