//! How countries write numbers.

use brooklet_core::data::Value;
use brooklet_core::settings::Limits;

use super::declare::Compile;
use crate::ExprError;

#[derive(Clone, Copy, Debug)]
pub(super) struct Locale {
    group_mark: char,
    decimal_mark: char,
    /// The size of each group but the last, which is always 3.
    group: usize,
}

const fn marks(group_mark: char, decimal_mark: char) -> Locale {
    Locale { group_mark, decimal_mark, group: 3 }
}

/// Languages, and the countries that differ from their language.
const LOCALES: &[(Locale, &str)] = &[
    (marks(',', '.'), "en zh ja ko th he ms ga cy mt fil sw ur es_mx es_us es_pe es_pr es_gt"),
    (marks('.', ','), "de es it nl pt id tr da el ro hr sl sr bs mk vi ca is"),
    (marks('\u{a0}', ','), "fr ru pl cs sk sv nb nn no fi uk be hu bg lt lv et kk sq af pt_pt de_at en_za"),
    (marks('’', '.'), "de_ch it_ch de_li"),
    (Locale { group: 2, ..marks(',', '.') }, "hi ta te gu ml en_in"),
];

impl Compile for Locale {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        let find = |name: &str| LOCALES.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
        let tag = source.to_lowercase().replace('-', "_");
        tag.split_once('_')
            .filter(|_| tag.rsplit('_').next().is_some_and(|country| country.len() == 2))
            .and_then(|(language, _)| find(&tag).or_else(|| find(language)))
            .map(|(locale, _)| *locale)
            .ok_or_else(|| {
                ExprError(format!(
                    "{} is not a known language and country, such as en_US or de_DE",
                    Value::from(source).describe()
                ))
            })
    }
}

impl Locale {
    /// Rewrites a number such as `-1234.5`.
    pub fn localize(&self, plain: &str) -> String {
        let whole_length = plain.find('.').unwrap_or(plain.len());
        let mut text = String::new();
        for (offset, character) in plain.char_indices() {
            text.push(if character == '.' { self.decimal_mark } else { character });
            let beyond_last_group = whole_length.checked_sub(offset + 1 + 3);
            if character != '-' && beyond_last_group.is_some_and(|digits| digits % self.group == 0) {
                text.push(self.group_mark);
            }
        }
        text
    }
}
