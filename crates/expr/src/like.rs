//! `LIKE` patterns: `%` is any run of characters, `_` is any one, and a backslash quotes either.
//!
//! Invariant: matching takes time linear in the text, whatever the pattern.

use crate::ExprError;
use brooklet_core::data::Text;
use brooklet_core::settings::Limits;
use regex::{Regex, RegexBuilder};

use brooklet_codec::search_cost::{Search, SearchCost, SearchTooLong};

#[derive(Clone, Debug)]
pub(super) enum LikePattern {
    /// The text between the `%` signs, of a pattern without `_`.
    Pieces(Vec<Text>),
    General(Regex, SearchCost),
}

impl LikePattern {
    pub fn compile(pattern: &str, limits: &Limits) -> Result<Self, ExprError> {
        let mut pieces = Vec::new();
        let mut piece = Text::default();
        let mut regex = String::from("(?s)^");
        let mut has_single = false;
        let mut chars = pattern.chars().peekable();
        while let Some(next) = chars.next() {
            match next {
                '%' => {
                    pieces.push(std::mem::take(&mut piece));
                    regex.push_str(".*");
                }
                '_' => {
                    has_single = true;
                    regex.push('.');
                }
                _ => {
                    let plain = chars.next_if(|quoted| next == '\\' && "%_\\".contains(*quoted)).unwrap_or(next);
                    piece.push(plain);
                    regex.push_str(&regex::escape(plain.encode_utf8(&mut [0; 4])));
                }
            }
        }
        if !has_single {
            pieces.push(piece);
            return Ok(Self::Pieces(pieces));
        }
        let regex = RegexBuilder::new(&(regex + "$")).size_limit(limits.regex_bytes).build();
        regex.map(|regex| Self::General(regex, SearchCost::default())).map_err(|_| {
            ExprError(format!(
                "the LIKE pattern needs more than {} bytes; raise limits.regex_bytes",
                limits.regex_bytes
            ))
        })
    }

    /// Fails if matching `text` would take too long.
    #[inline]
    pub fn check_cost(&self, text: &str, limits: &Limits) -> Result<(), SearchTooLong> {
        match self {
            Self::General(regex, cost) => cost.check(regex, text, Search::First, limits),
            Self::Pieces(_) => Ok(()),
        }
    }

    #[inline]
    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::General(regex, _) => regex.is_match(text),
            Self::Pieces(pieces) => match &pieces[..] {
                [first, middle @ .., last] => text
                    .strip_prefix(first.as_str())
                    .and_then(|rest| rest.strip_suffix(last.as_str()))
                    .and_then(|rest| {
                        middle.iter().try_fold(rest, |rest, piece| Some(rest.split_once(piece.as_str())?.1))
                    })
                    .is_some(),
                whole => whole == [text],
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn like(text: &str, pattern: &str) -> bool {
        LikePattern::compile(pattern, &Limits::default()).unwrap().matches(text)
    }

    fn naive(text: &[char], pattern: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skipped| naive(&text[skipped..], rest)),
            [first, rest @ ..] => text.first().is_some_and(|c| *first == '_' || c == first) && naive(&text[1..], rest),
        }
    }

    #[test]
    fn a_backslash_quotes_only_wildcards() {
        assert!(like("100%", r"100\%") && !like("1000", r"100\%"));
        assert!(like("a_b", r"a\__") && !like("axb", r"a\__"));
        assert!(like(r"c:\dir", r"c:\d%"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

        #[test]
        fn agrees_with_a_naive_matcher(text in "[aé.\n]{0,4}", pattern in "[aé.%%_]{0,4}") {
            let chars = |text: &str| text.chars().collect::<Vec<_>>();
            prop_assert_eq!(like(&text, &pattern), naive(&chars(&text), &chars(&pattern)));
        }
    }
}
